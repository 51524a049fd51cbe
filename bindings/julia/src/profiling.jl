# What a program was compiled to, and where its time goes.

"""
    explain(f, arguments...; form=:plan)
    explain(program; form=:plan)

The kernels, stored arrays and checks that a function is compiled to for these arguments, as a string. The other forms
are `:ir`, `:llvm` and `:assembly`.
"""
function explain(program::Program; form::Symbol=:plan)
    code, out = findfirst(==(form), (:plan, :ir, :llvm, :assembly)), Ref{Ptr{UInt8}}()
    isnothing(code) && throw(ArgumentError("the forms are :plan, :ir, :llvm and :assembly, not :$form"))
    @checked @blocking acc_program_explain(program::Handle, (code - 1)::Int32, out::Ptr{Ptr{UInt8}})
    text = unsafe_string(out[])
    @c acc_string_release(out[]::Ptr{UInt8})::Cvoid
    return text
end

function explain(compiled::Compiled, @nospecialize(arguments...); form::Symbol=:plan)
    roots = roots_of(compiled.f, arguments)
    mode = Mode(; root_count=length(roots), is_on_target=is_on_target(arguments))
    (; instance) = find_call(compiled.cache, roots, mode)
    text = explain(instance.program; form)
    return form == :plan ? Tracing.explained(text, instance) : text
end

"""
    kernel_times(f, arguments...)

Calls a compiled function or a `Program` once, and returns the `name`, `launches` and `seconds` of each kernel.
"""
kernel_times(program::Program, arguments...) = profiled(() -> program(arguments...), program)

function profiled(run, program::Program)
    @c acc_program_set_profiling(program::Handle, true::Bool)::Cvoid
    try
        run()
        return map(0:Int(@c acc_program_kernel_count(program::Handle)::Csize_t)-1) do k
            stats = Ref{Tuple{Cstring,UInt64,Float64}}()
            @checked @c acc_program_kernel_stats(program::Handle, k::Csize_t, stats::Ptr{Cvoid}, sizeof(stats)::Csize_t)
            (name=unsafe_string(stats[][1]), launches=Int(stats[][2]), seconds=stats[][3])
        end
    finally
        @c acc_program_set_profiling(program::Handle, false::Bool)::Cvoid
    end
end

function kernel_times(compiled::Compiled, arguments...)
    roots = roots_of(compiled.f, arguments)
    mode = Mode(; root_count=length(roots), is_on_target=is_on_target(arguments))
    return with_call(compiled.cache, roots, mode) do call
        times = profiled(() -> perform(call), call.instance.program)
        [(; kernel..., name=Tracing.explained(kernel.name, call.instance)) for kernel in times]
    end
end
