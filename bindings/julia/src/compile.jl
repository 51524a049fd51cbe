# Julia functions as programs: one for each combination of argument types.

"What a program needs to know of an argument. `singles` has a bit for each axis of length 1."
struct Parameter{T,N}
    singles::UInt8
end

parameter(constant) = constant
parameter(::T) where {T<:Element} = Parameter{T,0}(0)
parameter(index::CartesianIndex) = Parameter{typeof(index),0}(0)
parameter(::Base.RefValue{T}) where {T} = Parameter{T,0}(0)
parameter(record::Record) = map(parameter, record)
function parameter(array::Union{AbstractArray,TargetArray})
    # A row or a column is meant for broadcasting. A vector has one element by chance, which is worth no new program.
    return Parameter{eltype(array),ndims(array)}(ndims(array) > 1 ? singles_among(size(array)) : 0)
end

"A traced function's program, with the files that its positions refer to."
struct Instance
    program::Program
    files::Vector{String}
    is_optimistic::Bool
    # For each result, the dimensions of length 1 that the program leaves out, so as to need no copy to add them.
    omitted::Any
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

function explain(compiled::Compiled, arguments...; form::Symbol=:plan)
    found = instance(compiled, parameter(arguments), is_on_target(arguments), false)
    text = explain(found.program; form)
    return form == :plan ? with_files(text, found.files) : text
end

function kernel_times(compiled::Compiled, arguments...)
    return with_instance(compiled, arguments, nothing) do instance
        times = kernel_times(instance.program, arguments...)
        [(; kernel..., name=with_files(kernel.name, instance.files)) for kernel in times]
    end
end

omissible(@nospecialize(result)) = nothing
function omissible(@nospecialize(result::AbstractTraced))
    dims = filter(d -> is_single(result, d), 1:ndims(result))
    return 0 < length(dims) < ndims(result) ? dims : nothing
end
function omissible(@nospecialize(result::Record))
    omitted = Any[omissible(field) for field in result]
    return all(isnothing, omitted) ? nothing : Tuple(omitted)
end

with_omitted(result, ::Nothing) = result
with_omitted(result::Record, omitted::Tuple) = by_field(with_omitted, result, omitted)
function with_omitted(result::Array, dims::Vector{Int})
    return reshape(result, foldl((size, d) -> (size[1:d-1]..., 1, size[d:end]...), dims; init=size(result)))
end

# An output of the wrong size is left for the library to refuse.
without_omitted(output, omitted) = output
without_omitted(result::AbstractTraced, dims::Vector{Int}) = without_single_axes(result, dims)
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
        isnothing(found) ? compiled.instances[key] = instantiate(compiled, key) : found
    end
end

Base.@nospecializeinfer function instantiate(compiled::Compiled, @nospecialize(key::Tuple))
    parameters, on_target::Bool, is_general::Bool = key
    name = compiled.f isa Function ? string(nameof(compiled.f)) : ""
    return tracing(Base.isidentifier(name) ? name : "main", is_general) do trace
        arguments = Any[declare(parameters[k], "argument$k") for k in 1:length(parameters)]
        result, out = Base.invokelatest(compiled.f, arguments...), Ref(C_NULL)
        omitted = on_target ? nothing : omissible(result)
        result = without_omitted(result, omitted)
        value = lower(result)
        @checked @blocking acc_builder_compile(
            trace.builder::Handle, value::Value, compiled.target::Handle, compiled.options::Cstring, out::Ptr{Handle})
        captured = TargetArray[TargetArray(array; compiled.target) for array in trace.captured]
        Instance(Program(out[], form(result), trace.has_loops, captured), trace.files, trace.is_optimistic, omitted)
    end
end

"What stands for an argument in the trace."
function declare(@nospecialize(parameter), name::String)
    if parameter isa Record
        return assemble(parameter isa Tuple ? Tuple : NamedTuple{keys(parameter)},
            Tuple(Any[declare(parameter[k], "$name.$(keys(parameter)[k])") for k in 1:length(parameter)]))
    end
    parameter isa Parameter || return parameter
    T, N = typeof(parameter).parameters
    value = input(name, T, Int64[has_axis(parameter.singles, d) ? 1 : -1 for d in N:-1:1])
    return N == 0 ? lift(T, value) : read_only(TracedArray{T,N}(value, parameter.singles))
end
