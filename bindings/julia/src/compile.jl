# Julia functions as programs: one for each combination of argument types.

parameter(constant) = constant
parameter(::T) where {T<:Element} = Parameter{T,0}(0)
parameter(index::CartesianIndex) = Parameter{typeof(index),0}(0)
parameter(::Base.RefValue{T}) where {T} = Parameter{T,0}(0)
parameter(record::Record) = map(parameter, record)
function parameter(array::Union{AbstractArray,TargetArray})
    # A row or a column is meant for broadcasting. A vector has one element by chance, which is worth no new program.
    singles = ndims(array) > 1 ? foldr((n, rest) -> rest << 1 | (n == 1), size(array); init=0x00) : 0x00
    return Parameter{eltype(array),ndims(array)}(singles)
end

struct Compiled <: Function
    f::Any
    target::Target
    options::String
    instances::IdDict{Any,Instance}
    lock::ReentrantLock
end

"""
    compile(f; target, math, checks, fusion)

A function that does what `f` does, in fused and parallel code. `f` is traced at the first call with each combination
of argument types, and the program is then good for all sizes.

`target` is a `Target` or its spec. `math` is `:strict`, `:default` or `:fast`. `checks=false` leaves indices
unchecked, and `fusion=false` stores every intermediate array.
"""
function compile(@nospecialize(f); target=nothing, options...)
    return Compiled(f, Target(target), option_text(options), IdDict(), ReentrantLock())
end

Base.show(io::IO, ::MIME"text/plain", compiled::Compiled) = show(io, compiled)
Base.show(io::IO, compiled::Compiled) = print(io, "Accel.compile(", compiled.f, ")")

function (compiled::Compiled)(arguments...)
    is_tracing() && return compiled.f(arguments...)
    return with_instance(compiled, arguments, nothing) do instance
        with_omitted(execute(instance.program, arguments), instance.omitted)
    end
end

function run!(compiled::Compiled, outputs, arguments...)
    with_instance(compiled, arguments, outputs) do instance
        execute!(instance.program, without_omitted(outputs, instance.omitted), arguments)
    end
    return outputs
end

with_omitted(result, ::Nothing) = result
with_omitted(result::Record, omitted::Tuple) = by_field(with_omitted, result, omitted)
function with_omitted(result::Array, dims::Vector{Int})
    return reshape(result, foldl((size, d) -> (size[1:d-1]..., 1, size[d:end]...), dims; init=size(result)))
end

# An output of the wrong size is left for the library to refuse.
without_omitted(output, omitted) = output
function without_omitted(output::Record, omitted::Tuple)
    return length(output) == length(omitted) ? by_field(without_omitted, output, omitted) : output
end
function without_omitted(output::AbstractArray, dims::Vector{Int})
    ndims(output) >= last(dims) && all(d -> size(output, d) == 1, dims) || return output
    return view(output, ntuple(d -> d in dims ? 1 : (:), ndims(output))...)
end

by_field(f, record::Tuple, others::Tuple) = map(f, record, others)
by_field(f, record::NamedTuple, others::Tuple) = NamedTuple{keys(record)}(map(f, values(record), others))

overlap(a, b) = a === b
overlap(a::AbstractArray, b::AbstractArray) = Base.mightalias(a, b)
overlap(a, b::Record) = any(field -> overlap(a, field), b)
overlap(a::Record, b::Record) = any(field -> overlap(field, b), a)

"""
Base stretches any axis that turns out to have length 1, and allows an empty range anywhere. To allow for that would
slow every program, so the first is optimistic. If it fails in a way that these could explain, a general one is run.
"""
function with_instance(action, compiled::Compiled, arguments::Tuple, outputs)
    parameters, on_target = parameter(arguments), is_on_target((arguments, outputs))
    optimistic = instance(compiled, parameters, on_target, false)
    try
        return action(optimistic)
    catch error
        error isa AccelError || rethrow()
        # A failed run may have written to its outputs, so it can't be repeated if they are also its arguments.
        if optimistic.is_optimistic && error.status in (:shape, :bounds) && !overlap(outputs, arguments)
            try
                return action(instance(compiled, parameters, on_target, true))
            catch second
                second isa AccelError || rethrow()
            end
        end
        rethrow(in_julia_terms(error, optimistic.files))
    end
end

function instance(compiled::Compiled, parameters::Tuple, on_target::Bool, is_general::Bool)
    key = (parameters, on_target, is_general)
    @lock compiled.lock begin
        found = get(compiled.instances, key, nothing)
        isnothing(found) || return found
        (; f, target, options) = compiled
        compiled.instances[key] = invokelatest(instantiate, f, target, options, key)::Instance
    end
end
