# Compiled code, and how it is run.

# A run that is expected to be shorter than this keeps its thread, and does not yield.
const BRIEF_NANOSECONDS = 5_000_000

# How long a longer one keeps other tasks of its thread waiting.
const POLL_SECONDS = 0.0005

"""
    Program(source; target, entry, math, checks, fusion, precompile)

A program in Accel's own language, which is called like a function. Arrays are passed as they lie in memory, so
their axes are reversed: an `m × n` matrix is an `f32[n, m]`. Several results come as one flat tuple.
"""
mutable struct Program <: Function
    const handle::Handle
    # Without a loop, a run takes no longer than one with larger arguments.
    const has_loops::Bool
    @atomic largest_brief_size::Float64

    function Program(handle::Handle, has_loops::Bool)
        program = new(handle, has_loops, -1)
        return finalizer(program -> @c(acc_program_release(program::Handle)::Cvoid), program)
    end
end

function Program(source::AbstractString; target=nothing, options...)
    out = Ref(C_NULL)
    @checked @blocking acc_program_build(
        Target(target)::Handle, source::Cstring, option_text(Pair{Symbol,Any}[options...])::Cstring, out::Ptr{Handle})
    return Program(out[], occursin(r"\b(while|for|loop)\b", source))
end

function option_text(options::Vector{Pair{Symbol,Any}})
    spelled(value) = value === true ? "on" : value === false ? "off" : string(value)
    return join(String["$key=$(spelled(value))" for (key, value) in options], ",")
end

Base.unsafe_convert(::Type{Handle}, program::Program) = program.handle

Base.show(io::IO, ::MIME"text/plain", program::Program) = show(io, program)
function Base.show(io::IO, program::Program)
    name = GC.@preserve program unsafe_string(@c acc_program_name(program::Handle)::Cstring)
    print(io, "Accel.Program(", name, ")")
end

function (program::Program)(@nospecialize(arguments...))
    inputs, stay_on_target = Views(), is_on_target(arguments)::Bool
    try
        add!(inputs, arguments)
        outputs = with_new_results(program, inputs) do results
            map(0:length(results.handles)-1) do k
                T = ELEMENTS[@c acc_program_output_dtype(program::Handle, k::Csize_t)::Int32]
                rank = Int(@c acc_program_output_rank(program::Handle, k::Csize_t)::Int32)
                Some{Any}(take_result(results, T, rank, Int[], stay_on_target && rank > 0))
            end
        end
        return length(outputs) == 1 ? something(outputs[1]) : Tuple(Any[something(output) for output in outputs])
    finally
        release(inputs)
    end
end

"""
    run!(f, outputs, arguments...)

Calls a compiled function or a `Program`, and writes its results into `outputs`: an array, a `Ref` for a scalar, or a
tuple of those. An output may also be an argument.
"""
function run!(program::Program, @nospecialize(outputs), @nospecialize(arguments...))
    inputs, written = Views(), Views(; are_written=true)
    try
        add!(inputs, arguments)
        add!(written, outputs)
        launch(program, inputs, written.handles, written)
        return outputs
    finally
        release(inputs)
        release(written)
    end
end

"Runs `program`, and gives what `take` makes of its `Results`."
function with_new_results(take, program::Program, inputs::Views)
    results = Results(fill(C_NULL, @c acc_program_output_count(program::Handle)::Csize_t), 0)
    try
        launch(program, inputs, results.handles, nothing)
        return take(results)
    finally
        foreach(release, results.handles)
    end
end

"Runs `program` into the views that are `written`, or if there are none puts new arrays in `outputs`."
function launch(program::Program, inputs::Views, outputs::Vector{Handle}, written::Union{Views,Nothing})
    size = inputs.problem_size
    is_brief = !program.has_loops && size <= program.largest_brief_size
    run() = (is_brief ? run_here : run_in_background)(program, inputs.handles, outputs, !isnothing(written))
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
