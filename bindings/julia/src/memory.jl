# Arrays on their way to the library and back. A column-major array is a row-major one with its axes reversed.

const HOST = -1

# A smaller result is copied, which is cheaper than a finalizer.
const LEAST_SHARED_BYTES = 1 << 16

# The collector does not see the library's memory, so it is called when Julia holds more of it than the allowance.
const LEAST_ALLOWANCE = 1 << 26
const held_bytes = Threads.Atomic{Int}(0)
const allowance = Threads.Atomic{Int}(LEAST_ALLOWANCE)

function collect_if_due()
    held_bytes[] > allowance[] || return
    GC.gc(false)
    held_bytes[] > 3 * allowance[] ÷ 4 && GC.gc(true)
    allowance[] = max(LEAST_ALLOWANCE, 3 * held_bytes[])
    return
end

"Tries `allocate` again after each kind of collection, since unused results may be what fills the target."
function making_room(allocate)
    for is_full in (false, true)
        try
            return allocate()
        catch error
            error isa AccelError && error.status == :memory && held_bytes[] > 0 || rethrow()
        end
        GC.gc(is_full)
    end
    return allocate()
end

retain(array::Handle) = @c acc_array_retain(array::Handle)::Handle
release(array::Handle) = @c acc_array_release(array::Handle)::Cvoid
byte_count(array::Handle) = Int(@c acc_array_bytes(array::Handle)::Csize_t)

function dimensions(array::Handle, ::Val{N}) where {N}
    shape = @c acc_array_shape(array::Handle)::Ptr{Int64}
    return ntuple(d -> unsafe_load(shape, N + 1 - d), Val(N))
end

"Keeps a reference to `array` for as long as `owner` lives."
function hold(owner, array::Handle)
    bytes = byte_count(retain(array))
    Threads.atomic_add!(held_bytes, bytes)
    return finalizer(owner) do _
        release(array)
        Threads.atomic_sub!(held_bytes, bytes)
    end
end

"""
    TargetArray(array; target)

A copy of `array` in a target's memory. A compiled function that is given one leaves its array results there too,
so that a GPU need not copy them between calls. `Array` fetches the elements.
"""
mutable struct TargetArray{T,N}
    const handle::Handle
    const size::Dims{N}

    TargetArray{T,N}(array::Handle) where {T,N} = hold(new{T,N}(array, dimensions(array, Val(N))), array)
end

function TargetArray(array::AbstractArray{T,N}; target=nothing) where {T,N}
    dense, shape, out = convert(Array{T,N}, array), collect(Int64, reverse(size(array))), Ref(C_NULL)
    collect_if_due()
    making_room() do
        @checked @blocking acc_array_create(
            Target(target)::Handle, dtype(T)::Int32, N::Int32, shape::Ptr{Int64}, dense::Ptr{T}, out::Ptr{Handle})
    end
    return adopt(TargetArray{T,N}, out[])
end

"""
    unsafe_wrap(TargetArray, pointer::Ptr, size; target)

Borrows dense memory where `target` keeps its arrays, such as another library's on a GPU, which must stay valid while
it is used. `pointer(array)` leads the other way.
"""
function Base.unsafe_wrap(::Type{TargetArray}, data::Ptr{T}, size::Dims{N}; target=nothing) where {T,N}
    shape, out = collect(Int64, reverse(size)), Ref(C_NULL)
    @checked @c acc_array_wrap_device(Target(target)::Handle, dtype(T)::Int32, N::Int32, shape::Ptr{Int64},
        C_NULL::Ptr{Int64}, data::Ptr{T}, out::Ptr{Handle})
    return adopt(TargetArray{T,N}, out[])
end

function adopt(A::Type{<:TargetArray}, array::Handle)
    held = A(array)
    release(array)
    return held
end

Base.pointer(array::TargetArray{T}) where {T} = GC.@preserve array @c acc_array_data(array.handle::Handle)::Ptr{T}
Base.size(array::TargetArray) = array.size
Base.size(array::TargetArray, d::Integer) = d > ndims(array) ? 1 : array.size[d]
Base.length(array::TargetArray) = prod(array.size)
Base.ndims(::TargetArray{T,N}) where {T,N} = N
Base.eltype(::Type{<:TargetArray{T}}) where {T} = T
Base.Array(array::TargetArray{T,N}) where {T,N} = GC.@preserve array copy_out(Array{T,N}, array.handle)
Base.show(io::IO, array::TargetArray{T}) where {T} = print(io, Base.dims2string(array.size), " Accel.TargetArray{$T}")

function copy_out(::Type{Array{T,N}}, array::Handle) where {T,N}
    copy = Array{T,N}(undef, dimensions(array, Val(N)))
    @checked @blocking acc_array_read(array::Handle, copy::Ptr{T}, sizeof(copy)::Csize_t)
    return copy
end

const Record = Union{Tuple,NamedTuple}
const Compound = Union{Record,CartesianIndex}
const Flipped{T} = Union{LinearAlgebra.Transpose{T,<:StridedArray},LinearAlgebra.Adjoint{T,<:StridedArray{<:Real}}}
const Strided{T} = Union{StridedArray{T},Flipped{T},PermutedDimsArray{T,<:Any,<:Any,<:Any,<:StridedArray}}

"The library's views of the arguments of a run, with what must stay alive meanwhile."
struct Views
    handles::Vector{Handle}
    roots::Vector{Any}
    are_written::Bool
end

Views(; are_written=false) = Views(Handle[], Any[], are_written)

release(views::Views) = foreach(release, views.handles)

# Anything that is not data was a constant of the trace.
add!(::Views, _) = nothing
add!(views::Views, record::Record) = foreach(field -> add!(views, field), record)
add!(views::Views, index::CartesianIndex) = add!(views, Tuple(index))
add!(views::Views, array::TargetArray) = GC.@preserve array push!(views.handles, retain(array.handle))

function add!(views::Views, cell::Base.RefValue{T}) where {T}
    push!(views.roots, cell)
    add_fields!(views, Base.unsafe_convert(Ptr{T}, cell), (), ())
end

function add!(views::Views, number::Element)
    views.are_written && throw(ArgumentError("a number can't be written to: pass a Ref for a scalar result"))
    add!(views, Ref(number))
end

function add!(views::Views, array::AbstractArray)
    views.are_written && throw(ArgumentError("an output must be a strided array, not a $(typeof(array))"))
    Base.require_one_based_indexing(array)
    add!(views, collect(array))
end

function add!(views::Views, array::Strided{T}) where {T}
    push!(views.roots, array)
    add_fields!(views, pointer(array), size(array), strides(array) .* Base.aligned_sizeof(T))
end

function add_fields!(views::Views, data::Ptr{T}, size::Dims, byte_strides) where {T<:Compound}
    for k in 1:fieldcount(T)
        add_fields!(views, Ptr{fieldtype(T, k)}(data + fieldoffset(T, k)), size, byte_strides)
    end
end

function add_fields!(views::Views, data::Ptr{T}, size::Dims, byte_strides) where {T}
    code, N = dtype(T), length(size)
    if any(stride -> stride % sizeof(T) != 0, byte_strides)
        # Complex fields can lie at distances that are not whole elements.
        views.are_written && throw(ArgumentError("the $T fields of an output are not whole elements apart"))
        load(index) = unsafe_load(data + sum((Tuple(index) .- 1) .* byte_strides))
        return add!(views, map(load, CartesianIndices(size)))
    end
    shape, strides, out = Ref(reverse(size)), Ref(reverse(byte_strides .÷ sizeof(T))), Ref(C_NULL)
    @checked @c acc_array_wrap(
        code::Int32, N::Int32, shape::Ptr{Cvoid}, strides::Ptr{Cvoid}, data::Ptr{T}, out::Ptr{Handle})
    push!(views.handles, out[])
end

"The arrays that a run has made, which are taken in order."
mutable struct Results
    const handles::Vector{Handle}
    const stay_on_target::Bool
    taken::Int
end

next!(results::Results) = results.handles[results.taken += 1]

assemble(::Type{T}, fields::Tuple) where {T<:Union{NamedTuple,CartesianIndex}} = T(fields)
assemble(::Type{<:Tuple}, fields::Tuple) = fields

field_types(::Type{T}) where {T<:Record} = fieldtypes(T)
field_types(::Type{CartesianIndex{N}}) where {N} = ntuple(_ -> Int, N)

take_result(::Results, ::Type{Nothing}) = nothing

function take_result(results::Results, ::Type{T}) where {T<:Element}
    cell = Ref{T}()
    @checked @c acc_array_read(next!(results)::Handle, cell::Ptr{T}, sizeof(T)::Csize_t)
    return cell[]
end

function take_result(results::Results, ::Type{T}) where {T<:Compound}
    return assemble(T, map(F -> take_result(results, F), field_types(T)))
end

function take_result(results::Results, ::Type{Array{T,N}}) where {T<:Element,N}
    array = next!(results)
    results.stay_on_target && return TargetArray{T,N}(array)
    if byte_count(array) < LEAST_SHARED_BYTES || @c(acc_array_device(array::Handle)::Int32) != HOST
        return copy_out(Array{T,N}, array)
    end
    shared = unsafe_wrap(Array, Ptr{T}(@c acc_array_data(array::Handle)::Handle), dimensions(array, Val(N)))
    # `reshape` shares the memory without keeping the array alive.
    hold(shared.ref.mem, array)
    return shared
end

function take_result(results::Results, ::Type{Array{T,N}}) where {T<:Compound,N}
    fields = map(F -> take_result(results, Array{F,N}), field_types(T))
    on_host = map(field -> field isa TargetArray ? Array(field) : field, fields)
    return interleave(T, on_host...)
end

interleave(::Type{T}, fields...) where {T} = map!((x...) -> assemble(T, x), similar(fields[1], T), fields...)
