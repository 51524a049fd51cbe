# Julia's loops. One whose trips are few and known is unrolled, and any other becomes a loop of the program.

# How many copies of a statement unrolling may make, counted through the loops around it.
const MOST_COPIES = 32

# The same for a loop that only unrolling can compile, such as one that fills a list.
const MOST_FORCED_COPIES = 10_000

is_short(count) = count isa Int && count <= MOST_COPIES && count * current().scope.copies <= MOST_COPIES

"At the first `iterate` of a `for`. If the collection can be counted through, this traces the whole loop."
function begin_for(frame::Frame, loop::Loop)
    locate(frame.code, loop.start)
    collection = evaluate(frame, frame.code.statements[loop.start].args[2].args[2])
    items = collection isa Choice ? nothing : items_in(collection)
    items === nothing && return trace_statement(frame, loop.start, loop.latch)
    lengths = vector_lengths(collection)
    next = counted_loop(frame, loop, items)
    are_identical(lengths, vector_lengths(collection)) ||
        refuse("this loop changes the length of the vector that it runs through. Use `while` and an index")
    return next
end

function counted_loop(frame::Frame, loop::Loop, items)
    count, before = item_count(items), copy(frame.registers)
    if !is_short(count)
        next = attempt(() -> roll(frame, loop, items))
        next isa Refusal || return next
        frame.registers = before
        count isa Int || throw(pin!(count) ? Retry() : next)
        count <= MOST_FORCED_COPIES || throw(next)
    end
    scope = current().scope
    outer_copies = scope.copies
    scope.copies *= max(count, 1)
    next = loop.step
    for k in 1:count
        lowest(next) == loop.step || break
        next = guarded(() -> counted_trip(frame, loop, items, k), frame, next, loop.step)
    end
    scope.copies = outer_copies
    return leaving(loop, next)
end

function counted_trip(frame::Frame, loop::Loop, items, k)
    frame.registers[loop.iteration] = each_alternative(item -> (item, nothing), item_at(items, k))
    return advance(frame, trace_statement(frame, loop.header, loop.step), loop.step)
end

plain_trip(frame::Frame, loop::Loop, limit::Int=loop.latch) =
    advance(frame, trace_statement(frame, loop.header, limit), limit)

"Makes a trip if `next` is `again`."
function guarded(trip, frame::Frame, next, again::Int)
    next isa Int && return trip()
    condition, others = separate(next, again)
    return fork(frame, condition, trip, others, again)
end

"What comes after a loop, if `next` came after its last trip."
function leaving(loop::Loop, next)
    exit = loop.latch + 1
    next isa Int && return max(next, exit)
    is_normal = Bool[position.index <= exit for position in next.values]
    all(is_normal) && return exit
    any(is_normal) || return next
    others = restricted(next, .!is_normal)
    return Choice(push!(others.conditions, any_holds(next.conditions[is_normal])), push!(others.values, Position(exit)))
end

"At the header of a `while`, or of a `for` that goes by `iterate`."
function run_loop(frame::Frame, loop::Loop)
    next, may_roll = loop.latch, true
    for trips in 1:MOST_FORCED_COPIES
        mark, before = Mark(), copy(frame.registers)
        if may_roll && loop.start == 0 && next isa Int && !is_short(trips - 1)
            rolled = attempt(() -> roll(frame, loop, nothing))
            rolled isa Refusal || return rolled
            frame.registers, may_roll = copy(before), false
        end
        frame.last_fork = 0
        after = guarded(() -> plain_trip(frame, loop), frame, next, loop.latch)
        lowest(after) == loop.latch || return after
        # A `for` whose iterator is constant goes on being unrolled, even if a traced `break` may leave it.
        if after isa Choice && (loop.start == 0 || frame.last_fork == loop.latch - 1)
            rewind(mark)
            frame.registers = before
            return guarded(() -> roll(frame, loop, nothing), frame, next, loop.latch)
        end
        next = after
    end
    refuse("this loop must be unrolled, but makes more than $MOST_FORCED_COPIES trips. Loop over an array or a range")
end

"Makes a loop of the program, which runs through `items` unless that is `nothing`."
function roll(frame::Frame, loop::Loop, items)
    code = frame.code
    # Where a trip ends if another is to follow.
    again = items === nothing ? loop.latch : loop.step
    live_again = copy(live_at(code, loop.header))
    items === nothing || union!(delete!(live_again, loop.iteration), live_at(code, loop.latch + 1))
    live = copy(live_again)
    for position in loop.header:loop.latch, successor in successors(code, position)
        successor > loop.latch && union!(live, live_at(code, successor))
    end
    registers, before = collect(live), copy(frame.registers)
    start = state_of(again, before, registers, live_again)

    last = carry(start, items === nothing ? nothing : item_count(items)) do state, counter
        frame.registers = copy(before)
        next = restore!(frame, registers, state)
        running = next isa Int ? true : separate(next, again)[1]
        if items === nothing
            next = while_trip(frame, loop, running)
        else
            running === true || record(:while, nothing, Node[lower(running)])
            next = counted_trip(frame, loop, items, counter)
        end
        needed = BitSet()
        for position in positions_in(next)
            union!(needed, position == again ? live_again : live_at(code, position))
        end
        state_of(next, frame.registers, registers, needed)
    end
    frame.registers = before
    return leaving(loop, restore!(frame, registers, last))
end

"A trip of a loop with no counter. The loop's own condition is the program's, if to test it changes nothing."
function while_trip(frame::Frame, loop::Loop, running)
    mark, before = Mark(), copy(frame.registers)
    if loop.body > loop.header
        proceeds = branch(running, () -> pure_condition(frame, loop, mark, before), () -> false)
        frame.registers = before
        if type_of(proceeds) === Bool && !(proceeds isa Choice)
            record(:while, nothing, Node[lower(proceeds)])
            return advance(frame, loop.body, loop.latch)
        end
        rewind(mark)
    end
    record(:while, nothing, Node[lower(running)])
    return plain_trip(frame, loop)
end

"Whether the condition of a `while` holds, or `nothing` if it has effects."
function pure_condition(frame::Frame, loop::Loop, mark::Mark, before::Vector{Any})
    frame.registers = copy(before)
    next = plain_trip(frame, loop, loop.body)
    exit = loop.latch + 1
    journal = current().journal
    issubset(positions_in(next), (loop.body, exit)) || return nothing
    for k in mark.change_count+1:length(journal)
        journal[k].object.serial <= mark.serial && return nothing
    end
    for register in live_after(frame.code, next)
        frame.registers[register] === before[register] || return nothing
    end
    return next isa Int ? next == loop.body : separate(next, loop.body)[1]
end
