# Branches and loops, as `@traced` calls them. `values` are those of the variables that the construct assigns, and
# `arrays` are those that it changes in place. With a condition or a range that is not traced, Julia's own runs.

"A variable that has no value yet, or is to be left as it is."
struct Unset end

"The arrays among `candidates` that a region is to change, each once."
function changed_in_place(candidates, values)
    is_own(array) = array isa TracedArray && !any(value -> value === array, values)
    arrays = unique(objectid, Any[array for array in candidates if is_own(array)])
    foreach(require_writable, arrays)
    return arrays
end

"Lets `arrays` stand for `values` from here on."
function rebind(arrays, values)
    for (array, value) in zip(arrays, values)
        overwrite!(array, lower(value)).region = region()
    end
end

"`x`, with arrays that the current region may change."
own(x) = x isa TracedArray ? copy(x) : x

# Branches

mutable struct Branch
    const condition::Union{Bool,Scalar{Bool}}
    const names::Tuple
    const before::Vector{Any}
    arrays::Vector{Any}
    arrays_before::Vector{Any}
    # The first arm's result, its variables and then its arrays.
    first::Vector{Any}
    result::Any
end

is_traced(branch::Branch) = branch.condition isa Scalar
runs_first(branch::Branch) = branch.condition !== false
runs_second(branch::Branch) = branch.condition !== true
unchanged(values) = Any[Unset() for _ in values]

function begin_branch(condition, names::Tuple, values::Vector{Any}, arrays::Vector{Any})
    branch = Branch(truth(condition), names, values, [], [], [], nothing)
    is_traced(branch) || return branch, unchanged(values)
    branch.arrays = changed_in_place(arrays, values)
    branch.arrays_before = Any[copy(array) for array in branch.arrays]
    @c acc_builder_begin_if(builder()::Handle, condition.value::Value)::Cvoid
    return branch, enter_arm(branch)
end

function enter_arm(branch::Branch)
    enter_region()
    rebind(branch.arrays, branch.arrays_before)
    return Any[own(value) for value in branch.before]
end

"A number that is written in an arm takes the type of the other arm's."
loosely(x::Real) = x isa Bool ? lower(x) : untyped(x)
loosely(record::Record) = tuple_of(Value[loosely(field) for field in record])
loosely(x) = lower(x)

function end_first(branch::Branch, result, values::Vector{Any})
    branch.result = result
    is_traced(branch) || return unchanged(values)
    branch.first = Any[result, values..., Any[copy(array) for array in branch.arrays]...]
    yielded = tuple_of(Value[is_data(x) ? loosely(x) : lower(nothing) for x in branch.first])
    leave_region()
    @c acc_builder_begin_else(builder()::Handle, yielded::Value)::Cvoid
    return enter_arm(branch)
end

"What the second arm yields for `b` where the first has yielded `a`, in the form that both then have."
function matched(a, b, name)
    if a isa Record && b isa Record && keys(a) == keys(b)
        return map((x, y) -> matched(x, y, name), a, b)
    elseif a isa Number && b isa Number
        T = promote_type(form(a), form(b))
        # The first arm has ended, so its type can change only if it is a plain number.
        a isa Real && !(a isa Bool) && T <: Real && return conform(b isa Scalar{<:Float} ? form(b) : T, b)
        (T == form(a) || b isa Real && form(a) <: Float) && return conform(form(a), b)
    elseif is_data(b) && form(a) == form(b)
        return b
    end
    other = is_data(b) ? form(b) : typeof(b)
    throw(ArgumentError("$name is a $(form(a)) in one arm of a branch and a $other in the other"))
end

function end_second(branch::Branch, result, values::Vector{Any})
    branch.result = result
    is_traced(branch) || return unchanged(values)
    second = Any[result, values..., branch.arrays...]
    names = ["the result"; ["`$name`" for name in branch.names]; fill("an array", length(branch.arrays))]
    # What only the first arm defines can't be used afterwards.
    is_local(k) = k - 1 in eachindex(values) && branch.before[k-1] isa Unset && second[k] === branch.first[k]
    yielded = map(enumerate(branch.first)) do (k, a)
        is_data(a) && return is_local(k) ? blank(form(a)) : matched(a, second[k], names[k])
        a isa Unset || a === second[k] || throw(ArgumentError(
            "$(names[k]) depends on a traced condition, so it must be a number or an array, not a $(typeof(a))"))
        nothing
    end
    value = tuple_of(Value[lower(x) for x in yielded])
    leave_region()
    joined = @build acc_builder_end_if(value::Value)
    outcome(k, x) = isnothing(x) || is_local(k) ? Unset() : lift(form(x), field(joined, k - 1))
    after = Any[outcome(k, x) for (k, x) in enumerate(yielded)]
    rebind(branch.arrays, after[length(values)+2:end])
    after[1] isa Unset || (branch.result = after[1])
    return after[2:length(values)+1]
end

function choose(condition::Scalar{Bool}, a, b)
    branch, _ = begin_branch(condition, (), Any[], Any[])
    end_first(branch, a, Any[])
    end_second(branch, b, Any[])
    return branch.result
end

# Loops

mutable struct Loop
    const is_traced::Bool
    const names::Tuple
    # What to run through: the one trip that is traced, or else the user's collection.
    trips::Any
    # Which of the variables are carried.
    carried::Vector{Int}
    arrays::Vector{Any}
    forms::Vector{Type}
end

is_traced(loop::Loop) = loop.is_traced

"A `while` has no `collection`."
function begin_loop(collection, names::Tuple, values::Vector{Any}, arrays::Vector{Any})
    is_traced = is_tracing() && collection isa Union{Unset,WholeRange,AbstractTraced,Lazy}
    loop = Loop(is_traced, names, collection, [], [], [])
    is_traced || return loop, unchanged(values)
    loop.carried, loop.arrays = findall(is_data, values), changed_in_place(arrays, values)
    start = (Any[values[loop.carried]; loop.arrays]...,)
    loop.forms, first = Type[form(x) for x in start], lower(start)
    current().has_loops = true
    if collection isa Unset
        locate()
        state = @build acc_builder_begin_loop(first::Value)
        enter_region()
    else
        range, item = trips_through(collection)
        counter, integers = Ref(NONE), progression(range)
        locate()
        state = @build acc_builder_begin_for(integers::Value, first::Value, counter::Ptr{Value})
        enter_region()
        loop.trips = (item(scalar(counter[])),)
    end
    return loop, unpack(loop, state)
end

"A range, and the function that gives the item for each of its integers."
trips_through(range::WholeRange) = (TracedRange(range), identity)
function trips_through(collection)
    dims, item = items(collection)
    length(dims) == 1 && return (TracedRange(1, 1, dims[1]), item)
    flat = vec(collect(collection))
    return (eachindex(flat), k -> flat[k])
end

function unpack(loop::Loop, state::Value)
    parts, values = Any[lift(T, field(state, k - 1)) for (k, T) in enumerate(loop.forms)], unchanged(loop.names)
    values[loop.carried] = parts[1:length(loop.carried)]
    rebind(loop.arrays, parts[length(loop.carried)+1:end])
    return values
end

function proceeds(loop::Loop, condition)
    is_traced(loop) || return condition
    @c acc_builder_while(builder()::Handle, lower(truth(condition))::Value)::Cvoid
    return true
end

function widens_to(T::Type, F::Type)
    T <: Number && F <: Number && return promote_type(T, F) == T
    T <: Record && F <: Record && fieldnames(T) == fieldnames(F) || return T == F
    return all(map(widens_to, fieldtypes(T), fieldtypes(F)))
end

function end_loop(loop::Loop, values::Vector{Any})
    next = map(enumerate(Any[values[loop.carried]; loop.arrays])) do (k, x)
        T = loop.forms[k]
        widens_to(T, form(x)) && return lower(conform(T, x))
        throw(ArgumentError("`$(loop.names[loop.carried[k]])` is a $T before the loop and a $(form(x)) after a trip. " *
                            "Give it that type from the start"))
    end
    value = tuple_of(collect(Value, next))
    leave_region()
    return unpack(loop, @build acc_builder_end_loop(value::Value))
end

function refuse_jump(jump::Symbol, constructs...)
    any(is_traced, constructs) || return
    throw(ArgumentError("`$jump` can't leave a traced loop or branch. Put the test in the loop's condition"))
end

function sequential_fold(op, vector::AbstractTraced, seed)
    if seed isa NoSeed
        seed = neutral(op, eltype(vector))
        seed isa NoSeed && ((seed, vector) = (vector[1], drop(1, vector)))
    end
    # The first trip may change the type, as in `foldl(/, integers)`.
    T = eltype(map(x -> op(seed, x), vector))
    loop, (total,) = begin_loop(vector, (:init,), Any[conform(T, seed)], Any[])
    return only(end_loop(loop, Any[op(total, only(loop.trips))]))
end
