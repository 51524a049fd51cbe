# Comprehensions, generators, `zip`, `enumerate` and slices.

"What `eachcol`, `eachrow` and `eachslice` give."
struct Slices
    array::AbstractTraced
    dimension::Int
end

Base.eachslice(array::AbstractTraced; dims::Integer) = Slices(array, dims)
Base.eachrow(matrix::AbstractTraced{<:Any,2}) = Slices(matrix, 1)
Base.eachcol(matrix::AbstractTraced{<:Any,2}) = Slices(matrix, 2)
Base.length(slices::Slices) = size(slices.array, slices.dimension)
Base.getindex(slices::Slices, k::Whole) = selectdim(slices.array, slices.dimension, k)
Base.iterate(slices::Slices, state...) = iterate(slices.array)

const Source = Union{AbstractTraced,Slices}
const Sources = Union{Tuple{Source,Vararg},Tuple{Any,Source,Vararg},Tuple{Any,Any,Source,Vararg}}
const Combined = Union{
    Slices,Iterators.Zip{<:Sources},Iterators.ProductIterator{<:Sources},Iterators.Enumerate{<:Source}}
const Comprehension = Base.Generator{<:Union{Source,Combined}}
const Lazy = Union{Combined,Comprehension}

"The dimensions of a collection, and the function that gives its item at an index."
items(array::AbstractArray) = (array = traced(array); (extents(array), (index...) -> array[index...]))
items(range::TracedRange) = (Any[length(range)], k -> range.start + (k - 1) * range.step)
items(range::OrdinalRange{Int}) = items(TracedRange(range))
items(slices::Slices) = (Any[length(slices)], k -> slices[k])

function items(generator::Base.Generator)
    dims, item = items(generator.iter)
    return dims, (index...) -> generator.f(item(index...))
end

function items(enumerated::Iterators.Enumerate)
    dims, item = items(enumerated.itr)
    linear(index) = foldr((d, rest) -> index[d] + dims[d] * (rest - 1), eachindex(dims); init=1)
    return dims, (index...) -> (linear(index), item(index...))
end

function items(zipped::Iterators.Zip)
    parts = Any[items(part) for part in zipped.is]
    dims = mapreduce(first, (a, b) -> Any[min(m, n) for (m, n) in zip(a, b)], parts)
    for (own, _) in parts
        length(own) == length(parts[1][1]) || throw(DimensionMismatch("zipped arrays differ in their dimensions"))
        length(own) > 1 && foreach((m, n) -> assert(m == n, "zipped arrays differ in size"), own, dims)
    end
    return dims, (index...) -> (Any[item(index...) for (_, item) in parts]...,)
end

function items(product::Iterators.ProductIterator)
    parts = Any[items(part) for part in product.iterators]
    return Any[n for (dims, _) in parts for n in dims], function (index...)
        rest = Iterators.Stateful(index)
        (Any[item(Iterators.take(rest, length(dims))...) for (dims, item) in parts]...,)
    end
end

function stacked(f, collection)
    dims, item = items(collection)
    return generate((index...) -> f(item(index...)), dims...)
end

function collected(f, collection)
    return stacked(collection) do item
        result = f(item)
        holds_arrays(form(result)) || return result
        throw(ArgumentError("Accel has no arrays of arrays. Use `stack(f, ...)` to join the results"))
    end
end

Base.collect(lazy::Combined) = collected(identity, lazy)
Base.collect(generator::Comprehension) = collected(identity, generator)
Base.map(f, lazy::Lazy) = collected(f, lazy)
Base.stack(f, collection::Union{AbstractTraced,Lazy}) = stacked(f, collection)
Base.stack(lazy::Lazy) = stacked(identity, lazy)
Broadcast.broadcasted(f, slices::Slices) = collected(f, slices)

# `[f(x) for x in xs if p(x)]`, in which `f` sees only the elements that are kept.
const Filtered = Base.Generator{<:Iterators.Filter{<:Any,<:Union{AbstractTraced,Combined}}}
Base.collect(generator::Filtered) = map(generator.f, filter(generator.iter.flt, collect(generator.iter.itr)))
