# Errors and plans in the user's terms: their files and lines, and their way of indexing.

# The user's file and line for each return address that has been seen.
const places = Base.Lockable(Dict{Ptr{Cvoid},Union{Nothing,Tuple{String,Int}}}())

function users_place(address)
    for frame in StackTraces.lookup(address)
        file = string(frame.file)
        is_base = isabspath(file) ? occursin(r"/julia/(base|stdlib)/", file) : endswith(file, ".jl")
        is_users = !frame.from_c && frame.line > 0 && !is_base && !startswith(file, dirname(@__DIR__))
        is_users && return (basename(file), Int(frame.line))
    end
    return nothing
end

"Makes the following operations belong to the user's line that is being traced."
function locate()
    trace = current()
    for address in backtrace()
        place = address isa Ptr ? @lock(places, get!(() -> users_place(address), places[], address)) :
                users_place(address)
        isnothing(place) && continue
        file, line = place
        file in trace.files || push!(trace.files, file)
        column = findfirst(==(file), trace.files)::Int
        return @c acc_builder_set_position(trace.builder::Handle, line::UInt32, column::UInt32)::Cvoid
    end
end

function with_files(text::String, files::Vector{String})
    return replace(text, r"(?:^|(?<= at )|(?<=: ))\d+:\d+\b" => function (position)
        line, column = parse.(Int, split(position, ':'))
        column in eachindex(files) ? "$(files[column]):$line" : position
    end)
end

"The error of a run, with one-based indices and column-major shapes."
function in_julia_terms(error::AccelError, files::Vector{String})
    message = with_files(error.message, files)
    error.status in (:shape, :bounds, :memory) || return AccelError(error.status, message)
    numbers(text) = [parse(Int128, found.match) for found in eachmatch(r"-?\d+", text)]
    function on_axis(text)
        index, axis, shape... = numbers(text)
        "index $(index + 1) is out of bounds for dimension $(length(shape) - axis) of size $(Tuple(reverse(shape)))"
    end
    return AccelError(error.status, replace(message,
        r"index -?\d+ is out of bounds for axis \d+ of shape \[[\d, ]*\]" => on_axis,
        r"index \[[-\d, ]*\]" => text -> "index [$(join(reverse(numbers(text)) .+ 1, ", "))]",
        r"range -?\d+\.\.-?\d+" => text -> "range $(numbers(text)[1] + 1):$(numbers(text)[2])",
        r"axis \d+ of shape \[[\d, ]*\]" => function (text)
            axis, shape... = numbers(text)
            "dimension $(length(shape) - axis) of size $(Tuple(reverse(shape)))"
        end,
        r" along axis \d+" => "",
        r"\[[-\d, ]*\]" => text -> string(Tuple(reverse(numbers(text))))))
end
