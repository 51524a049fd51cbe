# Calls of foreign functions.

"""
    foreign(name, like, arguments...; fallback)

What the function that [`register_foreign`](@ref) has provided gives for `arguments`. The result has the types and sizes
of `like`, which is an array, a number or a tuple of them, and whose elements are never computed.

Where the target has no such function, and inside element functions, `fallback(arguments...)` is traced instead.
"""
function foreign(name::AbstractString, like, arguments...; fallback=nothing)
    T, label = form(like), text(String(name))
    provided() = located_call("foreign", label, lower(like), lower(arguments))
    isnothing(fallback) && return lift(T, provided())
    @c acc_builder_begin_if(builder()::Handle, call("has_foreign", label)::Value)::Cvoid
    @c acc_builder_begin_else(builder()::Handle, provided()::Value)::Cvoid
    enter_region()
    otherwise = lower(conform(T, fallback(arguments...)))
    leave_region()
    return lift(T, @build acc_builder_end_if(otherwise::Value))
end
