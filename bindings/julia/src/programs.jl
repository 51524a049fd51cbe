# Compiled code, and how it is run.

# A run that is expected to be shorter than this keeps its thread, and does not yield.
const BRIEF_NANOSECONDS = 5_000_000

# How long a longer one keeps other tasks of its thread waiting.
const POLL_SECONDS = 0.0005

"""
    Program(source; target, entry, math, checks, fusion)

A program in Accel's own language, which is called like a function. Arrays are passed as they lie in memory, so
their axes are reversed: an `m × n` matrix is an `f32[n, m]`. Several results come as one flat tuple.
"""
mutable struct Program <: Function
    const handle::Handle
    const result::Type
    # Without a loop, a run takes no longer than one with larger arguments.
    const has_loops::Bool
    # The inputs that follow the arguments.
    const constants::Vector{TargetArray}
    @atomic largest_brief_size::Float64

    function Program(handle::Handle, @nospecialize(result::Type), has_loops::Bool, constants=TargetArray[])
        program = new(handle, result, has_loops, constants, -1)
        return finalizer(program -> @c(acc_program_release(program::Handle)::Cvoid), program)
    end
end

function Program(source::AbstractString; target=nothing, options...)
    out = Ref(C_NULL)
    @checked @blocking acc_program_build(
        Target(target)::Handle, source::Cstring, option_text(options)::Cstring, out::Ptr{Handle})
    types = map(0:Int(@c acc_program_output_count(out[]::Handle)::Csize_t)-1) do k
        T = ELEMENTS[@c acc_program_output_dtype(out[]::Handle, k::Csize_t)::Int32]
        rank = Int(@c acc_program_output_rank(out[]::Handle, k::Csize_t)::Int32)
        rank == 0 ? T : Array{T,rank}
    end
    has_loops = occursin(r"\b(while|for|loop)\b", source)
    return Program(out[], length(types) == 1 ? only(types) : Tuple{types...}, has_loops)
end

function option_text(@nospecialize(options))
    spelled(value) = value === true ? "on" : value === false ? "off" : string(value)
    return join(String["$key=$(spelled(value))" for (key, value) in options], ",")
end

Base.unsafe_convert(::Type{Handle}, program::Program) = program.handle

Base.show(io::IO, ::MIME"text/plain", program::Program) = show(io, program)
function Base.show(io::IO, program::Program)
    name = GC.@preserve program unsafe_string(@c acc_program_name(program::Handle)::Cstring)
    print(io, "Accel.Program(", name, ")")
end

(program::Program)(arguments...) = execute(program, arguments)

"""
    run!(f, outputs, arguments...)

Calls a compiled function or a `Program`, and writes its results into `outputs`: an array, a `Ref` for a scalar, or a
tuple of those. An output may also be an argument.
"""
run!(program::Program, outputs, arguments...) = execute!(program, outputs, arguments)

function execute(program::Program, arguments::Tuple)
    inputs, count = Views(), @c acc_program_output_count(program::Handle)::Csize_t
    results = Results(fill(C_NULL, count), is_on_target(arguments), 0)
    try
        add!(inputs, arguments)
        launch(program, inputs, results.handles, nothing, problem_size(arguments))
        return take_result(results, program.result)
    finally
        release(inputs)
        foreach(release, results.handles)
    end
end

function execute!(program::Program, outputs, arguments::Tuple)
    inputs, written = Views(), Views(; are_written=true)
    try
        add!(inputs, arguments)
        add!(written, outputs)
        launch(program, inputs, written.handles, written, problem_size(arguments))
        return outputs
    finally
        release(inputs)
        release(written)
    end
end

is_on_target(argument) = argument isa TargetArray
is_on_target(record::Record) = any(is_on_target, record)

problem_size(_) = 0.0
problem_size(array::Union{AbstractArray,TargetArray}) = Float64(length(array))
problem_size(number::Real) = abs(Float64(number))
problem_size(::AbstractFloat) = 0.0
problem_size(record::Record) = reduce(+, map(problem_size, values(record)); init=0.0)

"Runs `program` into the views that are `written`, or if there are none puts new arrays in `outputs`."
function launch(program::Program, inputs::Views, outputs::Vector{Handle}, written::Union{Views,Nothing}, size::Float64)
    is_brief = !program.has_loops && size <= program.largest_brief_size
    run() = (is_brief ? run_here : run_in_background)(program, inputs.handles, outputs, !isnothing(written))
    foreach(constant -> add!(inputs, constant), program.constants)
    collect_if_due()
    started = time_ns()
    GC.@preserve inputs written if isnothing(written)
        making_room(run)
    else
        run()
    end
    was_brief = time_ns() - started < BRIEF_NANOSECONDS
    was_brief == is_brief || @atomic program.largest_brief_size = was_brief ? size : -1.0
    return
end

function run_here(program::Program, inputs::Vector{Handle}, outputs::Vector{Handle}, are_given::Bool)
    m, n = length(inputs), length(outputs)
    if are_given
        @checked @blocking acc_run_into(
            program::Handle, inputs::Ptr{Handle}, m::Csize_t, outputs::Ptr{Handle}, n::Csize_t)
    else
        @checked @blocking acc_run(program::Handle, inputs::Ptr{Handle}, m::Csize_t, outputs::Ptr{Handle}, n::Csize_t)
    end
end

function run_in_background(program::Program, inputs::Vector{Handle}, outputs::Vector{Handle}, are_given::Bool)
    m, n, task = length(inputs), length(outputs), Ref(C_NULL)
    try
        if are_given
            @checked @c acc_run_into_async(
                program::Handle, inputs::Ptr{Handle}, m::Csize_t, outputs::Ptr{Handle}, n::Csize_t, task::Ptr{Handle})
        else
            @checked @c acc_run_async(program::Handle, inputs::Ptr{Handle}, m::Csize_t, task::Ptr{Handle})
        end
        # Ctrl-C is thrown between the waits, never out of the library.
        while !disable_sigint(() -> @blocking acc_task_wait(task[]::Handle, POLL_SECONDS::Cdouble)::Bool)
            yield()
        end
        if are_given
            @checked @c acc_task_result(task[]::Handle, C_NULL::Ptr{Handle}, 0::Csize_t)
        else
            @checked @c acc_task_result(task[]::Handle, outputs::Ptr{Handle}, n::Csize_t)
        end
    finally
        # This cancels a run that is still going and waits for it, so its arrays may then be collected.
        disable_sigint(() -> @blocking acc_task_release(task[]::Handle)::Cvoid)
    end
end
