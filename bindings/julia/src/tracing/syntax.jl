"""
    @traced expression

Lets the `if`, `?:`, `&&`, `||`, `while` and `for` in an expression or a function depend on traced values. Only the
chosen arm of a branch runs, and a loop is a loop of the program, however many trips it makes. A variable keeps its
type from trip to trip. Where nothing is being traced, the code runs as ordinary Julia.
"""
macro traced(expression)
    esc(rewrite(macroexpand(__module__, expression), true, Enclosing()))
end

"The variables that hold the open constructs: all in this function, and those that a `break` would leave."
struct Enclosing
    all::Vector{Symbol}
    in_loop::Vector{Symbol}
end

Enclosing() = Enclosing([], [])

is_definition(x::Expr) = x.head in (:->, :function) || x.head == :(=) && Meta.isexpr(x.args[1], (:call, :where))

"`is_used` says whether anything needs the value of `x`."
rewrite(x, is_used::Bool, ::Enclosing) = x
function rewrite(x::Expr, is_used::Bool, enclosing::Enclosing)
    head, arguments = x.head, x.args
    head in (:quote, :meta, :inert) && return x
    is_definition(x) && return Expr(head, arguments[1], rewrite.(arguments[2:end], true, Ref(Enclosing()))...)
    branch(first, second) = rewrite_branch(arguments[1], first, second, is_used, enclosing)
    head in (:if, :elseif) && return branch(arguments[2], get(arguments, 3, nothing))
    head == :&& && return branch(arguments[2], false)
    head == :|| && return branch(true, arguments[2])
    is_chain = head == :comparison && !any(is_dotted, arguments[2:2:end])
    is_chain && return rewrite(unchained(arguments), is_used, enclosing)
    head in (:while, :for) && return rewrite_loop(x, enclosing)
    is_last(k) = k == length(arguments)
    rewritten = Expr(head, (rewrite(argument, head != :block || is_used && is_last(k), enclosing)
                            for (k, argument) in enumerate(arguments))...)
    left = head == :return ? enclosing.all : head in (:break, :continue) ? enclosing.in_loop : Symbol[]
    return isempty(left) ? rewritten : :($refuse_jump($(QuoteNode(head)), $(left...)); $rewritten)
end

is_dotted(operator) = startswith(string(operator), '.')

function unchained(chain)
    length(chain) == 3 && return Expr(:call, chain[2], chain[1], chain[3])
    middle = gensym(:middle)
    return :(let $middle = $(chain[3])
        $(chain[2])($(chain[1]), $middle) && $(unchained([middle; chain[4:end]]))
    end)
end

"The variables that some code assigns, and those whose arrays it changes."
struct Effects
    assigned::Vector{Symbol}
    changed::Vector{Symbol}
end

function effects_of(code...)
    effects = Effects(Symbol[], Symbol[])
    foreach(x -> note_effects(effects, x), code)
    setdiff!(effects.changed, effects.assigned)
    return effects
end

note_effects(::Effects, x) = nothing
function note_effects(effects::Effects, x::Expr)
    (is_definition(x) || x.head in (:quote, :generator)) && return
    operator = string(x.head)
    if endswith(operator, '=')
        note_target(effects, x.args[1], startswith(operator, '.'))
    elseif x.head == :call && length(x.args) > 1 && endswith(string(x.args[1]), '!')
        note_target(effects, x.args[2], true)
    end
    # These use `=` to bind a name of their own.
    binds(k, argument) = x.head in (:for, :let) && k == 1 || x.head == :tuple && Meta.isexpr(argument, :(=))
    foreach(((k, argument),) -> binds(k, argument) || note_effects(effects, argument), enumerate(x.args))
end

function note_target(effects::Effects, target, is_in_place::Bool)
    if target isa Symbol
        all(==('_'), string(target)) || union!(is_in_place ? effects.changed : effects.assigned, [target])
    elseif Meta.isexpr(target, (:tuple, :parameters))
        foreach(part -> note_target(effects, part, is_in_place), target.args)
    elseif Meta.isexpr(target, (:ref, :(::), :...))
        note_target(effects, target.args[1], is_in_place || target.head == :ref)
    end
end

# A name that is assigned in a `let` is the enclosing scope's variable if there is one, and else a new one that is not
# defined. So neither of these two makes a variable, nor sees a global.

function snapshot(names::Vector{Symbol})
    declarations = (:(false && ($name = nothing)) for name in names)
    return :(let
        $(declarations...)
        $Base.getindex($Any, $((:($(Expr(:isdefined, name)) ? $name : $(Unset())) for name in names)...))
    end)
end

function restore(names::Vector{Symbol}, values)
    new = gensym(:new)
    return :(let $new = $values
        $((:($new[$k] isa $Unset || ($name = $new[$k])) for (k, name) in enumerate(names))...)
    end)
end

"The code that starts a construct, which the variable `construct` then holds."
function opening(construct::Symbol, start, subject, effects::Effects)
    (; assigned, changed), values = effects, gensym(:values)
    return quote
        local $construct, $values
        $construct, $values = $start($subject, $(Tuple(assigned)), $(snapshot(assigned)), $(snapshot(changed)))
        $(restore(assigned, values))
    end
end

function rewrite_branch(condition, first, second, is_used::Bool, enclosing::Enclosing)
    branch, effects = gensym(:branch), effects_of(first, second)
    inside = Enclosing([enclosing.all; branch], [enclosing.in_loop; branch])
    function arm(code, finish)
        result = gensym(:result)
        # With no `else`, a traced branch has no value.
        kept = !is_used ? nothing : isnothing(second) ? :($is_traced($branch) ? nothing : $result) : result
        return Expr(:block, :(local $result = $(rewrite(code, is_used && !isnothing(second), inside))),
            restore(effects.assigned, :($finish($branch, $kept, $(snapshot(effects.assigned))))))
    end
    return Expr(:block, opening(branch, begin_branch, rewrite(condition, true, enclosing), effects),
        Expr(:if, :($runs_first($branch)), arm(first, end_first)),
        Expr(:if, :($runs_second($branch)), arm(second, end_second)),
        :($branch.result))
end

function rewrite_loop(x::Expr, enclosing::Enclosing)
    header, body = x.args
    if x.head == :for && header.head == :block
        return rewrite_loop(foldr((one, inner) -> Expr(:for, one, inner), header.args; init=body), enclosing)
    end
    loop, effects = gensym(:loop), x.head == :for ? effects_of(body) : effects_of(header, body)
    # The loop's own variable hides any other of its name.
    x.head == :for && setdiff!(effects.assigned, effects_of(Expr(:(=), header.args[1], nothing)).assigned)
    inside = Enclosing([enclosing.all; loop], [loop])
    closing = restore(effects.assigned, :($end_loop($loop, $(snapshot(effects.assigned)))))
    trip = Expr(:block, rewrite(body, false, inside), Expr(:if, :($is_traced($loop)), Expr(:block, closing, :(break))))
    if x.head == :while
        condition = :($proceeds($loop, $(rewrite(header, true, inside))))
        return Expr(:block, opening(loop, begin_loop, Unset(), effects), Expr(:while, condition, trip))
    end
    return Expr(:block, opening(loop, begin_loop, rewrite(header.args[2], true, enclosing), effects),
        Expr(:for, :($(header.args[1]) = $loop.trips), trip))
end
