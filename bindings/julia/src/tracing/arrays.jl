# Base's functions that measure, make and rearrange arrays.

function Base.size(array::AbstractTraced, d::Integer)
    return d > ndims(array) ? 1 : scalar(call("extent", lower(array), axis(ndims(array), d)))
end
Base.size(array::AbstractTraced) = (Any[size(array, d) for d in 1:ndims(array)]...,)
Base.length(array::AbstractTraced) = scalar(call("size", lower(array)))
Base.isempty(array::AbstractTraced) = length(array) == 0
Base.axes(array::AbstractTraced, d::Integer) = TracedRange(1, 1, size(array, d))
Base.axes(array::AbstractTraced) = (Any[axes(array, d) for d in 1:ndims(array)]...,)
Base.eachindex(array::AbstractTraced) = TracedRange(1, 1, length(array))
Base.firstindex(::AbstractTraced, ::Integer=1) = 1
Base.lastindex(array::AbstractTraced) = length(array)
Base.lastindex(array::AbstractTraced, d::Integer) = size(array, d)
Base.first(array::AbstractTraced) = array[1]
Base.last(array::AbstractTraced) = array[end]
Base.copy(array::AbstractTraced) = wrap(array, lower(array))
Base.copy(array::TracedArray) = (new = wrap(array, array.value); new.origin = array.origin; new)
Base.collect(array::AbstractTraced) = copy(array)
Base.convert(::Type{Array{T}}, array::AbstractTraced) where {T} = with_eltype(T, array)
Base.convert(::Type{Array{T,N}}, array::AbstractTraced{<:Any,N}) where {T,N} = with_eltype(T, array)
Base.hash(array::AbstractTraced, seed::UInt) = hash(objectid(array), seed)

function Base.iterate(::AbstractTraced, state...)
    throw(ArgumentError("a traced array can't be iterated, since its length is not known until the program runs. " *
                        "Use broadcasting, map or reduce, or put @traced before the `for`"))
end

"The extents, as plain ones where they are known to be 1."
extents(array::AbstractTraced) = Any[is_single(array, d) ? 1 : size(array, d) for d in 1:ndims(array)]

"The builder's shape for these dimensions."
shape_of(dims) = tuple_of(Value[lower(whole(dims[d])) for d in length(dims):-1:1])

"The signatures of up to four or more leading integers, of which one is traced."
const TRACED_INTEGERS = [[fill(Integer, k); Scalar{<:Integer}] for k in 0:3]
const TracedDims = Union{(Tuple{leading...,Vararg{Whole}} for leading in TRACED_INTEGERS)...}

function Base.fill(x, dims::TracedDims)
    holds_arrays(form(x)) && throw(ArgumentError("Accel has no arrays of arrays. Use `repeat` or `replicate`"))
    return wrap(form(x), length(dims), located_call("fill", shape_of(dims), lower(x)), singles_among(dims))
end

for (f, x) in (:zeros => :zero, :ones => :one)
    @eval Base.$f(T::Type, dims::TracedDims) = fill($x(T), dims)
    @eval Base.$f(dims::TracedDims) = $f(Float64, dims)
end
Base.trues(dims::TracedDims) = fill(true, dims)
Base.falses(dims::TracedDims) = fill(false, dims)

for leading in TRACED_INTEGERS
    names = [Symbol(:n, k) for k in eachindex(leading)]
    parameters = [[:($name::$T) for (name, T) in zip(names, leading)]; :(rest::Whole...)]
    dims = :(($(names...), rest...))
    @eval Base.fill(x, $(parameters...)) = fill(x, $dims)
    for f in (:zeros, :ones)
        @eval Base.$f(T::Type, $(parameters...)) = $f(T, $dims)
    end
    for f in (:zeros, :ones, :trues, :falses)
        @eval Base.$f($(parameters...)) = $f($dims)
    end
end

"A value of the form `T` that is zero or empty."
blank(T::Type{<:Number}) = zero(T)
blank(::Type{Nothing}) = nothing
blank(T::Type{<:Array}) = fill(blank(eltype(T)), ntuple(_ -> cast(Int, 0), ndims(T)))
blank(T::Type{<:Compound}) = assemble(T, map(blank, field_types(T)))

Base.similar(array::AbstractTraced, ::Type{T}=eltype(array)) where {T} = map(_ -> blank(T), array)
Base.zero(array::AbstractTraced) = similar(array)

Base.vec(array::AbstractTraced) = ndims(array) == 1 ? array : reshape(array, :)

const Extent = Union{Whole,Colon}
Base.reshape(array::AbstractTraced, dims::Extent...) = reshaped(array, dims)
Base.reshape(array::AbstractTraced, dims::Union{Int,Colon}...) = reshaped(array, dims)
Base.reshape(array::AbstractTraced, dims::Int...) = reshaped(array, dims)
Base.reshape(array::AbstractTraced, dims::Tuple{Vararg{Extent}}) = reshaped(array, dims)
Base.reshape(array::AbstractTraced, dims::Tuple{Vararg{Union{Int,Colon}}}) = reshaped(array, dims)
Base.reshape(array::AbstractTraced, dims::Dims) = reshaped(array, dims)
Base.reshape(array::AbstractTraced{<:Any,1}, ::Colon) = array

function reshaped(array::AbstractTraced, dims)
    T, N, open = eltype(array), length(dims), findall(n -> n isa Colon, collect(Any, dims))
    length(open) > 1 && throw(DimensionMismatch("only one of the new dimensions can be `:`"))
    if length(open) == 1 && all(n -> n isa Colon || n === 1, dims)
        others = filter(d -> !is_single(array, d), 1:ndims(array))
        flat = length(others) == 1 ? without_single_axes(array, setdiff(1:ndims(array), others)) :
               wrap(T, 1, call("flatten", lower(array)))
        return read_only(with_single_axes(flat, setdiff(1:N, open)))
    end
    given = prod(Any[1; [n for n in dims if !(n isa Colon)]])
    dims = Any[n isa Colon ? length(array) ÷ max(given, 1) : n for n in dims]
    return read_only(wrap(T, N, located_call("reshape", shape_of(dims), lower(array)), singles_among(dims)))
end

"`x` with new axes of length 1, which become the dimensions `dims` in ascending order."
with_single_axes(x, dims) = foldl((x, d) -> replicate(1, x; dims=d), dims; init=x)

function Base.dropdims(array::AbstractTraced; dims)
    kept = extents(array)[setdiff(1:ndims(array), dims)]
    all(d -> is_single(array, d), dims) || return reshaped(array, kept)
    return read_only(without_single_axes(array, Int[dims...]))
end

"The converse of `with_single_axes`. It undoes that where it can, so that such axes leave no trace in a kernel."
without_single_axes(x, dims) = foldr((d, x) -> without_single_axis(traced(x), d), sort(dims); init=x)

function without_single_axis(array::TracedArray, d::Int)
    isnothing(array.origin) && return selectdim(array, d, 1)
    origin, added = array.origin
    d == added && return own(origin)
    return replicate(1, without_single_axis(origin, d - (d > added)); dims=added - (added > d))
end

Base.permutedims(matrix::AbstractTraced{<:Any,2}) = permutedims(matrix, (2, 1))
Base.permutedims(vector::AbstractTraced{<:Any,1}) = reshape(vector, 1, :)
function Base.permutedims(array::AbstractTraced, order)
    N, value = ndims(array), lower(array)
    length(order) == N && isperm(order) || throw(ArgumentError("$order is not a permutation of $N dimensions"))
    reached = collect(1:N)
    for d in 1:N
        from = findfirst(==(order[d]), reached)
        from == d && continue
        value = located_call("transpose", value, axis(N, d), axis(N, from))
        reached[d], reached[from] = reached[from], reached[d]
    end
    return wrap(eltype(array), N, value, mask(d for d in 1:N if is_single(array, order[d])))
end

Base.reverse(array::AbstractTraced; dims=:) = reversed(array, dims)
Base.reverse(array::AbstractTraced{<:Any,1}; dims=:) = reversed(array, dims)
function reversed(array::AbstractTraced, dims)
    N = ndims(array)
    flip(value, d) = located_call("reverse", value, axis(N, d))
    return wrap(array, foldl(flip, dims isa Colon ? (1:N) : dims; init=lower(array)))
end

function Base.circshift(array::AbstractTraced, shifts::Union{Whole,Tuple{Vararg{Whole}}})
    around, shifts = extend(array, Wrap), Any[get(Tuple(shifts), d, 0) for d in 1:ndims(array)]
    return generate((index...) -> around[map(-, index, Tuple(shifts))...], extents(array)...)
end
Base.circshift(array::AbstractTraced, shift::Integer) = circshift(array, (shift,))
Base.circshift(array::AbstractTraced, shifts::Tuple{Vararg{Integer}}) =
    @invoke circshift(array::AbstractTraced, shifts::Union{Whole,Tuple{Vararg{Whole}}})

function repeated(array::AbstractTraced, counts)
    array = with_single_axes(array, ndims(array)+1:length(counts))
    for (d, count) in enumerate(counts)
        count === 1 && continue
        dims = extents(array)
        dims[d] *= count
        array = reshaped(replicate(count, array; dims=d + 1), dims)
    end
    return copy(array)
end
Base.repeat(array::AbstractTraced, counts::Whole...) = repeated(array, counts)
Base.repeat(array::AbstractTraced, counts::Integer...) = repeated(array, counts)

function Base.diff(array::AbstractTraced; dims::Integer=only(1:ndims(array)))
    return drop(1, array; dims) - take(size(array, dims) - 1, array; dims)
end

function concatenate(T::Type, parts, d::Int)
    parts = Any[traced(part) for part in parts]
    N = max(d, maximum(ndims, parts))
    T <: Element || (T = mapreduce(part -> part isa AbstractArray ? eltype(part) : form(part), common_form, parts))
    values = Value[lower(with_single_axes(with_eltype(T, part), ndims(part)+1:N)) for part in parts]
    return wrap(T, N, reduce((a, b) -> located_call("concat", a, b, axis(N, d)), values))
end

# `vcat`, `hcat` and `cat` have so many methods that any more would be ambiguous. They all lead to these three.
for count in 0:3
    vectors, matrices = AbstractTraced{<:Any,1}, Union{AbstractTraced{<:Any,1},AbstractTraced{<:Any,2}}
    Vectors = Tuple{fill(Union{Vector,AbstractRange}, count)...,vectors,Vararg{AbstractVector}}
    Matrices = Tuple{fill(Union{VecOrMat,AbstractRange}, count)...,matrices,Vararg{AbstractVecOrMat}}
    names = [Symbol(:part, k) for k in 1:count]
    leading = [:($name::Union{Number,Array,AbstractRange}) for name in names]
    @eval begin
        Base._typed_vcat(::Type{T}, parts::$Vectors) where {T} = concatenate(T, parts, 1)
        Base._typed_vcat(::Type{T}, parts::$Matrices) where {T} = concatenate(T, parts, 1)
        Base._typed_hcat(::Type{T}, parts::$Matrices) where {T} = concatenate(T, parts, 2)
        function Base._cat_t(dims::Union{Integer,Val}, ::Type{T}, $(leading...), a::AbstractTraced, rest...) where {T}
            return concatenate(T, ($(names...), a, rest...), Int(dims isa Val ? typeof(dims).parameters[1] : dims))
        end
    end
end

# Selecting and sorting

function Base.filter(keeps, array::AbstractTraced)
    return wrap(eltype(array), 1, first(call_with(keeps, "filter", [NONE, lower(array)], (eltype(array),))))
end

Base.findall(holds::Function, array::AbstractTraced) = findall(map(holds, array))
Base.findall(mask::AbstractTraced{Bool}) = compact(mask, keys(mask))
Base.keys(vector::AbstractTraced{<:Any,1}) = eachindex(vector)
Base.keys(array::AbstractTraced) = CartesianIndices(array)
Base.CartesianIndices(array::AbstractTraced) = generate((index...) -> TracedIndex(index), extents(array)...)

"Sorts `values` along `dims` as Base would sort `array`."
function sorted(values, array::AbstractTraced; dims::Integer=only(1:ndims(array)), by=identity, rev::Bool=false)
    order = collect(1:ndims(array))
    order[1], order[dims] = dims, 1
    # Reversing twice keeps equal elements in their order.
    there(x) = (x = permutedims(x, order); rev ? reverse(x; dims=1) : x)
    back(x) = permutedims(rev ? reverse(x; dims=1) : x, order)
    values === array && by === identity && return back(wrap(there(array), located_call("sort", lower(there(array)))))
    return back(last(sort_by_key(there(map(by, array)), there(values))))
end

Base.sort(array::AbstractTraced; options...) = sorted(array, array; options...)
Base.sort(array::AbstractTraced{<:Any,1}; options...) = sorted(array, array; options...)
function Base.sortperm(array::AbstractTraced; options...)
    return sorted(reshaped(eachindex(array), ndims(array) == 1 ? (:,) : extents(array)), array; options...)
end
