# Turns what traced code throws, and the failures of its runs, into the exceptions that the caller sees.

const STATUSES = (
    BoundsError => :bounds,
    DimensionMismatch => :shape,
    DivideError => :arithmetic,
    InexactError => :assert,
    DomainError => :assert,
)

"""
The exception for the caller. One of the kinds that the library also finds, or with a traced value, is an `AccelError`.
"""
function failure_of(thrown::Thrown)
    exception = ordinary(thrown.exception)
    T = type_of(thrown.exception)
    kind = findfirst(pair -> T <: pair.first, STATUSES)
    exception isa Union{Unknown,AccelError} || kind !== nothing || return exception
    prefix = message_prefix(thrown.place)
    exception isa AccelError && return AccelError(exception.status, prefix * exception.message)
    words = String[part for part in fields_of(thrown.exception) if part isa String]
    T <: InexactError && (words = ["inexact conversion"])
    return AccelError(kind === nothing ? :assert : STATUSES[kind].second, prefix * join([string(T); words], ": "))
end

"The line of an error or of a plan that tells of an assertion or a `:check`."
const FAILURE_LINE = r"(?:\d+:\d+: )?assertion failed: #(\d+)|\d+:(\d{6}): .*"

function failure_in(line::AbstractString, instance::Instance)
    found = match(FAILURE_LINE, line)
    found === nothing && return nothing
    return instance.failures[found[1] === nothing ? parse(Int, found[2]) - CHECK_COLUMNS : parse(Int, found[1])]
end

"What to throw for the error of a run."
explained(error::AccelError, instance::Instance) =
    @something failure_in(error.message, instance) in_julia_terms(error, instance.files)

"A plan, with the user's files and exceptions."
function explained(plan::String, instance::Instance)
    describe(failure) = failure isa AccelError ? failure.message : sprint(showerror, failure)
    return with_files(replace(plan, FAILURE_LINE => line -> describe(failure_in(line, instance))), instance.files)
end
