"""
    Target()
    Target(spec; stream)

Where programs run: by default all CPU cores, or else as a spec such as `"native:threads=4"` or `"ptx"` says.

A `ptx` target queues its runs and copies on `stream`, if one is given. That is a `CUstream`, as a `Ptr`, and must
outlive the target and its programs and arrays.
"""
mutable struct Target
    const handle::Handle

    function Target(spec::Union{AbstractString,Nothing}=nothing; stream::Union{Ptr,Nothing}=nothing)
        out = Ref(C_NULL)
        if !isnothing(stream)
            @checked @blocking acc_target_create_on_stream(
                something(spec, "ptx")::Cstring, stream::Handle, out::Ptr{Handle})
        elseif isnothing(spec)
            @checked @c acc_target_default(out::Ptr{Handle})
        else
            @checked @blocking acc_target_create(spec::Cstring, out::Ptr{Handle})
        end
        return finalizer(target -> @c(acc_target_release(target::Handle)::Cvoid), new(out[]))
    end
end

Target(target::Target) = target

Base.unsafe_convert(::Type{Handle}, target::Target) = target.handle

function Base.show(io::IO, target::Target)
    description = GC.@preserve target unsafe_string(@c acc_target_description(target::Handle)::Cstring)
    print(io, "Accel.Target(", description, ")")
end

"How many CPU threads work on a run."
threads(target::Target=Target()) = Int(@c acc_target_threads(target::Handle)::Int32)

"The target's bytes `in_use`, at their `peak`, `cached` and its `limit`, and its buffer `requests` and `allocations`."
function memory_stats(target::Target=Target())
    stats = Ref{NTuple{6,UInt64}}()
    @checked @c acc_target_memory_stats(target::Handle, stats::Ptr{Cvoid}, sizeof(stats)::Csize_t)
    return NamedTuple{(:in_use, :peak, :cached, :limit, :requests, :allocations)}(clamp.(stats[], Int))
end

"Gives the memory that the target keeps for reuse back to the system, and returns the number of bytes."
trim(target::Target=Target()) = Int(@blocking acc_target_trim(target::Handle)::Csize_t)
