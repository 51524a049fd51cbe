# A function's arguments and result.

"What a program needs to know of an argument. `singles` has a bit for each axis of length 1."
struct Parameter{T,N}
    singles::UInt8
end

"A traced function's program, with the files that its positions refer to."
struct Instance
    program::Program
    files::Vector{String}
    is_optimistic::Bool
    # For each result, the dimensions of length 1 that the program leaves out, so as to need no copy to add them.
    omitted::Any
end

function instantiate(f, target::Target, options::String, key::Tuple)
    parameters, on_target, is_general = key
    name = f isa Function ? string(nameof(f)) : ""
    return tracing(Base.isidentifier(name) ? name : "main", is_general) do trace
        result = f(Any[declare(parameters[k], "argument$k") for k in 1:length(parameters)]...)
        omitted = on_target ? nothing : omissible(result)
        result = without_omitted(result, omitted)
        handle = build_program(lower(result), target, options)
        constants = TargetArray[TargetArray(array; target) for array in trace.captured]
        Instance(Program(handle, form(result), trace.has_loops, constants), trace.files, trace.is_optimistic, omitted)
    end
end

function build_program(result::Value, target::Target, options::String)
    out = Ref(C_NULL)
    @checked @blocking acc_builder_compile(
        builder()::Handle, result::Value, target::Handle, options::Cstring, out::Ptr{Handle})
    return out[]
end

"What stands for an argument in the trace."
declare(constant, ::String) = constant
declare(record::Record, name::String) = map_fields(k -> declare(record[k], "$name.$(keys(record)[k])"), record)
function declare(parameter::Parameter, name::String)
    T, N = typeof(parameter).parameters
    value = input(name, T, Int64[has_axis(parameter.singles, d) ? 1 : -1 for d in N:-1:1])
    return read_only(wrap(T, N, value, parameter.singles))
end

omissible(result) = nothing
function omissible(result::AbstractTraced)
    dims = Int[d for d in 1:ndims(result) if is_single(result, d)]
    return 0 < length(dims) < ndims(result) ? dims : nothing
end
function omissible(result::Record)
    omitted = Any[omissible(result[k]) for k in 1:length(result)]
    return all(isnothing, omitted) ? nothing : (omitted...,)
end

without_omitted(result, ::Nothing) = result
without_omitted(result::AbstractTraced, dims::Vector{Int}) = without_single_axes(result, dims)
without_omitted(result::Record, omitted::Tuple) = map_fields(k -> without_omitted(result[k], omitted[k]), result)
