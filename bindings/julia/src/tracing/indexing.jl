# `a[...]`, read and written.

function flat_indices(indices)
    flat = Any[]
    for index in indices
        index isa Union{CartesianIndex,TracedIndex} ? append!(flat, Tuple(index)) : push!(flat, index)
    end
    for index in flat
        index isa Union{Whole,Colon,AbstractArray} && !(index isa Union{Bool,Scalar{Bool}}) && continue
        throw(ArgumentError("invalid index: $index of type $(typeof(index))"))
    end
    return flat
end

"`array` with an axis for each of `count` indices, as Base sees it."
function with_rank(array::AbstractTraced, count::Int)
    count == 1 && return vec(array)
    count >= ndims(array) && return with_single_axes(array, ndims(array)+1:count)
    return dropdims(array; dims=count+1:ndims(array))
end

"Whether the builder has a subscript for this index."
is_subscript(index) = index isa Union{Whole,Colon} || index isa WholeRange && step(index) isa Integer && step(index) > 0

subscript(::Colon) = range_of(NONE, NONE, NONE)
subscript(index::Whole) = lower(whole(index) - 1)
function subscript(indices::WholeRange)
    range = TracedRange(indices)
    start, stop = range.start - 1, range.stop
    if start isa Scalar || stop isa Scalar ? allows_rare_case() : start >= stop
        start, stop = ifelse(start < stop, (start, stop), (0, 0))
    elseif range.step != 1 && allows_rare_case()
        stop = last(range)
    end
    return range_of(lower(start), lower(stop), range.step == 1 ? NONE : lower(range.step))
end

subscripts(indices) = Value[subscript(index) for index in reverse(indices)]

function Base.getindex(array::AbstractTraced, given...)
    indices = flat_indices(given)
    if length(indices) == 1 && indices[1] isa AbstractArray && !is_subscript(indices[1])
        chosen = traced(indices[1])
        eltype(chosen) == Bool && return compact(chosen, ndims(chosen) == 1 ? vec(array) : array)
        return map(index -> array[index], chosen)
    end
    array = with_rank(array, length(indices))
    array isa AbstractTraced || return array
    all(is_subscript, indices) || return outer_index(array, indices)
    kept = [d for (d, index) in enumerate(indices) if !(index isa Whole)]
    stays_single(d) = indices[d] isa Colon ? is_single(array, d) : length(indices[d]) === 1
    value = index(lower(array), subscripts(indices))
    return wrap(eltype(array), length(kept), value, mask(k for (k, d) in enumerate(kept) if stays_single(d)))
end

"The positions that an index chooses along dimension `d`, as an array or one integer."
function positions(array::AbstractTraced, d::Int, index)
    index isa Colon && return axes(array, d)
    index = traced(index)
    return index isa AbstractArray{Bool} ? compact(index, axes(array, d)) : index
end

"`f` of each combination of the positions that `indices` choose."
function each_position(f, array::AbstractTraced, indices)
    chosen = Any[positions(array, d, index) for (d, index) in enumerate(indices)]
    return generate(Any[n for index in chosen if index isa AbstractArray for n in extents(index)]...) do position...
        rest = Iterators.Stateful(position)
        f(Any[index isa AbstractArray ? index[Iterators.take(rest, ndims(index))...] : index for index in chosen]...)
    end
end

outer_index(array::AbstractTraced, indices) = each_position((index...) -> array[index...], array, indices)

Base.view(array::AbstractTraced, indices...) = read_only(array[indices...])
Base.maybeview(array::AbstractTraced, indices...) = view(array, indices...)
function Base.selectdim(array::AbstractTraced, d::Integer, index)
    return view(array, Any[k == d ? index : (:) for k in 1:ndims(array)]...)
end

# An ordinary array with a traced index is a table in the program.
for leading in ((), (Union{Integer,Colon},), (Union{Integer,Colon}, Union{Integer,Colon}))
    names = [Symbol(:index, k) for k in 0:length(leading)]
    parameters = [:($name::$T) for (name, T) in zip(names, (leading..., Union{Scalar,AbstractTraced,TracedIndex}))]
    @eval Base.getindex(table::Union{Array,BitArray,AbstractRange}, $(parameters...), rest...) =
        traced(table)[$(names...), rest...]
end
Base.getindex(tuple::Tuple, k::Scalar{<:Integer}) = traced(collect(Any, tuple))[k]

# Writing makes a new value, which the array then stands for.

function require_writable(array::TracedArray)
    array.region == region() && return
    array.region == READ_ONLY && throw(ArgumentError("an argument or a view can't be changed: change a `copy` of it"))
    throw(ArgumentError("an array can't be changed in a closure that it was made outside of. In a @traced loop or " *
                        "branch it must be changed by name, as in `a[i] = x` or `a .= x`"))
end

function Base.setindex!(array::TracedArray, x, given...)
    require_writable(array)
    indices = flat_indices(given)
    whole_array, x = with_rank(array, length(indices)), with_eltype(eltype(array), x)
    if all(is_subscript, indices)
        rank = count(index -> !(index isa Whole), indices)
        x isa AbstractArray && ndims(x) != rank && (x = reshaped(x, extents(array[indices...])))
        changed = wrap(whole_array, update(lower(whole_array), subscripts(indices), lower(x)))
    elseif length(indices) == 1 && eltype(indices[1]) == Bool && !(x isa AbstractArray)
        changed = elementwise((chosen, old) -> ifelse(chosen, x, old), "map", (vec(traced(indices[1])), whole_array))
    elseif length(indices) == 1 && eltype(indices[1]) <: CartesianIndex
        changed = scatter(array, indices[1], x)
    else
        places = length(indices) == 1 && eltype(indices[1]) == Bool ? findall(vec(traced(indices[1]))) :
                 each_position(tuple, whole_array, indices)
        changed = scatter(whole_array, places, x)
    end
    return overwrite!(array, lower(ndims(changed) == ndims(array) ? changed : reshaped(changed, extents(array))))
end

function Base.fill!(array::TracedArray, x)
    require_writable(array)
    return overwrite!(array, lower(map(_ -> conform(eltype(array), x), array)))
end
