# The operations of the language that Base has no name for. Indices and offsets start at 1, and `dims` is by default
# the first dimension, which is the language's innermost axis.

"The form of `N` dimensions of values of the form `T`."
function stacked_form(T::Type, N::Int)
    T <: Array && return Array{eltype(T),ndims(T) + N}
    holds_arrays(T) || return Array{T,N}
    fields = Tuple{Any[stacked_form(F, N) for F in fieldtypes(T)]...}
    return T <: Tuple ? fields : NamedTuple{fieldnames(T),fields}
end

"`f` as a function of the library's indices."
of_library_index(f) = (index...) -> f(Any[index[k] + 1 for k in length(index):-1:1]...)

"The library's index for an integer, a tuple of them or a `CartesianIndex`."
library_index(index::Whole) = whole(index) - 1
library_index(index) = (Any[library_index(k) for k in reverse(Tuple(index))]...,)
library_indices(indices) = indices isa AbstractArray ? map(library_index, traced(indices)) : library_index(indices)

"""
    generate(f, dims...)

The array of `f(i, j, ...)`. If `f` gives arrays, their dimensions come first. If it gives a tuple that holds arrays,
the result is a tuple of arrays.
"""
generate(f, dims::Whole...) = generate(f, dims)
function generate(f, dims::Tuple{Vararg{Whole}})
    isempty(dims) && return f()
    value, T = call_with(of_library_index(f), "generate", [shape_of(dims), NONE], fill(Int, length(dims)))
    holds_arrays(T) && return lift(stacked_form(T, length(dims)), value)
    return wrap(T, length(dims), value, singles_among(dims))
end

"`1:n` as a traced vector."
iota(n::Whole) = generate(identity, n)

"`array`, stored in memory. Nothing fuses across it."
compute(array::AbstractArray) = (array = traced(array); wrap(array, located_call("compute", lower(array))))

"Like `map`, over the smallest of the extents."
zip_with(f, arrays::AbstractArray...) = elementwise(f, "zip_with", Any[traced(array) for array in arrays])

"The tuple of the arrays of the fields."
function unzip(array::AbstractTraced{<:Record})
    T, N, value = eltype(array), ndims(array), lower(array)
    fields = (Any[wrap(F, N, field(value, k - 1), singles(array)) for (k, F) in enumerate(fieldtypes(T))]...,)
    return T <: Tuple ? fields : NamedTuple{fieldnames(T)}(fields)
end

"`count` copies of `x` along a new dimension, by default the last."
function replicate(count::Whole, x; dims::Integer=x isa AbstractArray ? ndims(x) + 1 : 1)
    x = traced(x)
    T, N = x isa AbstractArray ? (eltype(x), ndims(x) + 1) : (form(x), 1)
    value = located_call("replicate", lower(whole(count)), lower(x), axis(N, dims))
    copies = wrap(T, N, value, mask(d for d in 1:N if (d == dims ? count === 1 : is_single(x, d - (d > dims)))))
    count === 1 && (copies.origin = (own(x), dims))
    return copies
end

for (f, what) in (:take => "The first", :drop => "All but the first")
    @eval begin
        @doc $("$what `count` along `dims`, or as many as there are.")
        function $f(count::Whole, array::AbstractArray; dims::Integer=1)
            array = traced(array)
            value = located_call($(string(f)), lower(whole(count)), lower(array), axis(ndims(array), dims))
            return resized(array, dims, value)
        end
    end
end

"An array that is like another, but for its length along `d`."
function resized(like::AbstractTraced, d::Integer, value::Value)
    return wrap(eltype(like), ndims(like), value, singles(like) & ~mask(d))
end

"The array of `array[p(i, j, ...)...]` with the size `dims`."
backpermute(p, dims, array::AbstractArray) = (array = traced(array); generate((i...) -> array[p(i...)...], dims))

"`array[k...]` for each `k` of `indices`. A short index counts from the last dimension, and takes a whole subarray."
function gather(indices::AbstractArray, array::AbstractArray)
    indices, array = traced(indices), traced(array)
    given = eltype(indices) <: Integer ? 1 : length(field_types(eltype(indices)))
    value = located_call("gather", lower(library_indices(indices)), lower(array))
    return wrap(eltype(array), ndims(array) - given + ndims(indices), value)
end

# Folds and scans. Unlike Base's, these keep the type of the elements, and a fold drops its dimension.

"The elements along `dims` combined by the associative `op`, after `seed`."
fold(op, seed, array::AbstractArray; dims::Integer=1) = fold_along(op, seed, traced(array), dims)

"Like `fold`, with no seed. The dimension must not be empty."
fold1(op, array::AbstractArray; dims::Integer=1) = fold(op, NoSeed(), array; dims)

"Like `fold`, over all dimensions."
fold_all(op, seed, array::AbstractArray) = fold(op, seed, vec(array))

function scan(name::String, op, seed, array::AbstractTraced, d::Integer)
    value = combine(name, op, seed, array, axis(ndims(array), d))
    endswith(name, "_total") || return resized(array, d, value)
    return wrap(array, field(value, 0)), wrap(eltype(array), ndims(array) - 1, field(value, 1))
end

function segmented(name::String, op, seed, array::AbstractTraced, offsets::AbstractArray)
    return resized(array, 1, combine(name, op, seed, array, lower(library_indices(offsets))))
end

"Where segments of these lengths start, and where the next would: `[1; 1 .+ cumsum(lengths)]`."
offsets(lengths::AbstractArray) = resized(traced(lengths) .% Int, 1, located_call("offsets", lower(lengths))) .+ 1

"A result for each segment `offsets[j]:offsets[j + 1] - 1` of the first dimension."
fold_seg(op, seed, array::AbstractArray, offsets) = segmented("fold_seg", op, seed, traced(array), offsets)

"Like `fold_seg`, with no seed. No segment may be empty."
fold1_seg(op, array::AbstractArray, offsets) = segmented("fold1_seg", op, NoSeed(), traced(array), offsets)

for (side, from) in ("l" => "from the start", "r" => "from the end")
    for (name, what) in ("scan$side" => "with the seed and the total", "prescan$side" => "without the total",
        "postscan$side" => "without the seed", "scan$(side)1" => "where there is no seed")
        f, each = Symbol(name), Symbol(name, :_seg)
        parameters, seed = endswith(name, "1") ? ((:op,), NoSeed()) : ((:op, :seed), :seed)
        @eval begin
            @doc $("The running results of the associative `op` $from, $what.")
            $f($(parameters...), array::AbstractArray; dims::Integer=1) = scan($name, op, $seed, traced(array), dims)
        end
        @eval begin
            @doc $("`$name` of each segment of the first dimension, one after the other.")
            $each($(parameters...), array::AbstractArray, offsets) =
                segmented($(string(each)), op, $seed, traced(array), offsets)
        end
    end
    name = "prescan$(side)_total"
    @eval begin
        @doc $("`prescan$side`, and the total that it leaves out.")
        $(Symbol(name))(op, seed, array::AbstractArray; dims::Integer=1) = scan($name, op, seed, traced(array), dims)
    end
end

# Moving elements

function writes(defaults::AbstractTraced, indices, values, keep)
    arguments = Value[lower(defaults), lower(library_indices(indices)), lower(with_eltype(eltype(defaults), values))]
    return keep === true ? arguments : push!(arguments, lower(keep))
end

"""
    permute(op, defaults, indices, values, keep=true)

`defaults`, with each of the `values` that is kept combined into the element at its index. `op(value, old)` must be
associative and commutative. A short index counts from the last dimension, and names a whole subarray.
"""
function permute(op, defaults::AbstractArray, indices, values, keep=true)
    defaults = traced(defaults)
    T, arguments = eltype(defaults), Value[NONE; writes(defaults, indices, values, keep)]
    return wrap(defaults, first(call_with(operator(op, T), "permute", arguments, (T, T))))
end

"Like `permute`, but overwriting. Of values that collide, one wins."
function scatter(defaults::AbstractArray, indices, values, keep=true)
    defaults = traced(defaults)
    return wrap(defaults, located_call("scatter", writes(defaults, indices, values, keep)...))
end

"The vector of the elements for which `keep` is true."
function compact(keep::AbstractArray, array::AbstractArray)
    array = traced(array)
    return wrap(eltype(array), 1, located_call("compact", lower(keep), lower(array)))
end

"For each `x` of `vector`, `get(x, k)` for each `k` in `1:count(x)`."
function expand(count, get, vector::AbstractVector)
    vector = traced(vector)
    counter, _ = closure(count, "expand", [NONE, NONE, lower(vector)], (eltype(vector),))
    value, T = call_with((x, k) -> get(x, k + 1), "expand", [counter, NONE, lower(vector)], (eltype(vector), Int))
    return wrap(T, 1, value)
end

"Both arrays, with each column in the ascending order of the keys. It is stable."
function sort_by_key(keys::AbstractArray, values::AbstractArray)
    keys, values = traced(keys), traced(values)
    both = located_call("sort_by_key", lower(keys), lower(values))
    return wrap(keys, field(both, 0)), wrap(values, field(both, 1))
end

# Stencils

"What lies outside an array: its nearest element, its other side, or its reflection without the edge."
@enum Boundary Clamp Wrap Mirror

"An array that can be read at any index. `origin` is the index of the library's index 0."
struct Extended{T,origin}
    value::Value
end

lift(E::Type{<:Extended}, value::Value) = E(value)

function Base.getindex(array::Extended{T,origin}, indices...) where {T,origin}
    return lift(T, index(array.value, Value[lower(whole(k) - origin) for k in reverse(flat_indices(indices))]))
end

"The builder's value for `boundary`, which is at the first `NONE` of the operation's `arguments`."
function boundary_value(boundary, array::AbstractTraced, name::String, arguments::Vector{Value})
    boundary isa Boundary && return builtin(string(boundary))
    boundary isa Function || return lower(conform(eltype(array), boundary))
    outside = of_library_index((index...) -> conform(eltype(array), boundary(index...)))
    return first(closure(outside, name, arguments, fill(Int, ndims(array))))
end

"""
    extend(array, boundary)

Something that can be indexed anywhere. `boundary` is `Clamp`, `Wrap`, `Mirror`, an element or a function of the index.
"""
function extend(array::AbstractArray, boundary)
    array = traced(array)
    outside = boundary_value(boundary, array, "extend", [lower(array), NONE])
    return Extended{eltype(array),1}(located_call("extend", lower(array), outside))
end

"""
    stencil(f, boundary, array)

`f(x)` at each index, where `x` is the extended array centred there: `x[0, 0]` is the element and `x[-1, 0]` is above.
"""
function stencil(f, boundary, array::AbstractArray)
    array = traced(array)
    inner, T = closure(f, "stencil", [NONE, builtin("Clamp"), lower(array)], (Extended{eltype(array),0},))
    outside = boundary_value(boundary, array, "stencil", [inner, NONE, lower(array)])
    return lift(stacked_form(T, ndims(array)), located_call("stencil", inner, outside, lower(array)))
end

# Fourier transforms

for (f, what) in (:fft => "The discrete Fourier transform", :ifft => "The inverse of `fft`")
    @eval begin
        @doc $("$what along `dims`, by default all.")
        function $f(array::AbstractArray; dims=1:ndims(array))
            array = with_eltype(complex(float(eltype(array))), array)
            along(value, d) = located_call($(string(f)), value, axis(ndims(array), d))
            return wrap(array, foldl(along, dims; init=lower(array)))
        end
    end
end

# Random numbers

"The four `UInt32` of Philox4x32-10, for a `counter` of four and a `key` of two."
function philox(counter::NTuple{4,Whole}, key::NTuple{2,Whole})
    words(part) = lower(map(k -> cast(UInt32, k), part))
    return lift(NTuple{4,UInt32}, call("philox", words(counter), words(key)))
end

for (f, what) in (:random_bits => "A `UInt64`", :random_uniform => "A `Float64` in [0, 1)",
    :random_normal => "A standard normal `Float64`")
    @eval begin
        @doc $("$what that depends on `seed` and `counter` alone.")
        $f(seed::Whole, counter::Whole) = apply($(string(f)), UInt64, seed, counter)
    end
end
