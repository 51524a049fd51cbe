# `map` and broadcasting.

"`f` of the elements of traced `arrays`, by the operation `name`."
function elementwise(f, name::String, arrays)
    N = maximum(ndims, arrays)
    common = [d for d in 1:N if all(array -> is_single(array, d), arrays)]
    if 0 < length(common) < N
        reduced = Any[without_single_axes(array, filter(<=(ndims(array)), common)) for array in arrays]
        all(x -> x isa AbstractArray, reduced) && return with_single_axes(elementwise(f, name, reduced), common)
    end
    value, T = call_with(f, name, Value[NONE, map(lower, arrays)...], map(eltype, arrays))
    holds_arrays(T) && throw(ArgumentError("Accel has no arrays of arrays. Use `stack(f, ...)` to join the results"))
    return wrap(T, N, value, mask(common))
end

function mapped(f, arrays)
    arrays = Any[traced(array) for array in arrays]
    allequal(ndims, arrays) || throw(DimensionMismatch("the arrays of `map` have different numbers of dimensions"))
    f === identity && length(arrays) == 1 && return copy(arrays[1])
    # Base stops at the end of the shortest vector.
    return elementwise(f, length(arrays) > 1 && ndims(arrays[1]) == 1 ? "zip_with" : "map", arrays)
end

Base.map(f, array::AbstractTraced, others::AbstractArray...) = mapped(f, (array, others...))
Base.map(f, first::Union{Array,AbstractRange}, array::AbstractTraced, others::AbstractArray...) =
    mapped(f, (first, array, others...))

struct TracedStyle{N} <: Broadcast.AbstractArrayStyle{N} end

TracedStyle{M}(::Val{N}) where {M,N} = TracedStyle{N}()
Broadcast.BroadcastStyle(::Type{<:AbstractTraced{<:Any,N}}) where {N} = TracedStyle{N}()
Broadcast.BroadcastStyle(::Type{<:Scalar}) = TracedStyle{0}()
Broadcast.broadcastable(index::TracedIndex) = Ref(index)
Broadcast.instantiate(expression::Broadcasted{<:TracedStyle}) = expression
Broadcast.instantiate(expression::Broadcasted{TracedStyle{0}}) = expression
Base.copy(expression::Broadcasted{<:TracedStyle}) = broadcast_whole(expression)
Base.copy(expression::Broadcasted{TracedStyle{0}}) = broadcast_whole(expression)

function broadcast_whole(expression::Broadcasted)
    sources = Any[]
    element = element_function(expression, sources)
    isempty(sources) && return element(())
    arrays = Any[traced(source isa Tuple ? collect(source) : source) for source in sources]
    return elementwise((elements...) -> element(elements), "map", stretched(arrays))
end

"Adds the arrays in `x` to `sources`, and returns the function that computes `x` from an element of each."
function element_function(x, sources::Vector{Any})
    if x isa Broadcasted
        arguments = Any[element_function(argument, sources) for argument in x.args]
        f = x.f isa Broadcast.AndAnd ? (&) : x.f isa Broadcast.OrOr ? (|) : x.f
        return elements -> f(Any[argument(elements) for argument in arguments]...)
    end
    x isa Union{Ref,AbstractArray{<:Any,0}} && return _ -> x[]
    x isa Union{AbstractArray,Tuple} || return _ -> x
    k = something(findfirst(source -> source === x, sources), length(sources) + 1)
    k > length(sources) && push!(sources, x)
    return elements -> elements[k]
end

# Base would short-circuit these with an `if`.
for (Operator, f) in ((Broadcast.AndAnd, &), (Broadcast.OrOr, |))
    @eval Broadcast.broadcasted(::$Operator, a::Union{AbstractTraced,Broadcasted{<:TracedStyle}}, b) =
        Broadcast.broadcasted($f, a, b)
    @eval Broadcast.broadcasted(::$Operator, a::Union{AbstractTraced,Broadcasted{<:TracedStyle}}, b::Broadcasted) =
        Broadcast.broadcasted($f, a, b)
end

"`arrays` with their axes of length 1 repeated. The library itself repeats along missing last dimensions."
function stretched(arrays::Vector{Any})
    for d in 1:maximum(ndims, arrays)
        others = filter(array -> !is_single(array, d), arrays)
        isempty(others) && continue
        n = size(others[1], d)
        if length(others) > 1 && allows_rare_case()
            n = foldl((n, other) -> ifelse(n == 1, size(other, d), n), others; init=n)
            arrays = Any[is_single(array, d) ? array : stretched_if_single(array, d, n) for array in arrays]
        end
        arrays = map(arrays) do array
            d <= ndims(array) && is_single(array, d) || return array
            rest = without_single_axes(array, [d])
            1 < d == ndims(array) ? rest : replicate(n, rest; dims=d)
        end
    end
    return arrays
end

function stretched_if_single(array::AbstractTraced, d::Int, n)
    dims, is_one = extents(array), size(array, d) == 1
    dims[d] = ifelse(is_one, n, dims[d])
    return generate((index...) -> array[Base.setindex(index, ifelse(is_one, 1, index[d]), d)...], dims...)
end

# `a .= x` and `a[...] .= x`

struct Destination
    array::TracedArray
    indices::Tuple
end

Base.dotview(array::TracedArray, indices...) = Destination(array, indices)

"What broadcasting `x` over `old` would leave there."
function overwritten(old::AbstractTraced, x)
    x isa AbstractArray || return with_eltype(eltype(old), x)
    ndims(x) > ndims(old) && (x = dropdims(x; dims=ndims(old)+1:ndims(x)))
    return elementwise((_, new) -> conform(eltype(old), new), "map", (old, last(stretched(Any[old, x]))))
end

function Broadcast.materialize!(array::TracedArray, expression::Broadcasted{<:Any})
    require_writable(array)
    new = overwritten(array, broadcast_whole(expression))
    new isa AbstractArray || return fill!(array, new)
    return overwrite!(array, lower(new))
end

function Broadcast.materialize!(destination::Destination, expression::Broadcasted{<:Any})
    (; array, indices), x = destination, broadcast_whole(expression)
    return setindex!(array, x isa AbstractArray ? overwritten(array[indices...], x) : x, indices...)
end

Broadcast.materialize!(destination::Union{TracedArray,Destination}, x) =
    Broadcast.materialize!(destination, Broadcast.broadcasted(identity, x))
