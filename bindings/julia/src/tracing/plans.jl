# Plans. A plan says how a call makes a value, or changes what it was given, from the outputs of a run.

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
Base.@kwdef mutable struct Output
    const index::Int
    const type::DataType
    const element::Type
    const rank::Int = 0
    # The dimensions of length 1 that the program leaves out, so as to need no copy to add them.
    const omitted::Vector{Int} = Int[]
    # Each an `Int`, or a source and a dimension of it. This is `nothing` if only the run knows them.
    const extents::Union{Nothing,Vector{Any}} = Any[]
    const stays_on_target::Bool = false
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

"All that a call does after its run."
struct Plans
    result::Any
    assignments::Vector{Assignment}
    overwrites::Vector{Overwrite}
end

"Collects the outputs of the program while the plans are made."
Base.@kwdef mutable struct Planner
    # Whether a result can be a view, or the very object that was given. That of an exported program can't.
    const may_share::Bool
    # The node that computes each of the outputs.
    const nodes::Vector{Node} = Node[]
    const outputs::Vector{Output} = Output[]
    const plans::IdDict{Any,Any} = IdDict()
    # The objects whose plans have been begun.
    const open::IdSet{Any} = IdSet{Any}()
    # The sources from here on are the outputs of `run!`.
    first_output::Int = typemax(Int)
end

"The plans for a function that has given `result` and made the changes in the journal."
function plan_call(result, planner::Planner, stays::Bool)
    trace = current()
    plans = Plans(plan_of(result, planner, stays), Assignment[], Overwrite[])
    # The first change of a field holds the value that the call was given.
    originals = Change[]
    for change in trace.journal
        object, k = change.object, change.field
        object.source > 0 && find_change(originals, object, k) == 0 || continue
        push!(originals, change)
        object.fields[k] === change.value && continue
        is_output = object.source >= planner.first_output
        is_output || push!(trace.sources.distinct, object.source)
        if object isa TracedArray
            value = contents(object)
            keeps_size = is_output || are_identical(extents_of(value), extents_of(change.value))
            omits = !source_is_on_target(object.source)
            output = array_output(value, object.type, planner; omits, stays=false)
            push!(plans.overwrites, Overwrite(object.source, output, keeps_size))
        elseif is_list(object) || is_table(object)
            whole = Assembled(object.type, Any[plan_of(part, planner) for part in object.fields])
            push!(plans.assignments, Assignment(object.source, 0, whole))
        else
            push!(plans.assignments, Assignment(object.source, k, plan_of(object.fields[k], planner)))
        end
    end
    return plans
end

"`stays` says whether an array is left on the target, as one that is only inside tuples may be."
function plan_of(x, planner::Planner, stays::Bool=false)
    is_unknown_text(x) && refuse("a program has no strings. Return the numbers, and make the text from those")
    T = type_of(x)
    x isa Tuple && return Assembled(Tuple, Any[plan_of(item, planner, stays) for item in items_of(x)])
    is_constant(x) && return Fixed(x, !(x isa Union{Set,BitSet,Dict}))
    x isa Scalar && return scalar_output(x, planner)
    if x isa Choice
        return Chosen(Any[plan_of(c, planner) for c in x.conditions], Any[plan_of(v, planner, stays) for v in x.values])
    elseif T <: NamedTuple
        return Viewed((parts...) -> NamedTuple{fieldnames(T)}(parts),
            Any[plan_of(part, planner, stays) for part in fields_of(x)])
    end
    stays &= has_contents(x) && !isbitstype(T) && eltype(T) <: Element
    planner.may_share && x.source > 0 && stays == source_is_on_target(x.source) && return Given(x.source)
    haskey(planner.plans, x) && return planner.plans[x]
    if stays || x isa TracedArray && (x.view === nothing || root_is_on_target(x) || !planner.may_share)
        return planner.plans[x] = array_output(contents(x), T, planner; omits=!stays, stays)
    elseif x isa TracedArray
        parts = x.view.kind == :indexed ? Any[as_given(index) for index in x.view.detail] : x.view.extents
        plans = Any[plan_of(part, planner) for part in Any[x.view.parent, parts...]]
        return planner.plans[x] = Viewed(x.view.kind == :indexed ? view : reshape, plans)
    end
    x in planner.open && refuse("a $T that holds itself can't be returned. Return its fields")
    push!(planner.open, x)
    return planner.plans[x] = Assembled(T, Any[plan_of(part, planner) for part in fields_of(x)])
end

source_is_on_target(source::Int) = current().sources.values[source] isa TargetArray

function root_is_on_target(view::TracedArray)
    root = root_of(view)
    return root isa TracedArray && root.source > 0 && source_is_on_target(root.source)
end

"An index as Base's `view` takes it."
function as_given(index)
    index isa ArrayValue && return TracedArray(index)
    index isa Span || return index
    index.type <: Base.OneTo && return one_to(index.count)
    return index.type <: AbstractUnitRange ? apply(:, index.first, index.stop) :
        apply(:, index.first, index.step, index.stop)
end

"`omits` says whether the program may leave out the dimensions of length 1."
function array_output(array::ArrayValue, T::DataType, planner::Planner; omits::Bool, stays::Bool)
    omitted = omits ? single_axes(array.extents) : Int[]
    length(omitted) == rank(array) && empty!(omitted)
    extents = Any[extent_before_run(n) for n in extents_of(array)]
    push!(planner.nodes, lower(without_single_axes(array, omitted)))
    output = Output(; index=length(planner.nodes), type=T, element=array.eltype, rank=rank(array), omitted,
        extents=holds(extents, nothing) ? nothing : extents, stays_on_target=stays)
    push!(planner.outputs, output)
    return output
end

function scalar_output(x::Scalar, planner::Planner)
    push!(planner.nodes, x.node)
    output = Output(; index=length(planner.nodes), type=type_of(x), element=type_of(x))
    push!(planner.outputs, output)
    return output
end

"An extent as an `Int` or as a source and a dimension of it, or `nothing` if only the run knows it."
function extent_before_run(n)
    n isa Int && n >= 0 && return n
    n isa Scalar && n.node.kind == :extent || return nothing
    given = n.node.detail
    return given === nothing ? nothing : (given.source, given.dimension)
end
