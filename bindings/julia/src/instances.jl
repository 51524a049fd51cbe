# A call of a compiled function: finding a program that fits, running it, and making its results and side effects.

using .Tracing: Assembled, Assignment, Chosen, Fixed, Given, Instance, Mode, Output, Overwrite, RandomSeed, Viewed

# Each takes some memory and is checked in turn, so a function that is traced for ever new constants forgets the oldest.
const MOST_INSTANCES = 64

"An instance, and what its sources are in one call."
struct Call
    instance::Instance
    sources::Vector{Any}
end

function roots_of(@nospecialize(f), @nospecialize(arguments::Tuple))
    roots = Any[f]
    for k in 1:nfields(arguments)
        push!(roots, getfield(arguments, k))
    end
    return roots
end

@noinline Base.@nospecializeinfer function call_compiled(
    cache::Cache, @nospecialize(f), @nospecialize(arguments::Tuple), is_on_target::Bool)
    roots = roots_of(f, arguments)
    mode = Mode(; root_count=length(roots), is_on_target)
    return Base.inferencebarrier(with_call)(perform, cache, roots, mode)
end

@noinline Base.@nospecializeinfer function run_compiled(
    cache::Cache, @nospecialize(f), @nospecialize(arguments::Tuple), @nospecialize(outputs))
    roots = push!(roots_of(f, arguments), outputs)
    mode = Mode(; root_count=length(roots), has_outputs=true)
    Base.inferencebarrier(with_call)(perform, cache, roots, mode)
    return
end

"""
Base stretches any axis that turns out to have length 1, and allows an empty range anywhere. To allow for that would
slow every program, so the first is optimistic. If it fails in a way that these could explain, a general one is run.
"""
function with_call(@nospecialize(action), cache::Cache, roots::Vector{Any}, mode::Mode)
    general = Mode(; mode.root_count, is_general=true, mode.has_outputs, mode.is_on_target)
    call = find_call(cache, roots, mode)
    call.instance.joins_input_vectors && may_stretch(call) && (call = find_call(cache, roots, general))
    try
        return action(call)
    catch error
        error isa AccelError || rethrow()
        failure = Tracing.explained(error, call.instance)
        may_repeat = call.instance.is_optimistic && !any(x -> x isa TargetArray, changed_inputs(call))
        may_repeat && failure isa AccelError && failure.status in (:shape, :bounds) || rethrow(failure)
        call = find_call(cache, roots, general)
        try
            return action(call)
        catch second
            second isa AccelError || rethrow()
            other = Tracing.explained(second, call.instance)
            rethrow(other isa AccelError && other.status in (:shape, :bounds) ? failure : other)
        end
    end
end

function may_stretch(call::Call)
    has_single = has_other = false
    for x in call.sources
        x isa Union{AbstractArray,TargetArray} || continue
        if length(x)::Int != 1
            has_other = true
        elseif x isa Union{AbstractVector,TargetArray{<:Any,1}}
            has_single = true
        end
    end
    return has_single && has_other
end

function find_call(cache::Cache, roots::Vector{Any}, mode::Mode)
    @lock cache.lock begin
        for (k, instance::Instance) in enumerate(cache.instances)
            instance.mode == mode && Tracing.is_up_to_date(instance) || continue
            sources = Tracing.fetch_sources(instance.sources, roots)
            sources !== nothing && are_distinct(instance, sources) || continue
            k > 1 && pushfirst!(deleteat!(cache.instances, k), instance)
            return Call(instance, sources)
        end
        instance = Tracing.instantiate(cache.name, roots, mode, cache.target, cache.options)::Instance
        length(pushfirst!(cache.instances, instance)) > MOST_INSTANCES && pop!(cache.instances)
        sources = Tracing.fetch_sources(instance.sources, roots)::Vector{Any}
        are_distinct(instance, sources)
        return Call(instance, sources)
    end
end

"Whether what the function changes is still known under no name that the trace took for another object's."
function are_distinct(instance::Instance, sources::Vector{Any})
    for changed in instance.distinct, k in 1:length(sources)
        (k == changed || instance.sources[k].check == Tracing.IS_SOURCE || k >= instance.first_output) && continue
        a, b = sources[changed], sources[k]
        a === b && return false
        overlap(a, b) && !any(source -> source.parent == k, instance.sources) && throw(ArgumentError(
            "the function changes an array that shares elements with another that it reads. Pass the whole array " *
            "and take the views inside the function, or pass a `copy`"))
    end
    return true
end

overlap(@nospecialize(a), @nospecialize(b)) =
    a === b || a isa AbstractArray && b isa AbstractArray && share_memory(a, b)::Bool
share_memory(a, b) = Base.mightalias(a, b)

"The arrays that a run writes to, and also reads."
function changed_inputs(call::Call)
    (; instance, sources) = call
    changed = Any[]
    for overwrite in instance.plans.overwrites, input in instance.inputs
        input isa Int && overlap(sources[overwrite.source], sources[input]) && push!(changed, sources[input])
    end
    return changed
end

function input_views(call::Call)
    views = Views()
    for input in call.instance.inputs
        if input isa RandomSeed
            # The seed says nothing about how long the run takes.
            size = views.problem_size
            add!(views, rand(UInt64))
            views.problem_size = size
        else
            add!(views, input isa Int ? call.sources[input] : input)
        end
    end
    return views
end

function perform(call::Call)
    (; instance, sources) = call
    inputs = input_views(call)
    try
        outputs = destinations(call)
        if outputs === nothing
            outputs = run_for_new_outputs(instance, inputs)
            for overwrite in instance.plans.overwrites
                copy_back!(sources[overwrite.source], outputs[overwrite.output.index], overwrite.keeps_size)
            end
        else
            run_into(instance, inputs, outputs)
        end
        made = IdDict{Any,Any}()
        for assignment in instance.plans.assignments
            assign!(sources[assignment.source], assignment.field, make(assignment.plan, call, outputs, made))
        end
        return make(instance.plans.result, call, outputs, made)
    finally
        release(inputs)
    end
end

"Arrays for a run to write all its outputs into, or `nothing` if it had better make its own."
function destinations(call::Call)
    (; instance, sources) = call
    gains = !isempty(instance.plans.overwrites) ||
        any(output -> !is_leaf(output.element) && output.rank > 0, instance.outputs)
    gains || return nothing
    # A run that fails may have written to its outputs, and then could not be repeated.
    instance.is_optimistic && any(x -> !(x isa TargetArray), changed_inputs(call)) && return nothing
    arrays = Any[nothing for _ in instance.outputs]
    for overwrite in instance.plans.overwrites
        array = sources[overwrite.source]
        overwrite.keeps_size && is_in_place(array) && all(d -> size(array, d) == 1, overwrite.output.omitted) ||
            return nothing
        arrays[overwrite.output.index] = array
    end
    for (k, output) in enumerate(instance.outputs)
        arrays[k] === nothing || continue
        output.extents === nothing && return nothing
        (output.stays_on_target || output.element isa Union) && return nothing
        size = Int[n isa Int ? n : Base.size(sources[n[1]], n[2]) for n in output.extents]
        arrays[k] = new_array(output.element, size)
    end
    return arrays
end

function run_into(instance::Instance, inputs::Views, arrays::Vector{Any})
    written = Views(; are_written=true)
    try
        for (array, output) in zip(arrays, instance.outputs)
            add!(written, array, output.omitted)
        end
        launch(instance.program, inputs, written.handles, written)
    finally
        release(written)
    end
    for (k, output) in enumerate(instance.outputs)
        output.rank == 0 && (arrays[k] = arrays[k][])
    end
end

function run_for_new_outputs(instance::Instance, inputs::Views)
    return with_new_results(instance.program, inputs) do results
        Any[take_result(results, output.element, output.rank, output.omitted, output.stays_on_target)
            for output in instance.outputs]
    end
end

function copy_back!(@nospecialize(array), @nospecialize(elements::Array), keeps_size::Bool)
    keeps_size || array isa TargetArray || resize!(array, length(elements))
    size(array) == size(elements) ||
        throw(AccelError(:shape,
            "an output has the size $(size(array)), but its result has the size $(size(elements))"))
    array isa TargetArray ? write_elements(array, elements) : copyto!(array, elements)
    return
end

function assign!(@nospecialize(object), field::Int, @nospecialize(value))
    if object isa GlobalRef
        setglobal!(object.mod, object.name, value)
    elseif field > 0
        setfield!(object, field, convert(fieldtype(typeof(object), field), value))
    else
        copy!(object, value)
    end
    return
end

"The value that `plan` describes. `made` keeps one object one."
function make(@nospecialize(plan), call::Call, outputs::Vector{Any}, made::IdDict{Any,Any})
    plan isa Fixed && return plan.is_shared ? plan.value : deepcopy(plan.value)
    plan isa Given && return call.sources[plan.source]
    plan isa Output && !(plan.type <: BitArray) && return outputs[plan.index]
    haskey(made, plan) && return made[plan]
    if plan isa Output
        return made[plan] = plan.stays_on_target ? outputs[plan.index] : BitArray(outputs[plan.index])
    elseif plan isa Chosen
        k = findfirst(condition -> make(condition, call, outputs, made)::Bool, plan.conditions)
        return make(plan.options[something(k, length(plan.options))], call, outputs, made)
    end
    parts = Any[make(part, call, outputs, made) for part in plan.parts]
    return made[plan] = plan isa Viewed ? plan.f(parts...) : Tracing.assemble((plan::Assembled).type, parts)
end
