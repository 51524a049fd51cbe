# Traces a whole function: what it is given, what it returns, and what it changes.

# A *plan* says how a call makes a value from the outputs of a run.

struct Fixed
    value::Any
    # Otherwise each call gets a copy, as of a `Set` that the function makes.
    is_shared::Bool
end

"The very object that the call was given."
struct Given
    source::Int
end

"A number or an array that the program gives."
mutable struct Output
    const index::Int
    const type::DataType
    const element::Type
    const rank::Int
    # The dimensions of length 1 that the program leaves out, so as to need no copy to add them.
    const omitted::Vector{Int}
    # Each an `Int`, or a source and a dimension of it. This is `nothing` if only the run knows them.
    const extents::Union{Nothing,Vector{Any}}
    const stays_on_target::Bool
end

"What `view` or `reshape` gives for the `parts`, so that a result shares what it shares in Base."
mutable struct Viewed
    const f::Function
    const parts::Vector{Any}
end

mutable struct Assembled
    const type::DataType
    const parts::Vector{Any}
end

"The first of the `options` whose condition holds."
struct Chosen
    conditions::Vector{Any}
    options::Vector{Any}
end

"A field that the function has changed, in an object that the call was given."
struct Assignment
    source::Int
    field::Int
    plan::Any
end

"The new elements of an array that the call was given."
struct Overwrite
    source::Int
    output::Output
    keeps_size::Bool
end

"What tells the programs of one function apart, besides its sources."
struct Mode
    root_count::Int
    is_general::Bool
    # Whether the last root holds the outputs of `run!`.
    has_outputs::Bool
    is_on_target::Bool
    # Whether the program is exported, so that no result can be a view or the very object that was given.
    is_standalone::Bool
end

Mode(root_count::Int, is_general::Bool, has_outputs::Bool, is_on_target::Bool) =
    Mode(root_count, is_general, has_outputs, is_on_target, false)

"A traced function's program, with all that a call needs to use it."
mutable struct Instance
    const program::Program
    const mode::Mode
    const sources::Vector{Source}
    # The sources from here on are the outputs of `run!`.
    const first_output::Int
    # The index of a source, a constant array, or `RandomSeed()`.
    const inputs::Vector{Any}
    const outputs::Vector{Output}
    const result::Any
    const assignments::Vector{Assignment}
    const overwrites::Vector{Overwrite}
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

mutable struct Planner
    const mode::Mode
    const nodes::Vector{Node}
    const outputs::Vector{Output}
    const plans::IdDict{Any,Any}
    # The objects whose plans have been begun.
    const open::IdSet{Any}
    first_output::Int
end

function instantiate(name::String, roots::Vector{Any}, mode::Mode, target::Target, options::String)
    trace, planner, plans = trace_function(roots, mode, checks_domains(options))
    handle, inputs, files = build_program(name, trace.region, tuple_of(planner.nodes), target, options)
    origins = Any[is_stored_array(input.origin) && input.element <: Element ? TargetArray(input.origin; target) :
                  input.origin for input in inputs]
    sources, methods = trace.sources, IdDict()
    for (signature, match) in trace.methods
        methods[signature] = match === nothing ? nothing : match.method
    end
    return Instance(Program(handle, trace.has_loops), mode, sources.list, planner.first_output, origins,
        planner.outputs,
        plans..., sources.distinct, trace.failures, files, trace.is_optimistic, trace.joins_input_vectors, methods,
        sources.constants, trace.world)
end

checks_domains(options::String) = !occursin(r"checks=off|math=fast", options)

"Traces until the function needs nothing more."
function trace_function(roots::Vector{Any}, mode::Mode, checks_domains::Bool)
    needs = Needs(mode.is_general, checks_domains, Set{Any}(), false, false)
    @lock TRACING while true
        trace, planner = Trace(needs, roots), Planner(mode, Node[], Output[], IdDict(), IdSet{Any}(), typemax(Int))
        outer, CURRENT[] = CURRENT[], trace
        try
            return trace, planner, trace_call(trace, planner)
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

function trace_call(trace::Trace, planner::Planner)
    has_outputs, count = planner.mode.has_outputs, length(trace.sources.roots)
    trace.needs.draws_random_numbers && (trace.random_stream = seeded_stream())
    given = Any[read_source(0, k) for k in 1:count-has_outputs]
    result = call(given[1], given[2:end])
    trace.place = NOWHERE
    if has_outputs
        # An output is no argument, even if it is the same array.
        empty!(trace.sources.objects)
        planner.first_output = length(trace.sources.list) + 1
        write_outputs(read_source(0, count), result)
        result = nothing
    end
    plan = plan_of(result, planner, planner.mode.is_on_target)

    assignments, overwrites, originals = Assignment[], Overwrite[], Change[]
    for change in trace.journal
        object, k = change.object, change.field
        object.source > 0 && find_change(originals, object, k) == 0 || continue
        push!(originals, change)
        object.fields[k] === change.value && continue
        object.source >= planner.first_output || push!(trace.sources.distinct, object.source)
        if object isa TracedArray
            value = contents(object)
            keeps_size = object.source >= planner.first_output ||
                are_identical(extents_of(value), extents_of(change.value))
            omits = !(trace.sources.values[object.source] isa TargetArray)
            push!(overwrites,
                Overwrite(object.source, array_output(value, object.type, planner, omits, false), keeps_size))
        elseif is_list(object) || is_table(object)
            whole = Assembled(object.type, Any[plan_of(part, planner) for part in object.fields])
            push!(assignments, Assignment(object.source, 0, whole))
        else
            push!(assignments, Assignment(object.source, k, plan_of(object.fields[k], planner)))
        end
    end
    return plan, assignments, overwrites
end

function write_outputs(output, result)
    T, result = type_of(output), result isa Choice && !(type_of(output) <: Ref) ? unified(result) : result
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

"`stays` says whether an array is left on the target, as one that is only inside tuples may be."
function plan_of(x, planner::Planner, stays::Bool=false)
    is_unknown_text(x) && refuse("a program has no strings. Return the numbers, and make the text from those")
    T = type_of(x)
    x isa Tuple && return Assembled(Tuple, Any[plan_of(item, planner, stays) for item in items_of(x)])
    is_constant(x) && return Fixed(x, !(x isa Union{Set,BitSet,Dict}))
    x isa Scalar && return add_output(planner, x.node, T, T, 0, Int[], Any[], false)
    if x isa Choice
        return Chosen(Any[plan_of(c, planner) for c in x.conditions], Any[plan_of(v, planner, stays) for v in x.values])
    elseif T <: NamedTuple
        return Viewed((parts...) -> NamedTuple{fieldnames(T)}(parts),
            Any[plan_of(part, planner, stays) for part in fields_of(x)])
    end
    stays &= has_contents(x) && !isbitstype(T) && eltype(T) <: Element
    if x.source > 0 && !planner.mode.is_standalone
        stays == (current().sources.values[x.source] isa TargetArray) && return Given(x.source)
    end
    haskey(planner.plans, x) && return planner.plans[x]
    if stays || x isa TracedArray && (x.view === nothing || root_is_on_target(x) || planner.mode.is_standalone)
        return planner.plans[x] = array_output(contents(x), T, planner, !stays, stays)
    elseif x isa TracedArray
        parts = x.view.kind == :indexed ? Any[as_given(index) for index in x.view.detail] : x.view.extents
        plans = Any[plan_of(part, planner) for part in Any[x.view.parent, parts...]]
        return planner.plans[x] = Viewed(x.view.kind == :indexed ? view : reshape, plans)
    end
    x in planner.open && refuse("a $T that holds itself can't be returned. Return its fields")
    push!(planner.open, x)
    return planner.plans[x] = Assembled(T, Any[plan_of(part, planner) for part in fields_of(x)])
end

function root_is_on_target(view::TracedArray)
    root = root_of(view)
    return root isa TracedArray && root.source > 0 && current().sources.values[root.source] isa TargetArray
end

"An index as Base's `view` takes it."
function as_given(index)
    index isa ArrayValue && return TracedArray(index)
    index isa Span || return index
    index.type <: Base.OneTo && return one_to(index.count)
    return index.type <: AbstractUnitRange ? apply(:, index.first, index.stop) :
        apply(:, index.first, index.step, index.stop)
end

function array_output(array::ArrayValue, T::DataType, planner::Planner, omits::Bool, stays::Bool)
    omitted, extents = omits ? single_axes(array.extents) : Int[], Any[]
    length(omitted) == rank(array) && empty!(omitted)
    for n in extents_of(array)
        given = n isa Scalar && n.node.kind == :extent ? n.node.detail : nothing
        push!(extents, n isa Int && n >= 0 ? n : given === nothing ? nothing : (given.source, given.dimension))
    end
    node = lower(without_single_axes(array, omitted))
    return add_output(planner, node, T, array.eltype, rank(array), omitted, holds(extents, nothing) ? nothing : extents,
        stays)
end

function add_output(planner::Planner, node::Node, description...)
    push!(planner.nodes, node)
    return last(push!(planner.outputs, Output(length(planner.outputs) + 1, description...)))
end

const STATUSES = (BoundsError => :bounds, DimensionMismatch => :shape, DivideError => :arithmetic,
    InexactError => :assert,
    DomainError => :assert)

"""
The exception for the caller. One of the kinds that the library also finds, or with a traced value, is an `AccelError`.
"""
function failure_of(thrown::Thrown)
    exception, place, T = ordinary(thrown.exception), thrown.place, type_of(thrown.exception)
    kind = findfirst(pair -> T <: pair.first, STATUSES)
    exception isa Union{Unknown,AccelError} || kind !== nothing || return exception
    prefix = place === NOWHERE ? "" : "$(basename(String(place.file))):$(place.line): "
    exception isa AccelError && return AccelError(exception.status, prefix * exception.message)
    words = String[part for part in fields_of(thrown.exception) if part isa String]
    T <: InexactError && (words = ["inexact conversion"])
    return AccelError(kind === nothing ? :assert : STATUSES[kind].second, prefix * join([string(T); words], ": "))
end

"The line of an error or of a plan that tells of an assertion or a `:check`."
const FAILURE_LINE = r"(?:\d+:\d+: )?assertion failed: #(\d+)|\d+:(\d{6}): .*"

function failure_in(line::AbstractString, instance::Instance)
    found = match(FAILURE_LINE, line)
    found === nothing && return nothing
    return instance.failures[found[1] === nothing ? parse(Int, found[2]) - CHECK_COLUMNS : parse(Int, found[1])]
end

"What to throw for the error of a run."
explained(error::AccelError, instance::Instance) =
    @something failure_in(error.message, instance) in_julia_terms(error, instance.files)

"A plan, with the user's files and exceptions."
function explained(plan::String, instance::Instance)
    describe(failure) = failure isa AccelError ? failure.message : sprint(showerror, failure)
    return with_files(replace(plan, FAILURE_LINE => line -> describe(failure_in(line, instance))), instance.files)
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
