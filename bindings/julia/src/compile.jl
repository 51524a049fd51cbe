# Julia functions as programs. Only the outermost layer of a call is compiled for each function, to give it its type.

"The programs that one function has been traced to, with the latest used first."
struct Cache
    name::String
    target::Target
    options::String
    instances::Vector{Any}
    lock::ReentrantLock
end

struct Compiled{F} <: Function
    f::F
    cache::Cache
end

"""
    compile(f; target, math, checks, fusion, precompile)

A function that does what `f` does, in fused and parallel code. `f` is traced at the first call with each combination
of argument types, and the program is then good for all sizes, and for all values of what `f` reads.

`target` is a `Target` or its spec. `math` is `:strict`, `:sums`, `:default` or `:fast`; with `:sums` a multiply is
fused with an add only where Base may do so. `checks=false` leaves indices and domains unchecked, and `fusion=false`
stores every intermediate array. `precompile=:all` also compiles the versions for unusual sizes at the first call.
"""
function compile(f::F; target=nothing, math=:sums, options...) where {F}
    return Compiled{Core.Typeof(f)}(f, Cache(f, Target(target), Pair{Symbol,Any}[:math => math, options...]))
end

Base.@nospecializeinfer function Cache(@nospecialize(f), target::Target, options::Vector{Pair{Symbol,Any}})
    name = f isa Function ? String(nameof(f)::Symbol) : ""
    return Cache(Base.isidentifier(name) ? name : "main", target, option_text(options), [], ReentrantLock())
end

Base.show(io::IO, ::MIME"text/plain", compiled::Compiled) = show(io, compiled)
Base.show(io::IO, compiled::Compiled) = print(io, "Accel.compile(", compiled.f, ")")

function (compiled::Compiled)(arguments::Vararg{Any,N}; keywords...) where {N}
    f, given = isempty(keywords) ? (compiled.f, arguments) : (Core.kwcall, (values(keywords), compiled.f, arguments...))
    is_on_target(given) &&
        return typed(target_type(result_type(f, given)), call_compiled(compiled.cache, f, given, true))
    return typed(result_type(f, given), call_compiled(compiled.cache, f, given, false))
end

function run!(compiled::Compiled, outputs, arguments...)
    run_compiled(compiled.cache, compiled.f, arguments, outputs)
    return outputs
end

is_on_target(argument) = argument isa TargetArray
is_on_target(record::Record) = any(map(is_on_target, values(record)))

"The type that the function sees."
apparent_type(x) = Core.Typeof(x)
apparent_type(::TargetArray{T,N}) where {T,N} = Array{T,N}
apparent_type(tuple::Tuple) = is_on_target(tuple) ? Tuple{map(apparent_type, tuple)...} : typeof(tuple)
apparent_type(record::NamedTuple) =
    is_on_target(record) ? NamedTuple{keys(record),apparent_type(values(record))} : typeof(record)

result_type(f::F, arguments::Tuple) where {F} = Core.Compiler.return_type(f, Tuple{map(apparent_type, arguments)...})

"The type of a result whose arrays stay on the target."
Base.@assume_effects :foldable function target_type(T::Type)
    isconcretetype(T) || return Any
    T <: AbstractArray && !isbitstype(T) && eltype(T) <: Element && return TargetArray{eltype(T),ndims(T)}
    T <: Record || return T
    fields = Tuple{Any[target_type(F) for F in fieldtypes(T)]...}
    return !isconcretetype(fields) ? Any : T <: Tuple ? fields : NamedTuple{fieldnames(T),fields}
end

"`result` as the `T` that Julia infers for the function. A rule may have made a `Matrix` for a `Diagonal`, say."
function typed(::Type{T}, @nospecialize(result)) where {T}
    isconcretetype(T) || T !== Union{} && T <: Union{Nothing,Number,CartesianIndex} || return narrowed(result)
    return (result isa T ? result : convert(T, Base.inferencebarrier(result)))::T
end

"Where inference can't tell the type of an array's elements, Base finds it from those that it has."
narrowed(@nospecialize(result)) = result isa Array && Base.isbitsunion(eltype(result)) ? map(identity, result) : result
