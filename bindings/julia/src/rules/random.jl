# `rand` and its kin. A *stream* is a key and a count of the draws so far. A call gets its key from Julia's default
# generator, and an array whose elements draw gives each of them a stream, with a key that comes from its index.

"An element function has drawn a number, but has been given no stream."
struct Draws <: Exception end

new_stream(key) = Composite(Base.RefValue{Any}, Any[key, UInt64(0)])
seeded_stream() = new_stream(Scalar(UInt64, floating(:input, Input(RandomSeed(), UInt64, Int64[]))))
element_stream(key, k) = new_stream(scalar(UInt64, "random_bits", key, cast(UInt64, k)))

"The key and the counter of the next draw."
function next_draw()
    trace = current()
    if trace.scope.random_stream === nothing
        trace.scope.closure_depth > 0 && throw(Draws())
        trace.needs.draws_random_numbers = true
        throw(Retry())
    end
    stream = trace.scope.random_stream
    return load(stream, 1), store!(stream, 2, add(load(stream, 2), UInt64(1)))
end

draw_bits() = scalar(UInt64, "random_bits", next_draw()...)

"For substitutes: the next number from the library's function `name`."
function draw end

@primitive draw(T::Type, name::String) = scalar(T, name, next_draw()...)

uniform(T::Type{<:Union{Bool,Bits}}) = draw(UInt64, "random_bits") % T
uniform(::Type{Float64}) = draw(Float64, "random_uniform")
uniform(T::Type{<:Float}) = T(draw(UInt64, "random_bits") >> (64 - precision(T))) * T(2.0^-precision(T))
uniform(::Type{Complex{T}}) where {T} = complex(uniform(T), uniform(T))
uniform(items::Union{AbstractArray,Tuple}) = items[uniform_index(length(items))]
uniform(x) = throw(ArgumentError("Accel's `rand` draws from a type of number, a range, an array or a tuple, and " *
                                 "takes no generator. Call `Random.seed!` before the compiled function"))

"The bias is below `count / 2^64`."
function uniform_index(count::Integer)
    count > 0 || throw(ArgumentError("collection must be non-empty"))
    return Int(draw(UInt64, "random_bits") % UInt64(count)) + 1
end

normal(T::Type{<:Float}) = T(draw(Float64, "random_normal"))
normal(::Type{Complex{T}}) where {T} = complex(normal(T), normal(T)) * sqrt(T(0.5))
exponential(T::Type{<:Float}) = T(-library_scalar(Float64, "log1p", -uniform(Float64)))

for (f, f!, one) in ((:rand, :(Random.rand!), uniform), (:randn, :(Random.randn!), normal),
    (:(Random.randexp), :(Random.randexp!), exponential))
    @eval begin
        @substitute $f() = $one(Float64)
        @substitute $f(dims::Integer...) = $f(Float64, dims)
        @substitute $f(dims::Dims) = $(f === :rand) ? $one(dims) : $f(Float64, dims)
        @substitute $f(source::Union{Type,AbstractArray,Tuple}) = $one(source)
        @substitute $f(source::Union{Type,AbstractArray,Tuple}, dims::Integer...) = $f(source, dims)
        @substitute $f(source::Union{Type,AbstractArray,Tuple}, dims::Tuple) = generate((_...) -> $one(source), dims)
        @substitute $f!(array::Stored) = array .= $f(eltype(array), size(array))
    end
end

@substitute Random.rand!(array::Stored, source) = array .= rand(source, size(array))
@substitute Random.bitrand(dims::Integer...) = BitArray(rand(Bool, dims))
@substitute Random.randperm(n::Integer) = sortperm(rand(UInt64, n))
@substitute Random.shuffle(array::AbstractArray) = reshape(array[Random.randperm(length(array))], size(array))
@substitute Random.shuffle!(array::Stored) = array .= Random.shuffle(array)
