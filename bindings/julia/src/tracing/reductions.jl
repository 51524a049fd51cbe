# Base's reductions and accumulations.

struct NoSeed end

const ADDS = Union{typeof(+),typeof(Base.add_sum)}
const MULTIPLIES = Union{typeof(*),typeof(Base.mul_prod)}
const PICKS = Union{typeof(min),typeof(max)}
const PICKS_FAST = Union{typeof(Base.FastMath.min_fast),typeof(Base.FastMath.max_fast)}

neutral(op, T::Type) = NoSeed()
neutral(::ADDS, T::Type{<:Number}) = zero(T)
neutral(::MULTIPLIES, T::Type{<:Number}) = one(T)
neutral(::typeof(&), T::Type{<:Integer}) = ~zero(T)
neutral(::Union{typeof(|),typeof(xor)}, T::Type{<:Integer}) = zero(T)

"The type in which `op` combines elements of type `T`: `sum` widens small integers, for one."
function accumulator_type(op, T::Type, seed)
    T <: Number && op isa Union{ADDS,MULTIPLIES} && (T = typeof(op(one(T), one(T))))
    return seed isa NoSeed ? T : common_form(T, form(seed))
end

"`op` as the operator of a fold, a scan or a permute over elements of type `T`."
operator(op, T::Type) = function (a, b)
    result = op(a, b)
    form(result) == T || is_constant(result) ||
        throw(ArgumentError("the operator gives a $(form(result)) for two of $T. Convert the elements first"))
    conform(T, result)
end

is_constant(x) = x isa Record ? all(is_constant, x) : x isa Element

"The operation `name` on an operator, a seed if there is one, an array of the type to combine in, and the `rest`."
function combine(name::String, op, seed, array::AbstractTraced, rest::Value...)
    T = eltype(array)
    arguments = Value[NONE; seed isa NoSeed ? Value[] : lower(conform(T, seed)); lower(array); rest...]
    return first(call_with(operator(op, T), name, arguments, (T, T)))
end

"Folds dimension `d` away."
function fold_along(op, seed, array::AbstractTraced, d::Integer)
    T, N = eltype(array), ndims(array)
    value = combine(seed isa NoSeed ? "fold1" : "fold", op, seed, array, axis(N, d))
    kept = setdiff(1:N, d)
    return wrap(T, N - 1, value, mask(k for k in 1:N-1 if is_single(array, kept[k])))
end

function reduced(op, array::AbstractTraced, dims, seed)
    array = with_eltype(accumulator_type(op, eltype(array), seed), array)
    T = eltype(array)
    if op isa PICKS && T <: Float
        # Whether there was a NaN is folded on the side, which keeps the operator one that vectorises well.
        flag(x) = (x, isnan(x))
        pick(a, b) = (extreme(string(op), a[1], b[1]; skips_nan=true), a[2] | b[2])
        flagged = fold_dimensions(pick, map(flag, array), dims, seed isa NoSeed ? seed : flag(seed), true)
        unflag((x, has_nan)) = ifelse(has_nan, T(NaN), x)
        return flagged isa Tuple ? unflag(flagged) : map(unflag, flagged)
    end
    return fold_dimensions(op, array, dims, seed isa NoSeed ? neutral(op, T) : seed, op isa Union{PICKS,PICKS_FAST})
end

function fold_dimensions(op, array::AbstractTraced, dims, seed, is_idempotent::Bool)
    dims isa Colon && return fold_along(op, seed, vec(array), 1)
    all(>(0), dims) || throw(ArgumentError("the dimensions to reduce must be at least 1, not $dims"))
    folded = filter(<=(ndims(array)), sort!(unique(Int[dims...])))
    isempty(folded) && return seed isa NoSeed ? copy(array) : map(x -> op(conform(eltype(array), seed), x), array)
    inner_seed = is_idempotent ? seed : neutral(op, eltype(array))
    for (k, d) in enumerate(folded)
        array = fold_along(op, k == length(folded) ? seed : inner_seed, array, d - k + 1)
    end
    return with_single_axes(array, folded)
end

Base.mapreduce(f, op, array::AbstractTraced; dims=:, init=NoSeed()) = reduced(op, map(f, array), dims, init)
function Base.mapreduce(f, op, a::AbstractTraced, b::AbstractArray, rest::AbstractArray...; dims=:, init=NoSeed())
    return reduced(op, map(f, a, b, rest...), dims, init)
end
Base.mapreduce(f, op, lazy::Lazy; init=NoSeed()) = reduced(op, map(f, lazy), :, init)
Base.mapreduce(f, op, lazy::Filtered; init=NoSeed()) = mapreduce(f, op, collect(lazy); init)

Base.mapfoldl(f, op, array::AbstractTraced; init=NoSeed()) = sequential_fold(op, vec(map(f, array)), init)
function Base.mapfoldr(f, op, array::AbstractTraced; init=NoSeed())
    return sequential_fold((a, b) -> op(b, a), reverse(vec(map(f, array))), init)
end

for (f, op) in (:any => |, :all => &, :count => +)
    @eval Base.$f(holds, array::AbstractTraced; dims=:) = reduced($op, map(truth ∘ holds, array), dims, NoSeed())
    @eval Base.$f(holds::Function, array::AbstractTraced; dims=:) = @invoke $f(holds::Any, array::AbstractTraced; dims)
    @eval Base.$f(array::AbstractTraced; dims=:) = $f(identity, array; dims)
    @eval Base.$f(holds, lazy::Lazy) = $f(map(holds, lazy))
    @eval Base.$f(lazy::Lazy) = $f(collect(lazy))
end

truth(x) = form(x) == Bool ? x : throw(TypeError(:if, Bool, x))

Base.in(x, array::AbstractTraced) = any(y -> y == x, array)

Base.extrema(array::AbstractTraced; dims=:) = extrema(identity, array; dims)
function Base.extrema(f, array::AbstractTraced; dims=:)
    values = map(f, array)
    return tuple.(minimum(values; dims), maximum(values; dims))
end

"The index of the least or the greatest element, as `findmin` and `findmax` give it. A NaN wins."
function place_of(name::String, array::AbstractTraced, dims)
    ordered, N = map(x -> order_key(x; nan_first=name == "argmin"), array), ndims(array)
    dims isa Colon && return keys(array)[scalar(located_call(name, lower(vec(ordered)))) + 1]
    dims isa Integer || throw(ArgumentError("$name takes one dimension or `:`, not $dims"))
    found = with_single_axes(wrap(Int, N - 1, located_call(name, lower(ordered), axis(N, dims))), dims)
    return generate(extents(found)...) do index...
        N == 1 ? found[1] + 1 : TracedIndex(Base.setindex(index, found[index...] + 1, dims))
    end
end

for (place, both) in (:argmin => :findmin, :argmax => :findmax)
    @eval begin
        Base.$place(array::AbstractTraced; dims=:) = place_of($(string(place)), array, dims)
        Base.$place(f, array::AbstractTraced) = array[$place(map(f, array))]
        Base.$place(lazy::Lazy) = $place(collect(lazy))
        Base.$both(array::AbstractTraced; dims=:) = (index = $place(array; dims); (array[index], index))
        Base.$both(f, array::AbstractTraced; dims=:) = $both(map(f, array); dims)
    end
end

function Base.accumulate(op, array::AbstractTraced; dims::Union{Integer,Nothing}=nothing, init=NoSeed())
    if isnothing(dims) && ndims(array) > 1
        return copy(reshaped(accumulate(op, vec(array); init), extents(array)))
    end
    array, d = with_eltype(accumulator_type(op, eltype(array), init), array), something(dims, 1)
    d > ndims(array) && return copy(array)
    return wrap(array, combine(init isa NoSeed ? "scanl1" : "postscanl", op, init, array, axis(ndims(array), d)))
end

for (f, op) in (:cumsum => Base.add_sum, :cumprod => Base.mul_prod)
    @eval Base.$f(array::AbstractTraced; dims::Integer) = accumulate($op, array; dims)
    @eval Base.$f(vector::AbstractTraced{<:Any,1}; dims::Integer=1) = accumulate($op, vector; dims)
end
