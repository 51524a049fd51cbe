# The state of one trace, the ways in which it can end early, and the journal of its side effects.

"What earlier attempts to trace a function have found that it needs."
Base.@kwdef mutable struct Needs
    # Whether to allow for all that Base does. See `with_call`.
    const is_general::Bool
    const checks_domains::Bool
    # The numbers and extents that must be constants, each as the path of a source and a dimension or 0.
    const pinned::Set{Any} = Set{Any}()
    draws_random_numbers::Bool = false
    keeps_arrays_apart::Bool = false
end

"The old value of a field that has been changed."
struct Change
    object::Object
    field::Int
    value::Any
end

"What holds for the code that is being traced, and is restored when the trace goes back to a `Mark`."
Base.@kwdef mutable struct Scope
    # The innermost line of the user's, and the function of a library that it is calling.
    place::Place = NOWHERE
    callee::Any = nothing
    depth::Int = 0
    # How many copies of the present statement unrolling has made.
    copies::Int = 1
    closure_depth::Int = 0
    random_stream::Any = nothing
    # How many times what is recorded will be differentiated.
    derivative_order::Int = 0
end

function copy_scope!(to::Scope, from::Scope)
    for k in 1:fieldcount(Scope)
        setfield!(to, k, getfield(from, k))
    end
    return to
end

Base.@kwdef mutable struct Trace
    const needs::Needs
    const sources::Sources
    const world::UInt = current_world()
    const scope::Scope = Scope()
    region::Vector{Node} = Node[]
    serial::Int = 0
    const journal::Vector{Change} = Change[]
    # The conditions of the open arms, and whether they hold there.
    const facts::Vector{Pair{Node,Bool}} = Pair{Node,Bool}[]
    # The method, or `nothing`, for each signature that has been looked up.
    const methods::IdDict{Any,Any} = IdDict()
    # What the run throws if the assertion with that number fails.
    const failures::Vector{Any} = Any[]
    # The array that a broadcast is filling.
    overwritten::Any = nothing
    is_optimistic::Bool = false
    joins_input_vectors::Bool = false
    has_loops::Bool = false
end

Trace(needs::Needs, roots::Vector{Any}) = Trace(; needs, sources=Sources(roots))

"The age of the definitions that the caller sees."
current_world() = ccall(:jl_get_tls_world_age, UInt, ())

# One function is traced at a time.
const TRACING = ReentrantLock()
const CURRENT = Ref{Union{Nothing,Trace}}(nothing)

current() = CURRENT[]::Trace
next_serial() = current().serial += 1

"Whether a derivative will be taken of what is recorded, which must then keep clear of the bits of floats."
is_differentiating() = current().scope.derivative_order > 0

"Whether to allow for a rare case. If not, the trace notes that it has left one out."
function allows_rare_case()
    trace = current()
    trace.is_optimistic = !trace.needs.is_general
    return trace.needs.is_general
end

"The traced code has thrown this. In an arm of a branch, that is for the run to do."
struct Thrown <: Exception
    exception::Any
    place::Place
end

"The function can't be compiled."
struct Refusal <: Exception
    message::String
    # Those of the arms that lead to it.
    conditions::Vector{Node}
end

"The trace must start again, with greater `Needs`."
struct Retry <: Exception end

raise(exception) = throw(Thrown(exception, current().scope.place))

"How a message about `place` begins."
message_prefix(place::Place) = place === NOWHERE ? "" : "$(basename(String(place.file))):$(place.line): "

function refuse(cause::String)
    trace = current()
    (; place, callee) = trace.scope
    call = callee === nothing ? "" : "Accel can't compile this call of `$callee`: "
    throw(Refusal(message_prefix(place) * call * cause, Node[condition for (condition, _) in trace.facts]))
end

# Side effects

function load(object::Object, k::Int)
    value = object.fields[k]
    value isa Unread || return value
    return object.fields[k] = read_source(object.source, k)
end

function store!(object::Object, k::Int, value)
    push!(current().journal, Change(object, k, load(object, k)))
    object.fields[k] = value
    return value
end

"A moment of the trace, to which it can go back."
struct Mark
    region::Vector{Node}
    node_count::Int
    change_count::Int
    fact_count::Int
    # Whatever is older than the mark has at most this serial number.
    serial::Int
    scope::Scope
end

function Mark()
    trace = current()
    scope = copy_scope!(Scope(), trace.scope)
    return Mark(trace.region, length(trace.region), length(trace.journal), length(trace.facts), trace.serial, scope)
end

"Goes back to `mark`. Returns the values that older objects had come to hold, which are now undone."
function rewind(mark::Mark)
    trace = current()
    undone = Change[]
    while length(trace.journal) > mark.change_count
        change = pop!(trace.journal)
        object, k = change.object, change.field
        object.serial <= mark.serial || continue
        find_change(undone, object, k) == 0 && push!(undone, Change(object, k, object.fields[k]))
        object.fields[k] = change.value
    end
    trace.region = resize!(mark.region, mark.node_count)
    resize!(trace.facts, mark.fact_count)
    copy_scope!(trace.scope, mark.scope)
    return undone
end

function find_change(changes::Vector{Change}, object::Object, k::Int)
    for (position, change) in enumerate(changes)
        change.object === object && change.field == k && return position
    end
    return 0
end

"What the field that `target` names holds after `changes`."
function value_after(changes::Vector{Change}, target::Change)
    position = find_change(changes, target.object, target.field)
    return position == 0 ? load(target.object, target.field) : changes[position].value
end

"Makes each of the changes again."
function redo!(changes::Vector{Change})
    for change in changes
        store!(change.object, change.field, change.value)
    end
end

"Stores the last of the `values` in the fields that `targets` name, and returns the values before those."
function store_last!(targets::Vector{Change}, values::Vector{Any})
    kept = length(values) - length(targets)
    for (k, target) in enumerate(targets)
        store!(target.object, target.field, values[kept+k])
    end
    return resize!(values, kept)
end

"What `body` gives, or else its `Refusal`, with all that it has done undone."
function attempt(body)
    mark = Mark()
    try
        return body()
    catch error
        error isa Refusal || rethrow()
        rewind(mark)
        return error
    end
end

# Constants on demand

"Adds the numbers and extents among the inputs that `node` is computed from. Returns whether it needs nothing else."
function find_pins(node::Node, pins::Vector{Any}, seen::IdSet{Node})
    node in seen && return true
    push!(seen, node)
    if node.kind == :extent
        node.detail === nothing || push!(pins, (node.detail.path, node.detail.dimension))
        return node.detail !== nothing
    elseif node.kind == :input
        input = node.detail::Input
        input.origin isa Int || return input.origin isa Array
        push!(pins, (current().sources.list[input.origin].path, 0))
        return isempty(input.shape)
    elseif node.kind == :field && node.operands[1].kind == :if
        branch = node.operands[1]
        return find_pins(branch.operands[1], pins, seen) &&
               find_pins(field(branch.detail[1].result, node.detail), pins, seen) &&
               find_pins(field(branch.detail[2].result, node.detail), pins, seen)
    end
    node.kind in (:call, :constant, :untyped, :tuple, :field, :none, :builtin) || return false
    for operand in node.operands
        find_pins(operand, pins, seen) || return false
    end
    return true
end

"Makes `node` a constant of later traces, if it can be one. Returns whether that has changed anything."
function pin!(node::Node)
    pins, pinned = Any[], current().needs.pinned
    find_pins(node, pins, IdSet{Node}()) && !issubset(pins, pinned) || return false
    union!(pinned, pins)
    return true
end

function pin!(x)
    x isa Scalar && return pin!(x.node)
    x isa Union{Choice,Tuple,Composite} || return false
    has_pinned = false
    for part in (x isa Choice ? x.conditions : is_mutable(x) && x.source > 0 ? Any[] : fields_of(x))
        has_pinned |= pin!(part)
    end
    return has_pinned
end

"`x` as an ordinary value. If it comes from the numbers and sizes that a call is given, the trace depends on those."
function constant(x, purpose::String)
    value = ordinary(x)
    value isa Unknown || return value
    pin!(x) && throw(Retry())
    refuse("$purpose must be known before the program runs. Compute it outside the compiled function, and pass it in")
end
