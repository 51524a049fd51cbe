# What a call in the traced code means. The first of these that applies is done:
#
# 1. A built-in function is recorded, or evaluated.
# 2. If Julia would call a method of the user's, or of a package, that is interpreted.
# 3. A pure function of a library is simply called, if its arguments are constants that hold no code of the user's.
# 4. A *rule* stands in for the function: a primitive, which records operations, or a substitute, which is interpreted.
# 5. Base's own method is interpreted, down to the built-in functions if need be.

# In the signatures of rules, and in the search for Base's methods, these are the types of a `TracedArray` and of a
# list. Base has no methods for them but those that work on any array.
struct Stored{T,N} <: AbstractArray{T,N} end
struct Listed{T,N} <: AbstractArray{T,N} end

apparent(T) = T isa DataType && T <: Union{Stored,Listed} ? Array{eltype(T),ndims(T)} : T

function is_library(mod::Module)
    root = Base.moduleroot(mod)
    root === Base || root === Core || root === Core.Compiler || root === Accel && nameof(mod) !== :Samples ||
        root === LinearAlgebra || is_statistics(root) || root === Random
end

is_statistics(mod::Module) = nameof(mod) === :Statistics && parentmodule(mod) === mod

struct Rule
    signature::Type
    keywords::Vector{Symbol}
    implementation::Function
    is_primitive::Bool
    # Whether it applies even if all its arguments are constants.
    is_eager::Bool
end

"For each function or type, its rules. The first that fits is used."
const RULES = IdDict{Any,Vector{Rule}}()

"What a rule gives if the next one, or else Base's method, is to be tried."
struct Declined end

function rule_key(f)
    T = f isa Type ? Base.unwrap_unionall(f) : type_of(f)
    return T isa DataType ? T.name : nothing
end

const Keywords = Vector{Pair{Symbol,Any}}

function keyword(keywords::Keywords, name::Symbol)
    for (given, value) in keywords
        given === name && return Some{Any}(value)
    end
    return nothing
end

"""
    @primitive [eager] f(x::T, rest...; option=default) = body

A rule whose body runs as it is, on stand-ins. The types are those of the traced code. A parameter that is declared an
`AbstractArray`, `AbstractVector` or `AbstractMatrix` gets the `ArrayValue`, and such a value in the result becomes a
new array. To get the array itself, write `Union{AbstractArray}`. `(T::Type{<:Array})(...)` is a rule for a constructor.
"""
macro primitive(words...)
    (; callee, key, parameters, options, body) = parse_rule(words[end])
    bindings, guards = Any[], Any[]
    for (k, (name, T, is_rest)) in enumerate([callee; parameters])
        is_array = (Meta.isexpr(T, :curly) ? T.args[1] : T) in (:AbstractArray, :AbstractVector, :AbstractMatrix)
        convert = is_array ? contents : identity
        value = is_rest ? :(Any[$convert(_given[k]) for k in $k:length(_given)]) : :($convert(_given[$k]))
        push!(bindings, :($name = $value))
        is_array && push!(guards,
            :(all($has_contents, _given[$k:$(is_rest ? :(length(_given)) : k)]) || return $Declined()))
    end
    for (name, default) in options
        push!(bindings, :($name = @something $keyword(_keywords, $(QuoteNode(name))) Some{Any}($default)))
    end
    implementation = :((_given, _keywords) -> ($(guards...); let $(bindings...); $body end))
    return esc(add_rule_expression(key, callee, parameters, options, implementation, true, :eager in words))
end

"""
    @substitute [eager] f(x::T, rest...; option=default) = body

A rule whose body is ordinary Julia, which is traced in the place of `f`.
"""
macro substitute(words...)
    (; callee, key, parameters, options, body) = parse_rule(words[end])
    names = [is_rest ? :($name...) : name for (name, _, is_rest) in [callee; parameters]]
    keywords = isempty(options) ? () : (Expr(:parameters, [Expr(:kw, option...) for option in options]...),)
    implementation = Expr(:function, Expr(:call, gensym(:substitute), keywords..., names...), body)
    return esc(add_rule_expression(key, callee, parameters, options, implementation, false, :eager in words))
end

function parse_rule(definition::Expr)
    f, parts... = definition.args[1].args
    function parse_parameter(x)
        is_rest = Meta.isexpr(x, :...)
        is_rest && (x = x.args[1])
        x isa Symbol && return (x, :Any, is_rest)
        return (length(x.args) == 2 ? x.args[1] : gensym(), x.args[end], is_rest)
    end
    has_options = !isempty(parts) && Meta.isexpr(parts[1], :parameters)
    options = has_options ? [Tuple(option.args) for option in parts[1].args] : []
    callee = Meta.isexpr(f, :(::)) ? parse_parameter(f) : (gensym(), :(Core.Typeof($f)), false)
    parameters = [parse_parameter(part) for part in parts[1+has_options:end]]
    return (; callee, key=callee[2], parameters, options, body=definition.args[2])
end

function add_rule_expression(key, callee, parameters, options, implementation, is_primitive::Bool, is_eager::Bool)
    types = [is_rest ? :(Vararg{$T}) : T for (_, T, is_rest) in [callee; parameters]]
    names = Symbol[name for (name, _) in options]
    return :($add_rule($key, $Rule(Tuple{$(types...)}, $names, $implementation, $is_primitive, $is_eager)))
end

"`F` is the type of what is called, or a union of such."
function add_rule(F::Type, rule::Rule)
    for member in Base.uniontypes(F)
        T = Base.unwrap_unionall(member)
        if T.name === Base.unwrap_unionall(Type).name
            made = T.parameters[1]
            T = Base.unwrap_unionall(made isa TypeVar ? made.ub : made)
        end
        push!(get!(() -> Rule[], RULES, T.name), rule)
    end
end

apply(f, arguments...) = call(f, items_of(arguments))

function call(f, arguments::Vector{Any})
    f isa Choice && return each_alternative(chosen -> call(chosen, arguments), f)
    for (k, x) in enumerate(arguments)
        x isa Choice && !(f === setfield! && k == 3) || continue
        return each_alternative(chosen -> call(f, setindex!(copy(arguments), chosen, k)), x)
    end
    f isa Core.Builtin && return call_builtin(f, arguments)

    match = method_for(signature_of(f, arguments, false))
    match !== nothing && !is_library(match.method.module) && return interpret(match, f, arguments)

    trace = current()
    trace.scope.callee === nothing || return call_library(match, f, arguments)
    trace.scope.callee = name_of(f === Core.kwcall ? arguments[2] : f)
    result = call_library(match, f, arguments)
    trace.scope.callee = nothing
    return result
end

name_of(f) = f isa Type ? f : f isa Function ? nameof(f) : type_of(f)

function signature_of(f, arguments::Vector{Any}, is_generic::Bool)
    types = Any[f isa Type ? Core.Typeof(f) : type_of(f)]
    for x in arguments
        if is_generic && (x isa TracedArray || is_list(x))
            push!(types, (x isa TracedArray ? Stored : Listed){eltype(x.type),ndims(x.type)})
        else
            push!(types, x isa Type ? Core.Typeof(x) : type_of(x))
        end
    end
    return tuple_type(types)
end

function method_for(signature::Type)::Union{Nothing,Core.MethodMatch}
    trace = current()
    haskey(trace.methods, signature) && return trace.methods[signature]
    return trace.methods[signature] = find_method(signature, trace.world)
end

find_method(signature::Type, world::UInt) = Base._which(signature; world, raise=false)

function call_library(match::Union{Nothing,Core.MethodMatch}, f, arguments::Vector{Any})
    has_keywords = f === Core.kwcall
    callee, positional = has_keywords ? (arguments[2], arguments[3:end]) : (f, arguments)
    is_direct = is_plain(f) && are_plain(arguments)
    holder = rule_holder(callee)
    rules = get(RULES, rule_key(holder), nothing)
    if rules !== nothing
        result = call_rules(rules, holder, positional, has_keywords ? arguments[1] : (;), is_direct)
        result isa Declined || return result
    end
    match === nothing && raise(MethodError(ordinary_or(f, name_of(f)), signature_of(f, arguments, false)))
    refuse_if_impure(match.method, callee, positional)
    is_direct && !is_mutating(callee) && return call_directly(f, arguments)

    generic = method_for(signature_of(f, arguments, true))
    chosen = generic === nothing || generic.method === match.method || !is_library(generic.method.module) ? match :
        generic
    has_known_array(arguments) && !is_mutating(callee) || return interpret(chosen, f, arguments)
    result = attempt(() -> interpret(chosen, f, arguments))
    result isa Refusal || return result
    copies = Any[ordinary(x) for x in arguments]
    is_plain(f) && !holds(copies, Unknown()) && are_plain(copies) || throw(result)
    return call_directly(f, copies)
end

ordinary_or(x, otherwise) = is_constant(x) ? x : otherwise

function has_known_array(arguments::Vector{Any})
    for x in arguments
        x isa TracedArray && x.view === nothing || continue
        value = x.fields[1]
        value isa ArrayValue && value.known !== nothing && return true
    end
    return false
end

function call_rules(rules::Vector{Rule}, f, arguments::Vector{Any}, options, is_direct::Bool)
    signature, names = signature_of(f, arguments, true), fieldnames(type_of(options))
    for rule in rules
        (rule.is_eager || !is_direct) && signature <: rule.signature || continue
        isempty(names) || issubset(names, rule.keywords) || continue
        given = pushfirst!(copy(arguments), f)
        if rule.is_primitive
            keywords = Pair{Symbol,Any}[Pair{Symbol,Any}(names[k], get_field(options, k)) for k in 1:length(names)]
            result = as_objects(rule.implementation(given, keywords))
        elseif isempty(names)
            result = call(rule.implementation, given)
        else
            result = call(Core.kwcall, pushfirst!(given, options, rule.implementation))
        end
        result isa Declined || return result
    end
    return Declined()
end

"`x` with a new array for each `ArrayValue`."
function as_objects(x)
    x isa ArrayValue && return TracedArray(x)
    if x isa Tuple || x isa Composite && x.type <: NamedTuple && x.source == 0
        parts = Any[as_objects(part) for part in fields_of(x)]
        return are_identical(parts, fields_of(x)) ? x : construct(type_of(x), parts)
    end
    return x
end

"Whether `x` is a constant that can lead a library to no code of the user's."
function is_plain(x)
    x isa Union{Type,Symbol,String,Module,Int,Float64,Bool} && return true
    is_constant(x) || return false
    x isa Union{Array,Set,Dict} && return eltype(x) <: Union{Number,Symbol,String,Char} || all(is_plain, x)
    x isa Opaque && return true
    mod = parentmodule(typeof(x))
    is_library(mod) || return false
    x isa Function && (Base.moduleroot(mod) in (Accel, Random) || nameof(x) in IMPURE_FUNCTIONS) && return false
    for k in 1:nfields(x)
        !isdefined(x, k) || is_plain(getfield(x, k)) || return false
    end
    return true
end

function are_plain(values::Vector{Any})
    for x in values
        is_plain(x) || return false
    end
    return true
end

is_mutating(f) = f isa Function && endswith(String(nameof(f)), '!') && f !== (!)

function call_directly(f, arguments::Vector{Any})
    if !(f isa Type && f <: Exception || f === error || f === string) && any(is_unknown_text, arguments)
        refuse("a program has no strings. Return the numbers, and make the text outside the compiled function")
    end
    result = try
        Core._apply_iterate(iterate, f, arguments)
    catch error
        error isa Union{InterruptException,StackOverflowError} && rethrow()
        raise(error)
    end
    return adopt(result)
end

"Stands in a string for a traced value. Such a string can only be the message of an exception."
const UNKNOWN_TEXT = "⟨?⟩"

is_unknown_text(x) = x isa String && occursin(UNKNOWN_TEXT, x)

const IMPURE_MODULES = (Base.Libc, Base.Filesystem, Base.Sys, Base.CoreLogging, Base.Threads, Base.GC)
const IMPURE_FUNCTIONS = Set([:print, :println, :printstyled, :display, :show, :dump, :write, :read, :readline,
    :readlines, :readchomp, :eachline, :open, :run, :success, :time, :time_ns, :sleep, :include, :eval, :exit, :gensym,
    :task_local_storage, :current_task, :yield, :schedule, :gc_num, :objectid, :pointer, :unsafe_load, :Task,
    :rand, :randn])

function refuse_if_impure(method::Method, f, arguments::Vector{Any})
    if Base.moduleroot(method.module) === Random && !(f isa Type && !isempty(arguments))
        refuse("a program draws with `rand`, `randn`, `randexp`, `randperm` and `shuffle`, without a generator or a " *
               "seed. Call `Random.seed!` before the compiled function, or use Accel.random_uniform")
    elseif method.module in IMPURE_MODULES || name_of(f) in IMPURE_FUNCTIONS || holds(arguments, ENV)
        refuse("a program can't print, use files or tasks, or ask about the outside world. Move this out of the " *
               "compiled function")
    end
end
