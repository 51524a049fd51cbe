"""
Data-parallel array programs, compiled at run time for all CPU cores or an NVIDIA GPU.

    dot = Accel.compile((x, y) -> sum(x .* y))
    dot(ones(Float32, 1000), fill(2f0, 1000))
"""
module Accel

import Libdl, LinearAlgebra

export @traced, AccelError
public compile, run!, explain, kernel_times, version, Program, Target, TargetArray, threads, memory_stats, trim
public register_foreign, remove_foreign

include("library.jl")
include("targets.jl")
include("memory.jl")
include("programs.jl")
include("foreign.jl")

include("tracing/Tracing.jl")
using .Tracing
using .Tracing: Instance, Parameter, instantiate, in_julia_terms, is_tracing, with_files
eval(Expr(:public, setdiff(names(Tracing), [:Tracing, Symbol("@traced")])...))

include("compile.jl")
include("profiling.jl")
include("precompile.jl")

end
