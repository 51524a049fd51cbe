# Traces a whole function, and builds the program that its calls run.

"What tells the programs of one function apart, besides its sources."
Base.@kwdef struct Mode
    root_count::Int
    is_general::Bool = false
    # Whether the last root holds the outputs of `run!`.
    has_outputs::Bool = false
    is_on_target::Bool = false
    # Whether the program is exported.
    is_standalone::Bool = false
end

"A traced function's program, with all that a call needs to use it."
Base.@kwdef mutable struct Instance
    const program::Program
    const mode::Mode
    const sources::Vector{Source}
    # The sources from here on are the outputs of `run!`.
    const first_output::Int
    # The index of a source, a constant array, or `RandomSeed()`.
    const inputs::Vector{Any}
    const outputs::Vector{Output}
    const plans::Plans
    # The sources that the function changes, which no other source may alias.
    const distinct::Vector{Int}
    const failures::Vector{Any}
    # Those that its positions refer to.
    const files::Vector{String}
    const is_optimistic::Bool
    const joins_input_vectors::Bool
    # The definitions that it depends on, and the latest world in which they were found unchanged.
    const methods::IdDict{Any,Any}
    const constants::IdDict{GlobalRef,Any}
    world::UInt
end

function instantiate(name::String, roots::Vector{Any}, mode::Mode, target::Target, options::String)
    trace, planner, plans = trace_function(roots, mode; checks_domains=checks_domains(options))
    handle, inputs, files = build_program(name, trace.region, tuple_of(planner.nodes), target, options)
    origins = Any[]
    for input in inputs
        is_copied = is_stored_array(input.origin) && input.element <: Element
        push!(origins, is_copied ? TargetArray(input.origin; target) : input.origin)
    end
    methods = IdDict{Any,Any}()
    for (signature, match) in trace.methods
        methods[signature] = match === nothing ? nothing : match.method
    end
    return Instance(; program=Program(handle, trace.has_loops), mode, sources=trace.sources.list,
        planner.first_output, inputs=origins, planner.outputs, plans, trace.sources.distinct, trace.failures, files,
        trace.is_optimistic, trace.joins_input_vectors, methods, trace.sources.constants, trace.world)
end

checks_domains(options::String) = !occursin(r"checks=off|math=fast", options)

"Traces until the function needs nothing more."
function trace_function(roots::Vector{Any}, mode::Mode; checks_domains::Bool)
    needs = Needs(; mode.is_general, checks_domains)
    @lock TRACING while true
        trace = Trace(needs, roots)
        planner = Planner(; may_share=!mode.is_standalone)
        outer = CURRENT[]
        CURRENT[] = trace
        try
            return trace, planner, trace_call(trace, planner, mode)
        catch error
            error isa Thrown && throw(failure_of(error))
            # What is refused in one arm of a branch may never be reached, as with `verbose && println(x)`.
            error isa Refusal && !any(pin!, Iterators.reverse(error.conditions)) && throw(ArgumentError(error.message))
            error isa Union{Retry,Refusal} || rethrow()
        finally
            CURRENT[] = outer
        end
    end
end

function trace_call(trace::Trace, planner::Planner, mode::Mode)
    trace.needs.draws_random_numbers && (trace.scope.random_stream = seeded_stream())
    # The roots are the function, its arguments and perhaps the outputs.
    root_count = length(trace.sources.roots)
    given = Any[read_source(0, k) for k in 1:root_count-mode.has_outputs]
    result = call(given[1], given[2:end])
    trace.scope.place = NOWHERE
    if mode.has_outputs
        # An output is no argument, even if it is the same array.
        empty!(trace.sources.objects)
        planner.first_output = length(trace.sources.list) + 1
        write_outputs(read_source(0, root_count), result)
        result = nothing
    end
    return plan_call(result, planner, mode.is_on_target)
end

function write_outputs(output, result)
    T = type_of(output)
    if result isa Choice && !(T <: Ref)
        result = unified(result)
    end
    if T <: Union{Tuple,NamedTuple}
        outputs = fields_of(output)
        is_aggregate(result) && length(fields_of(result)) == length(outputs) ||
            raise(ArgumentError("there are $(length(outputs)) outputs, but the result is a $(type_of(result))"))
        foreach(write_outputs, outputs, fields_of(result))
    elseif T <: Ref
        apply(setindex!, output, result)
    elseif T <: AbstractArray && type_of(result) <: AbstractArray{<:Any,ndims(T)}
        set_contents!(output, with_eltype(eltype(T), contents(result)))
    else
        raise(ArgumentError("a $(type_of(result)) can't be written to a $T: pass a Ref for a scalar result, and an " *
                            "array with as many dimensions for an array"))
    end
end

"Whether the methods and constants that the trace has used are still the ones that Julia would use."
function is_up_to_date(instance::Instance)
    world = current_world()
    instance.world == world && return true
    for (signature, method) in instance.methods
        match = find_method(signature, world)
        (match === nothing ? nothing : match.method) === method || return false
    end
    for (name, value) in instance.constants
        getglobal(name.mod, name.name) === value || return false
    end
    instance.world = world
    return true
end
