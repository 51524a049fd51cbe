# Branches, loops and element functions of the program. Each traces Julia code in a new region, undoes what that has
# changed, and then makes those changes again with the values that come out of the region.

# Conditions are a `Bool` or a `Scalar`.

function negation(x)
    x isa Bool && return !x
    node = (x::Scalar).node
    return Scalar(Bool, is_operation(node, "!") ? node.operands[1] : operation("!", node))
end

function both(a, b)
    a isa Bool && return a ? b : false
    b isa Bool && return b ? a : false
    return Scalar(Bool, operation("&", a.node, b.node))
end

function either(a, b)
    a isa Bool && return a ? true : b
    b isa Bool && return b ? true : a
    return Scalar(Bool, operation("|", a.node, b.node))
end

function any_holds(conditions::Vector{Any})
    result = false
    for condition in conditions
        result = either(result, condition)
    end
    return result
end

function as_fact(condition::Scalar, holds::Bool)
    node = condition.node
    return is_operation(node, "!") ? (node.operands[1] => !holds) : (node => holds)
end

"`x` as a condition, which is a `Bool` if the open arms settle it."
function truth(x)
    x isa Choice && return truth(each_alternative(truth, x))
    type_of(x) === Bool || raise(TypeError(:if, "", Bool, is_constant(x) ? x : type_of(x)))
    x isa Bool && return x
    node, holds = as_fact(x, true)
    for (known, value) in current().facts
        known === node && return value == holds
    end
    return x
end

"Makes the run throw unless `condition` holds."
function require(condition, thrown::Thrown)
    condition === true && return
    trace = current()
    push!(trace.failures, failure_of(thrown))
    number = length(trace.failures)
    # An assertion is never skipped, so an array that has one is computed for its sake even where it is fused away.
    is_of_element = trace.scope.closure_depth > 0 && type_of(thrown.exception) <: Union{DomainError,InexactError}
    if is_of_element && condition isa Scalar
        push!(trace.region, Node(:check, number, Node[condition.node], next_serial(), thrown.place))
    else
        operands = Node[lower(condition), floating(:failure, number)]
        push!(trace.region, Node(:call, "assert", operands, next_serial(), thrown.place))
    end
    return
end

function require(condition, exception)
    condition === false && raise(exception)
    require(condition, Thrown(exception, current().scope.place))
end

# Branches

"What tracing a region has given. The result is a `Thrown` if it always throws."
struct Arm
    nodes::Vector{Node}
    result::Any
    changes::Vector{Change}
end

function trace_region(body, fact=nothing)
    trace, mark, nodes = current(), Mark(), Node[]
    trace.region = nodes
    fact === nothing || push!(trace.facts, fact)
    result = try
        body()
    catch error
        error isa Thrown || rethrow()
        error
    end
    return Arm(nodes, result, rewind(mark))
end

"Records what `body` does at the end of a region that has been left."
function extending(body, nodes::Vector{Node})
    trace = current()
    outer, trace.region = trace.region, nodes
    result = body()
    trace.region = outer
    return result
end

"Makes the run throw what `arm` throws, if `condition` leads into it."
function fail_in(arm::Arm, condition)
    has_assertion(arm.nodes) || return require(negation(condition), arm.result)
    extending(() -> require(false, arm.result), arm.nodes)
    record(:if, (Block(arm.nodes, tuple_of(Node[])), Block(Node[], tuple_of(Node[]))), Node[lower(condition)])
    return
end

"Makes an arm part of the present region."
function splice(arm::Arm)
    append!(current().region, arm.nodes)
    redo!(arm.changes)
    return arm.result
end

"The values after a branch whose arms end with these."
function join_arms(condition::Scalar, mark::Mark, arms::NTuple{2,Arm}, first::Vector{Any}, second::Vector{Any})
    join = Join(mark)
    # A field that either arm changes is one more result of the branch.
    changed = copy(arms[1].changes)
    for change in arms[2].changes
        find_change(changed, change.object, change.field) == 0 && push!(changed, change)
    end
    for target in changed
        push!(first, value_after(arms[1].changes, target))
        push!(second, value_after(arms[2].changes, target))
    end
    layouts = Any[joined_layout(condition, a, b, join) for (a, b) in zip(first, second)]
    blocks = (end_block(arms[1], layouts, first, join), end_block(arms[2], layouts, second, join))
    is_needed = !isempty(blocks[1].result.operands) || !isempty(blocks[1].nodes) || !isempty(blocks[2].nodes)
    values = rebuild(layouts, is_needed ? record(:if, blocks, Node[condition.node]) : NONE, join)
    return store_last!(changed, values)
end

function joined_layout(condition::Scalar, a, b, join::Join)
    # Later branches can then tell that they test the same thing.
    a isa Bool && b isa Bool && a != b && return Same(a ? condition : negation(condition))
    a isa Position && b isa Position && a != b && return Same(Choice(Any[condition, negation(condition)], Any[a, b]))
    return widen(widen(Unused(), a, join), b, join)
end

"An array that leaves a region has the contents that the region has given it."
function end_block(arm::Arm, layouts::Vector{Any}, values::Vector{Any}, join::Join)
    mark = Mark()
    current().region = arm.nodes
    redo!(arm.changes)
    result = flatten(layouts, values, join)
    rewind(mark)
    return Block(arm.nodes, result)
end

"`first()` if the condition holds, and else `second()`."
function branch(condition, first, second)
    condition = truth(condition)
    condition isa Bool && return condition ? first() : second()
    mark = Mark()
    a = trace_region(first, as_fact(condition, true))
    if a.result isa Thrown
        fail_in(a, condition)
        return second()
    end
    b = trace_region(second, as_fact(condition, false))
    if b.result isa Thrown
        fail_in(b, negation(condition))
        return splice(a)
    end
    return join_arms(condition, mark, (a, b), Any[a.result], Any[b.result])[1]
end

"`f` of whichever value `x` has."
function each_alternative(f, x)
    x isa Choice || return f(x)
    possible = restricted(x, Bool[truth(condition) !== false for condition in x.conditions])
    length(possible.values) <= 1 && return f(isempty(possible.values) ? x.values[end] : possible.values[1])
    rest = simplified(Choice(possible.conditions[2:end], possible.values[2:end]))
    return branch(possible.conditions[1], () -> f(possible.values[1]), () -> each_alternative(f, rest))
end

"`x`, after the run has thrown `exception` if it has no value."
function defined(x, exception)
    x isa Undefined && raise(exception)
    x isa Choice && holds(x.values, Undefined()) || return x
    return each_alternative(value -> defined(value, exception), x)
end

# Loops

# A loop whose state is still growing after this many traces of its body has no bound on it.
const MOST_TRIALS = 12

"""
A loop that carries values from trip to trip, and gives the last ones. `trip(values, counter)` gives the next values,
and may record a `:while`. Unless `count` is `nothing`, the counter runs from 1 to that.

The body is traced until what it gives fits the layouts that it was traced for.
"""
function carry(trip, start::Vector{Any}, count)
    mark = Mark()
    join = Join(mark)
    own_count = length(start)
    # The fields that the body changes are carried too, after the loop's own values.
    changed = Change[]
    start = copy(start)
    layouts = Any[widen(Unused(), x, join) for x in start]
    for _ in 1:MOST_TRIALS
        carried, counter = parameter(), parameter()
        flatten(layouts, start, join)
        rewind(mark)
        sharing = (length(join.older), join.is_shared)
        arm = trace_region() do
            trip(store_last!(changed, rebuild(layouts, carried, join)), Scalar(Int, counter))
        end
        for change in arm.changes
            find_change(changed, change.object, change.field) == 0 || continue
            push!(changed, change)
            push!(start, load(change.object, change.field))
            push!(layouts, Same(start[end]))
        end
        if arm.result isa Thrown
            extending(() -> require(false, arm.result), arm.nodes)
        end
        next = arm.result isa Thrown ? Any[Unused() for _ in 1:own_count] : arm.result
        append!(next, Any[value_after(arm.changes, target) for target in changed])
        is_settled = true
        for k in 1:length(layouts)
            wider = widen(layouts[k], next[k], join)
            is_settled &= wider === layouts[k]
            layouts[k] = wider
        end
        is_settled || continue
        body = LoopBody(carried, counter, end_block(arm, layouts, next, join))
        sharing == (length(join.older), join.is_shared) || continue

        operands = Node[flatten(layouts, start, join)]
        count === nothing || push!(operands, range_of(literal(1), lower(add(count, 1)), NONE))
        current().has_loops = true
        return store_last!(changed, rebuild(layouts, record(:loop, body, operands), join))
    end
    refuse("a variable of this loop has another type on each trip, or a list or a Dict grows in it. Keep to one " *
           "type, and collect numbers in an array")
end

# Element functions

"How many more times an operation's closure is differentiated than the operation. A custom rule stands for one time."
const DERIVATIVE_ORDERS = Dict("grad" => 1, "value_and_grad" => 1, "jvp" => 1, "vjp" => 1, "jacobian" => 1,
    "hessian" => 2, "custom_jvp" => -1, "custom_vjp" => -1)

"""
The closure for the first `NONE` among the `arguments` of the operation `name`, and the type of its result. `body` takes
a value of each of the `types`. It is `nothing` if the body has side effects, which would then have no order.
"""
function closure(body, name::String, arguments::Vector{Node}, types::Vector{Any})
    trace, parameters, mark = current(), parameter(), Mark()
    function trace_body()
        trace.scope.closure_depth += 1
        trace.scope.random_stream = nothing
        trace.scope.derivative_order = max(trace.scope.derivative_order + get(DERIVATIVE_ORDERS, name, 0), 0)
        result = unified(body(Any[lift(T, field(parameters, k)) for (k, T) in enumerate(types)]))
        T = stored_type(result)
        return Pair{Any,Any}(T === nothing ? NONE : lower(result), something(T, type_of(result)))
    end
    arm = try
        trace_region(trace_body)
    catch error
        error isa Draws || rethrow()
        rewind(mark)
        return nothing, Draws
    end
    arm.result isa Thrown && throw(arm.result)
    result, T = arm.result
    (!isempty(arm.changes) || result === NONE) && return (nothing, T)
    return record(:closure, ClosureBody(name, parameters, Block(arm.nodes, result)), arguments), T
end

"The type that `lift` needs to undo `lower(x)`, or `nothing` if a program can't hold `x`."
function stored_type(x)
    T = type_of(x)
    x isa Tagged && return T
    isbitstype(T) && return is_element_type(T) || Base.issingletontype(T) ? T : nothing
    T <: AbstractArray && return is_element_type(eltype(T)) ? Array{eltype(T),ndims(T)} : nothing
    T <: Union{Tuple,NamedTuple} || return nothing
    types = Any[stored_type(part) for part in fields_of(x)]
    holds(types, nothing) && return nothing
    return T <: Tuple ? tuple_type(types) : NamedTuple{fieldnames(T),tuple_type(types)}
end

"`x` with one type, as an array needs its elements. Numbers are promoted."
function unified(x)
    x isa Choice || return x
    members = Union{Any[type_of(value) for value in x.values]...}
    is_union_element(members) && any(Base.issingletontype, Base.uniontypes(members)) && return tagged(members, x)
    T = type_of(x.values[1])
    for value in x.values
        T = common_type(T, type_of(value))
    end
    result = each_alternative(value -> apply(convert, T, value), x)
    result isa Choice && refuse("which $T this is depends on the run, so an array can't hold it. Use numbers instead")
    return result
end

function common_type(A::Type, B::Type)
    A == B && return A
    A <: Number && B <: Number && return promote_type(A, B)
    if A <: Union{Tuple,NamedTuple} && A.name == B.name && fieldnames(A) == fieldnames(B)
        fields = tuple_type(Any[common_type(fieldtype(A, k), fieldtype(B, k)) for k in 1:fieldcount(A)])
        return A <: Tuple ? fields : NamedTuple{fieldnames(A),fields}
    end
    refuse("an element is a $A or a $B, depending on the run, but an array has one type. Make both the same")
end
