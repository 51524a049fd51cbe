# Exporting programs and compiled functions as a C library.

"""
    export_library(name, folder, entries...; shared=false, ptx=false, cpu, cc)

Writes `name.h` and `libname.a` to `folder`: a C library that needs neither Julia nor Accel's compiler. An entry is
`:dot => program`, or `:dot => (f, arguments...)` for a compiled function and examples of its arguments, and becomes the
C function `name_dot`.
"""
function export_library(name::AbstractString, folder::AbstractString, entries::Pair...; shared::Bool=false, settings...)
    names = String[string(first(entry)) for entry in entries]
    programs = Program[exported_program(name, last(entry)) for (name, entry) in zip(names, entries)]
    text = option_text(Pair{Symbol,Any}[:library => shared ? :shared : :static, settings...])
    handles = Handle[program.handle for program in programs]
    GC.@preserve programs @checked @blocking acc_export(
        name::Cstring, handles::Ptr{Handle}, names::Ptr{Cstring}, length(names)::Csize_t, folder::Cstring, text::Cstring)
    return
end

exported_program(::String, program::Program) = program

function exported_program(name::String, call::Tuple{Compiled,Vararg})
    (; f, cache), arguments = first(call), Base.tail(call)
    return Tracing.standalone_program(name, roots_of(f, arguments), cache.target, cache.options)
end

exported_program(::String, other) = throw(ArgumentError(
    "an entry is a `Program`, or a tuple of a compiled function and examples of its arguments, not a $(typeof(other))"))
