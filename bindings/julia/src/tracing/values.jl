# What a traced function computes with. The *form* of such a value is the type that it has when the program has run.

"A number of type `T` that is not known until the program runs."
struct Scalar{T} <: Number
    value::Value

    Scalar{T}(value::Value, ::Nothing) where {T} = new{T}(value)
end

scalar(value::Value) = Scalar{element_type(value)}(value, nothing)

const Whole = Union{Integer,Scalar{<:Integer}}

"An array whose elements and size are not known until the program runs."
abstract type AbstractTraced{T,N} <: AbstractArray{T,N} end

const READ_ONLY = -1

"The arguments of a traced function and the results of its operations are of this type."
mutable struct TracedArray{T,N} <: AbstractTraced{T,N}
    value::Value
    # A bit for each axis that is known to have length 1.
    singles::UInt8
    # The only one in which it can be changed.
    region::Int
    # If it is another array with a new axis of length 1: that array, and the new dimension.
    origin::Union{Nothing,Tuple{Any,Int}}

    TracedArray{T,N}(value::Value, singles::Integer=0) where {T,N} = new{T,N}(value, singles, region(), nothing)
end

"Lets `array` stand for another `value` of the same size."
function overwrite!(array::TracedArray, value::Value)
    array.value, array.origin = value, nothing
    return array
end

"A `CartesianIndex` of traced integers."
struct TracedIndex{N}
    I::NTuple{N,Whole}
end

Base.Tuple(index::TracedIndex) = index.I
Base.getindex(index::TracedIndex, k::Integer) = index.I[k]

"An array of rank `N`, or its only element."
wrap(T::Type, N::Int, value::Value, singles::Integer=0) = N == 0 ? lift(T, value) : TracedArray{T,N}(value, singles)

"An array with the type and the shape of `like`."
wrap(like::AbstractArray, value::Value) = wrap(eltype(like), ndims(like), value, singles(like))

"A second name for the elements of `array`, which Base would let one write through."
read_only(array) = array
read_only(array::TracedArray) = (view = copy(array); view.region = READ_ONLY; view)

singles(array::TracedArray) = array.singles
singles(::AbstractTraced) = 0x00
singles_among(extents) = mask(d for (d, n) in enumerate(extents) if n isa Integer && n == 1)
mask(axes) = UInt8(sum(Int[1 << (d - 1) for d in axes]))
has_axis(mask::UInt8, d::Int) = isodd(mask >> (d - 1))
is_single(array::AbstractTraced, d::Int) = d > ndims(array) || has_axis(singles(array), d)

"The library's number for dimension `d` of an array of rank `N`."
function axis(N::Int, d::Integer)
    1 <= d <= N || throw(ArgumentError("an array with $N dimensions has no dimension $d"))
    return untyped(N - Int(d))
end

is_data(x) = x isa Union{Element,Scalar,AbstractArray,CartesianIndex,TracedIndex}
is_data(record::Record) = all(is_data, record)

form(x::Union{Element,Nothing,CartesianIndex}) = typeof(x)
form(::Union{AbstractIrrational,Rational}) = Float64
form(::Scalar{T}) where {T} = T
form(::TracedIndex{N}) where {N} = CartesianIndex{N}
form(tuple::Tuple) = Tuple{Any[form(field) for field in tuple]...}
form(record::NamedTuple) = NamedTuple{keys(record),form(values(record))}
form(array::AbstractTraced) = Array{eltype(array),ndims(array)}
form(array::AbstractArray) = ndims(array) == 0 ? form(array[]) : form(traced(array))
form(x) = throw(ArgumentError("a program works on numbers, arrays and tuples of them, not on a $(typeof(x))"))

"The builder's value for `x`."
lower(x::Union{Scalar,TracedArray}) = x.value
lower(number::Element) = constant(fill(number))
lower(::Nothing) = tuple_of(Value[])
lower(record::Record) = tuple_of(Value[lower(field) for field in record])
lower(index::Union{CartesianIndex,TracedIndex}) = lower(Tuple(index))
lower(array::AbstractArray) = ndims(array) == 0 ? lower(array[]) : lower(traced(array))
lower(x) = lower(form(x)(x))

"The traced value of this form that the builder's `value` is."
lift(T::Type{<:Element}, value::Value) = Scalar{T}(value, nothing)
lift(::Type{Nothing}, ::Value) = nothing
lift(T::Type{<:Array}, value::Value) = TracedArray{eltype(T),ndims(T)}(value)
lift(T::Type{<:Tuple}, value::Value) = lift_fields(T, value)
lift(T::Type{<:NamedTuple}, value::Value) = NamedTuple{fieldnames(T)}(lift_fields(T, value))
lift(T::Type{<:CartesianIndex}, value::Value) = TracedIndex(lift_fields(T, value))
lift_fields(T::Type, value::Value) = (Any[lift(F, field(value, k - 1)) for (k, F) in enumerate(field_types(T))]...,)

"A record like `like`, of `f(k)` for each field."
function map_fields(f, like::Record)
    fields = (Any[f(k) for k in 1:length(like)]...,)
    return like isa Tuple ? fields : NamedTuple{keys(like)}(fields)
end

holds_arrays(T::Type) = T <: Array || T <: Record && any(holds_arrays, fieldtypes(T))

# More elements than this are passed as an input, since each would be an instruction.
const LARGEST_LITERAL = 64

"`x`, with an ordinary array as a constant of the program."
traced(x) = x
traced(array::TracedArray) = array
traced(array::AbstractArray{<:Any,0}) = array[]
function traced(array::AbstractArray)
    Base.require_one_based_indexing(array)
    T, N, shape = eltype(array), ndims(array), collect(Int64, reverse(size(array)))
    if !(T <: Element)
        isempty(array) && throw(ArgumentError("an empty array of $T has no type that Accel knows"))
        T = mapreduce(form, common_form, array)
        holds_arrays(T) && throw(ArgumentError("Accel has no arrays of arrays. Use `stack` or `hcat`"))
        value = array_of(Value[lower(conform(T, item)) for item in vec(array)], shape)
    elseif length(array) <= LARGEST_LITERAL
        value = constant(collect(array))
    else
        value = capture(collect(array), shape)
    end
    return TracedArray{T,N}(value, singles_among(size(array)))
end

function capture(array::Array, shape::Vector{Int64})
    trace = current()
    known = findfirst(other -> typeof(other) == typeof(array) && isequal(other, array), trace.captured)
    isnothing(known) || return trace.captured_values[known]
    push!(trace.captured, array)
    return last(push!(trace.captured_values, input("constant$(length(trace.captured))", eltype(array), shape)))
end

"The form that values of both forms are promoted to."
function common_form(A::Type, B::Type)
    A == B && return A
    A <: Number && B <: Number && return promote_type(A, B)
    if A <: Record && B <: Record && fieldnames(A) == fieldnames(B)
        fields = Tuple{map(common_form, fieldtypes(A), fieldtypes(B))...}
        return A <: Tuple ? fields : NamedTuple{fieldnames(A),fields}
    end
    throw(ArgumentError("$A and $B have no common type"))
end

"`x` converted to the form `T`, as it is when it is stored in an array."
function conform(T::Type, x)
    T <: Number && x isa Number && return convert(Scalar{T}, x)
    form(x) == T && return x
    T <: Array && x isa AbstractArray && ndims(x) == ndims(T) && return with_eltype(eltype(T), x)
    if T <: Record && x isa Record && fieldnames(T) == fieldnames(typeof(x))
        fields = map(conform, fieldtypes(T), values(x))
        return T <: Tuple ? fields : NamedTuple{fieldnames(T)}(fields)
    end
    throw(ArgumentError("can't convert a $(form(x)) to a $T"))
end

"An array or one element, with elements of type `T`."
with_eltype(T::Type, x) = conform(T, x)
function with_eltype(T::Type, array::AbstractArray)
    array = traced(array)
    return eltype(array) == T ? array : map(x -> conform(T, x), array)
end

Base.show(io::IO, x::Union{Scalar,AbstractTraced}) = print(io, "traced ", form(x))
Base.show(io::IO, ::MIME"text/plain", x::AbstractTraced) = show(io, x)
Base.summary(io::IO, x::AbstractTraced) = show(io, x)
