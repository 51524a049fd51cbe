# Runs lowered code on constants and stand-ins. What is constant is done at once, and the rest is recorded.
#
# After a traced condition the *next* position is a `Choice` of `Position`s, and otherwise an `Int`. The lowest of them
# is always traced first, under its condition, and only as far as the second lowest. So each statement is traced once,
# whatever mixture of `if`, `&&`, `break` and `return` leads to it.

mutable struct Frame
    const code::Code
    const static_parameters::Vector{Any}
    registers::Vector{Any}
    # The latest statement that has branched on a traced condition.
    last_fork::Int
end

# Beyond this depth of calls, a recursion is taken to have no end that the trace could reach.
const DEEPEST_CALL = 300

function interpret(match::Core.MethodMatch, f, arguments::Vector{Any})
    trace, method, code = current(), match.method, code_of(match)
    registers = Any[Undefined() for _ in 1:register_count(code)]
    registers[1] = f
    fixed = Int(method.nargs) - 1 - method.isva
    for k in 1:fixed
        registers[k+1] = arguments[k]
    end
    method.isva && (registers[fixed+2] = as_tuple(arguments[fixed+1:end]))
    frame = Frame(code, Any[apparent(T) for T in match.sparams], registers, 0)

    scope = trace.scope
    (; place, callee) = scope
    scope.depth += 1
    scope.depth > DEEPEST_CALL && refuse("the depth of this recursion depends on the run. Write it as a loop")
    advance(frame, 1, end_of(code))
    scope.depth -= 1
    scope.place = place
    scope.callee = callee
    return frame.registers[end]
end

lowest(next::Int) = next
function lowest(next::Choice)
    least = typemax(Int)
    for position in next.values
        least = min(least, (position::Position).index)
    end
    return least
end

positions_in(next) = next isa Int ? Int[next] : Int[position.index for position in next.values]
as_value(next) = next isa Int ? Position(next) : next
as_next(value) = value isa Position ? value.index : value::Choice

"The condition under which `next` is `position`, and what it is otherwise."
function separate(next::Choice, position::Int)
    is_there = Bool[value === Position(position) for value in next.values]
    return any_holds(next.conditions[is_there]), as_next(simplified(restricted(next, .!is_there)))
end

"Traces from `next` on, until all that can come next is at `limit` or beyond. Returns what that is."
function advance(frame::Frame, next, limit::Int)
    while true
        position = lowest(next)::Int
        position >= limit && return next
        if next isa Choice
            condition, others = separate(next, position)
            next = fork(frame, condition, position, others, limit)
            continue
        end
        loop = frame.code.loops[position]
        if loop === nothing
            next = trace_statement(frame, position, limit)
        else
            loop.latch < limit || refuse("a `@goto` leads into a loop. Use `if`, `while` and `break` instead")
            next = position == loop.start ? begin_for(frame, loop) : run_loop(frame, loop)
        end
    end
end

"Goes on at `first` if the condition holds, and else at `second`. `first` may also be a function that does so."
function fork(frame::Frame, condition, first, second, limit::Int)
    condition = truth(condition)
    condition isa Bool && return !condition ? second : first isa Int ? first : first()
    mark, before = Mark(), copy(frame.registers)
    a = trace_region(first isa Int ? Advance(frame, first, min(limit, lowest(second))) : first,
        as_fact(condition, true))
    after_first, frame.registers = frame.registers, before
    if a.result isa Thrown
        fail_in(a, condition)
        return second
    end
    b = trace_region(Advance(frame, second, min(limit, lowest(a.result))), as_fact(condition, false))
    if b.result isa Thrown
        fail_in(b, negation(condition))
        frame.registers = after_first
        return splice(a)
    end
    live = (live_after(frame.code, a.result), live_after(frame.code, b.result))
    registers = collect(union(live[1], live[2]))
    values = join_arms(condition, mark, (a, b),
        state_of(a.result, after_first, registers, live[1]), state_of(b.result, frame.registers, registers, live[2]))
    return restore!(frame, registers, values)
end

struct Advance
    frame::Frame
    next::Any
    limit::Int
end

(task::Advance)() = advance(task.frame, task.next, task.limit)

function live_after(code::Code, next)
    live = BitSet()
    for position in positions_in(next)
        union!(live, live_at(code, position))
    end
    return live
end

"The values of some registers, and then of the next position."
function state_of(next, values::Vector{Any}, registers::Vector{Int}, live::BitSet)
    return push!(Any[k in live ? values[k] : Unused() for k in registers], as_value(next))
end

function restore!(frame::Frame, registers::Vector{Int}, state::Vector{Any})
    for (k, register) in enumerate(registers)
        frame.registers[register] = state[k]
    end
    return as_next(state[end])
end

"Traces one statement, and returns what comes next."
function trace_statement(frame::Frame, position::Int, limit::Int)
    code = frame.code
    statement = code.statements[position]
    locate(code, position)
    if statement isa Core.GotoNode
        return statement.label > position ? statement.label : (code.loops[statement.label]::Loop).latch
    elseif statement isa Core.GotoIfNot
        condition = truth(evaluate(frame, statement.cond))
        condition isa Bool && return condition ? position + 1 : statement.dest
        next = fork(frame, condition, position + 1, statement.dest, limit)
        frame.last_fork = position
        return next
    elseif statement isa Core.ReturnNode
        frame.registers[end] = evaluate(frame, statement.val)
        return end_of(code)
    elseif statement isa Core.NewvarNode
        frame.registers[statement.slot.id] = Undefined()
        return position + 1
    end
    value = evaluate(frame, statement)
    frame.registers[length(code.slot_names)+position] = value
    return position + 1
end

function locate(code::Code, position::Int)
    isempty(code.places) && return
    trace = current()
    trace.scope.place, trace.scope.callee = code.places[position], nothing
    return
end

function evaluate(frame::Frame, x)
    x isa Core.SSAValue && return frame.registers[length(frame.code.slot_names)+x.id]
    x isa QuoteNode && return isbits(x.value) ? x.value : adopt(x.value)
    x isa GlobalRef && return read_global(x)
    x isa Expr && return evaluate_expression(frame, x)
    if x isa Core.SlotNumber
        value = frame.registers[x.id]
        return value isa Union{Undefined,Choice} ? defined(value, UndefVarError(frame.code.slot_names[x.id])) : value
    end
    @static isdefined(Core, :EnterNode) && x isa Core.EnterNode && refuse_try()
    return adopt(x)
end

refuse_try() =
    refuse("a program has no `try`, which logging and `@time` also use. Move it out of the compiled function")

"These mean nothing to a program."
const HINTS = (:meta, :inbounds, :loopinfo, :aliasscope, :popaliasscope, :inline, :noinline, :purity, :latestworld,
    :gc_preserve_begin, :gc_preserve_end, :code_coverage_effect, :global, :globaldecl)

function evaluate_expression(frame::Frame, x::Expr)
    head, parts = x.head, x.args
    if head === :call || head === :new || head === :splatnew
        f = evaluate(frame, parts[1])
        arguments = Any[evaluate(frame, parts[k]) for k in 2:length(parts)]
        head === :call && return call(f, arguments)
        return new_object(f, head === :new ? arguments : fields_of(arguments[1]))
    elseif head === :(=)
        target, value = parts[1], evaluate(frame, parts[2])
        target isa GlobalRef && return store!(global_cell(target), 1, value)
        return frame.registers[(target::Core.SlotNumber).id] = value
    elseif head === :static_parameter
        return frame.static_parameters[parts[1]::Int]
    elseif head === :isdefined
        name = parts[1]
        name isa Core.SlotNumber && return is_defined(frame.registers[name.id])
        name isa GlobalRef && return is_defined(load(global_cell(name), 1))
        return !(evaluate(frame, name) isa TypeVar)
    elseif head === :throw_undef_if_not
        return require(truth(evaluate(frame, parts[2])), UndefVarError(parts[1]))
    elseif head === :boundscheck
        return true
    elseif head in HINTS
        return nothing
    end
    head === :enter && refuse_try()
    head === :foreigncall && refuse(NO_EQUIVALENT)
    refuse("a program has nothing like Julia's `$head`. Move it out of the compiled function")
end

const NO_EQUIVALENT = "it calls C or handles raw memory, which a program can't do. Call it outside the compiled " *
                      "function, or through Accel.foreign"

function is_defined(x)
    x isa Choice || return !(x isa Undefined)
    return negation(any_holds(x.conditions[Bool[value isa Undefined for value in x.values]]))
end

function new_object(T, fields::Vector{Any})
    T isa Choice && return each_alternative(type -> new_object(type, fields), T)
    while length(fields) < fieldcount(T)
        push!(fields, Undefined())
    end
    return construct(T, fields)
end
