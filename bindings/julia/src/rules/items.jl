# Collections that can be counted through, and arrays that are made item by item: `map`, comprehensions and `stack`.

"A collection with these `extents`. `at` gives the item for a vector of indices."
struct Items
    extents::Vector{Any}
    at::Any
    # Whether the items are separate values, as a tuple's are, and so are best taken with constant indices.
    are_separate::Bool
end

item_count(items::Items) = product(items.extents)
item_at(items::Items, k) = items.at(length(items.extents) == 1 ? Any[k] : cartesian_index(k, items.extents))

"The `Items` of `x`, or `nothing` if only `iterate` can find them."
function items_in(x)
    x isa Choice && return nothing
    T = type_of(x)
    if T <: Union{Tuple,NamedTuple}
        fields = fields_of(x)
        return Items(Any[length(fields)], index -> index[1] isa Int ? fields[index[1]] : pick(fields, index[1]), true)
    elseif T <: OrdinalRange{Int,Int}
        span = span_of(x)
        return Items(Any[span.count], index -> position_in(span, index[1]), false)
    elseif T <: Union{StepRangeLen,LinRange}
        return Items(extents_of(x), index -> apply(Base.unsafe_getindex, x, index[1]), false)
    elseif T <: CartesianIndices && ndims(T) > 0
        ranges = product_items(items_of(get_field(x, 1)))
        return Items(ranges.extents, index -> construct(eltype(T), Any[ranges.at(index)]), false)
    elseif T <: AbstractArray && ndims(T) > 0
        return Items(extents_of(x), index -> call(getindex, pushfirst!(copy(index), x)), is_list(x))
    elseif T <: Iterators.Zip
        return zipped_items(items_of(get_field(x, 1)))
    elseif T <: Iterators.ProductIterator
        return product_items(items_of(get_field(x, 1)))
    elseif T <: Base.Generator
        return mapped_items(get_field(x, :f), items_in(get_field(x, :iter)))
    end
    inner = T <: Iterators.Enumerate ? items_in(get_field(x, 1)) : nothing
    inner === nothing && return nothing
    return Items(inner.extents, index -> (linear_index(index, inner.extents), inner.at(index)), inner.are_separate)
end

mapped_items(f, items) =
    items === nothing ? nothing : Items(items.extents, index -> apply(f, items.at(index)), items.are_separate)

function zipped_items(collections::Vector{Any})
    parts = Any[items_in(collection) for collection in collections]
    (isempty(parts) || holds(parts, nothing)) && return nothing
    extents, are_separate = parts[1].extents, any(part -> part.are_separate, parts)
    if length(extents) > 1 && all(part -> length(part.extents) == length(extents), parts)
        foreach(part -> require_extents(part.extents, extents, "zipped arrays differ in size"), parts)
        return Items(extents, index -> as_tuple(Any[part.at(index) for part in parts]), are_separate)
    end
    count = item_count(parts[1])
    for part in parts[2:end]
        count = count === item_count(part) ? count : apply(min, count, item_count(part))
    end
    return Items(Any[count], index -> as_tuple(Any[item_at(part, index[1]) for part in parts]), are_separate)
end

function product_items(collections::Vector{Any})
    parts = Any[items_in(collection) for collection in collections]
    (isempty(parts) || holds(parts, nothing)) && return nothing
    function at(index)
        rest = copy(index)
        return as_tuple(Any[part.at(splice!(rest, 1:length(part.extents))) for part in parts])
    end
    return Items(Any[n for part in parts for n in part.extents], at, any(part -> part.are_separate, parts))
end

"The lengths of the vectors that `x` runs through."
function vector_lengths(x)
    x isa TracedArray && return x.view === nothing ? extents_of(x) : Any[]
    is_list(x) && return Any[load(x, 2)]
    x isa Tuple || type_of(x) <: Union{Iterators.Zip,Iterators.Enumerate} || return Any[]
    return Any[n for part in fields_of(x) for n in vector_lengths(part)]
end

holds_arrays(T) = T isa DataType && (T <: Array || T <: Union{Tuple,NamedTuple} && any(holds_arrays, fieldtypes(T)))

"The node of a `generate` of `at`, or `nothing` if that must be called in order, and the type that `at` gives."
function generation(at, extents::Vector{Any}, key=nothing)
    shape = shape_of(extents)
    node, T = closure("generate", Node[shape, NONE], Any[Int for _ in extents]) do parameters
        index = Any[shifted(parameters[d], 1) for d in length(extents):-1:1]
        key === nothing || (current().scope.random_stream = element_stream(key, linear_index(index, extents)))
        at(index)
    end
    T === Draws && return generation(at, extents, draw_bits())
    return node === nothing ? nothing : operation("generate", shape, node), T
end

"The array of `at` of each index, or `nothing` if that gives no element or has side effects."
function generated(at, extents::Vector{Any})
    mark = Mark()
    node, T = generation(at, extents)
    node !== nothing && is_element_type(T) && return ArrayValue(T, copy(extents), node)
    rewind(mark)
    return nothing
end

# A list of more items would make too long a program.
const LONGEST_LIST = 256

"The array of the items, which is a list if a program can't hold them."
function collected(items::Items)
    count = item_count(items)
    is_in_closure = current().scope.closure_depth > 0
    is_unrolled = count isa Int && count > 0 && (items.are_separate || is_short(count) && is_in_closure)
    if !is_unrolled
        result = attempt(() -> collected_by_program(items))
        result isa ArrayValue && return result
        count isa Int || pin!(count) && throw(Retry())
        count isa Int && count <= LONGEST_LIST || (result isa Refusal ? throw(result) :
            refuse("a program has no arrays of arrays, strings or mutable objects, beyond a few whose number is " *
                   "known. Use `stack(f, ...)` to join arrays"))
        count == 0 && result isa Type &&
            return list_of(Array{result,length(items.extents)}, Any[], as_tuple(items.extents))
        count == 0 && throw(result)
    end
    return array_or_list(Any[unified(item_at(items, k)) for k in 1:count], items.extents)
end

function array_or_list(values::Vector{Any}, extents::Vector{Any})
    T = mapreduce(type_of, Base.promote_typejoin, values)
    is_element_type(T) && return array_of(T, values, copy(extents))
    items = Any[x isa Tagged ? untagged(x.type, x.node) : x for x in values]
    return list_of(Array{T,length(extents)}, items, as_tuple(extents))
end

"An `ArrayValue`, or else the type of the items."
function collected_by_program(items::Items)
    mark = Mark()
    node, T = generation(items.at, items.extents)
    node !== nothing && is_element_type(T) && return ArrayValue(T, copy(items.extents), node)
    rewind(mark)
    is_element_type(T) || return T
    count = item_count(items)
    result = TracedArray(ArrayValue(T, Any[count], operation("fill", lower(count), blank(T))))
    carry(Any[], count) do _, k
        item = unified(item_at(items, k))
        type_of(item) === T || refuse("the items change their type from a $T to a $(type_of(item)). Give a " *
                                      "variable that the function changes its final type from the start")
        assign!(result, Any[k], item)
        Any[]
    end
    return reshaped(contents(result), items.extents)
end

"`f` of a vector of an element of each array, or `nothing` if it gives no element or needs to know its place."
function elementwise(f, arrays::Vector{Any}, name::String="map")
    N = maximum(rank, arrays)
    common = Int[d for d in 1:N if all(array -> is_single(array, d), arrays)]
    if 0 < length(common) < N
        reduced = Any[without_single_axes(array, filter(<=(rank(array)), common)) for array in arrays]
        if all(x -> x isa ArrayValue, reduced)
            result = elementwise(f, reduced, name)
            return result === nothing ? nothing : with_single_axes(result, common)
        end
    end
    mark, nodes = Mark(), pushfirst!(Node[array.node for array in arrays], NONE)
    node, T = closure(f, name, nodes, Any[array.eltype for array in arrays])
    if node === nothing || !is_element_type(T)
        rewind(mark)
        return nothing
    end
    extents = Any[shared_extent(arrays, d, name == "map") for d in 1:N]
    return ArrayValue(T, extents, operation(name, setindex!(copy(nodes), node, 1)))
end

function shared_extent(arrays::Vector{Any}, d::Int, must_agree::Bool)
    extents = Any[extent(array, d) for array in arrays if d <= rank(array)]
    must_agree && return extents[something(findfirst(n -> n isa Int, extents), 1)]
    return all(n -> n === extents[1], extents) ? extents[1] : nothing
end

"`f` of each element, or `nothing` as for `elementwise`."
mapped(f, array::ArrayValue) = f === identity ? array : elementwise(elements -> call(f, elements), Any[array])

"The array of `f` of the items of all `collections`, or `nothing` unless they can be found in any order."
function mapped_at_once(f, collections::Vector{Any})
    if length(collections) == 1 && type_of(collections[1]) <: Base.Generator
        inner = get_field(collections[1], :f)
        return mapped_at_once(f === identity ? inner : apply(∘, f, inner), Any[get_field(collections[1], :iter)])
    end
    if all(x -> has_contents(x) && (x isa TracedArray || type_of(x) <: Flipped), collections)
        arrays = Any[contents(x) for x in collections]
        length(arrays) == 1 && f === identity && return arrays[1]
        if all(array -> rank(array) == rank(arrays[1]), arrays)
            # Base stops at the end of the shortest vector.
            name = length(arrays) > 1 && rank(arrays[1]) == 1 ? "zip_with" : "map"
            result = elementwise(elements -> call(f, elements), arrays, name)
            result === nothing || return result
        end
    end
    items = applied_items(f, collections)
    return items === nothing || items.are_separate ? nothing : generated(items.at, items.extents)
end

function applied_items(f, collections::Vector{Any})
    length(collections) == 1 && return mapped_items(f, items_in(collections[1]))
    items = zipped_items(collections)
    items === nothing && return nothing
    return Items(items.extents, index -> call(f, items_of(items.at(index))), items.are_separate)
end

function map_collections(f, collections::Vector{Any})
    items = applied_items(f, collections)
    items === nothing && return Declined()
    source = collections[1]
    is_stored = type_of(source) <: Base.Generator ? get_field(source, :iter) isa TracedArray : source isa TracedArray
    result = is_stored ? attempt(() -> mapped_at_once(f, collections)) : nothing
    return result isa ArrayValue ? result : collected(items)
end

"For substitutes: the array of `f` of each item, or `nothing` if `f` must be called in order."
function map_at_once end

@primitive map_at_once(f, collection) = mapped_at_once(f, Any[collection])

const Lazy = Union{Base.Generator,Iterators.Zip,Iterators.Enumerate,Iterators.ProductIterator}

@primitive map(f, first::Union{AbstractArray,Lazy}, rest...) = begin
    result = f isa Type && type_of(first) <: AbstractRange ? Declined() : map_collections(f, pushfirst!(rest, first))
    similar_to(first, result)
end

@primitive collect(x::Union{AbstractArray,Lazy}) = begin
    has_contents(x) && return contents(x)
    is_list(x) ? Composite(x.type, fields_of(x)) : map_collections(identity, Any[x])
end

@substitute collect(T::Type, x::Union{AbstractArray,Lazy}) = convert(Array{T}, collect(x))
@substitute Base._collect(::Any, x::Base.Generator{<:AbstractArray}, ::Any, ::Base.HasShape) = collect(x)

# `[f(x) for x in xs if p(x)]`, in which `f` sees only the items that are kept.
@substitute collect(generator::Base.Generator{<:Iterators.Filter}) = begin
    keep = map_at_once(generator.iter.flt, generator.iter.itr)
    items = keep === nothing ? nothing : map_at_once(identity, generator.iter.itr)
    result = items === nothing ? nothing : map_at_once(generator.f, items[keep])
    result === nothing ? Declined() : result
end

"What `generate` gives for a function that gives a `T`."
function stacked(T::Type, extents::Vector{Any}, node::Node)
    T <: Array && return ArrayValue(eltype(T), append!(Any[nothing for _ in 1:ndims(T)], extents), node)
    holds_arrays(T) || return ArrayValue(T, copy(extents), node)
    return same_record(T, Any[stacked(fieldtype(T, k), extents, field(node, k)) for k in 1:fieldcount(T)])
end

"A tuple or a named tuple with the names of `T`."
function same_record(T::Type, fields::Vector{Any})
    fields = Any[as_objects(x) for x in fields]
    T <: Tuple && return as_tuple(fields)
    return construct(NamedTuple{fieldnames(T),tuple_type(Any[type_of(x) for x in fields])}, fields)
end

@primitive stack(f, collection; dims=(:)) = begin
    items = mapped_items(f, items_in(collection))
    items === nothing && return Declined()
    as_array(item) = item isa Tuple ? TracedArray(array_or_list(items_of(item), Any[length(item)])) : item
    node, T = items.are_separate ? (nothing, Nothing) : generation(index -> as_array(items.at(index)), items.extents)
    if node === nothing
        parts = Any[contents_or_self(as_array(item_at(items, k)))
            for k in 1:constant(item_count(items), "the number of slices")]
        isempty(parts) && raise(ArgumentError("`stack` on an empty collection is not allowed"))
        joined = concatenated(mapreduce(eltype_of, promote_type, parts), parts, rank_of(parts[1]) + 1)
        result = reshaped(joined, append!(extents_of(joined)[1:end-1], items.extents))
    else
        result = stacked(T, items.extents, node)
    end
    dims isa Colon && return result
    inner = rank(result) - length(items.extents)
    result = reshaped(result, push!(extents_of(result)[1:inner], item_count(items)))
    axis(inner + 1, dimension(dims))
    permuted(result, insert!(collect(1:inner), dimension(dims), inner + 1))
end

@substitute stack(collection; dims=(:)) = stack(identity, collection; dims)
@substitute stack(f, a, b, rest...; dims=(:)) = stack(items -> f(items...), zip(a, b, rest...); dims)

@substitute mapslices(f, array::Stored; dims=nothing) = begin
    N = ndims(array)
    d = known(dims)
    length(d) == 1 || return Declined()
    others = known(Tuple(filter(!=(only(d)), 1:N)))
    results = stack(eachslice(array; dims=others)) do slice
        result = f(copy(slice))
        result isa AbstractArray ? result : [result]
    end
    permutedims(results, invperm((only(d), others...)))
end

"For substitutes: `x`, as a constant of the trace."
function known end

@primitive known(x) = adopt(constant(x, "`dims`"))
