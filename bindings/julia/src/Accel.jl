"""
Data-parallel array programs, compiled at run time for all CPU cores or an NVIDIA GPU.

    dot = Accel.compile((x, y) -> sum(x .* y))
    dot(ones(Float32, 1000), fill(2f0, 1000))
"""
module Accel

import Libdl, LinearAlgebra
using Base.Broadcast: Broadcasted

export @traced, AccelError
public compile, run!, explain, kernel_times, version, Program, Target, TargetArray, threads, memory_stats, trim
public Scalar, TracedArray, assert, compute, generate, iota, zip_with, unzip, replicate, take, drop, backpermute, gather
public fold, fold1, fold_all, scanl, scanr, scanl1, scanr1, prescanl, prescanr, postscanl, postscanr
public prescanl_total, prescanr_total, offsets, fold_seg, fold1_seg, scanl_seg, scanr_seg, scanl1_seg, scanr1_seg
public prescanl_seg, prescanr_seg, postscanl_seg, postscanr_seg, permute, scatter, compact, expand, sort_by_key
public extend, stencil, Clamp, Wrap, Mirror, fft, ifft, foreign, register_foreign, remove_foreign
public rsqrt, erf, erfc, philox, random_bits, random_uniform, random_normal

include("library.jl")
include("targets.jl")
include("memory.jl")
include("programs.jl")
include("foreign.jl")

# This code runs once for each program, so compiling it for each type would take longer than it saves.
@nospecialize
include("tracing/builder.jl")
include("tracing/values.jl")
include("tracing/scalars.jl")
include("tracing/conversions.jl")
include("tracing/ranges.jl")
include("tracing/arrays.jl")
include("tracing/indexing.jl")
include("tracing/broadcast.jl")
include("tracing/iterators.jl")
include("tracing/reductions.jl")
include("tracing/algebra.jl")
include("tracing/language.jl")
include("tracing/control.jl")
include("tracing/foreign.jl")
include("tracing/syntax.jl")
@specialize

include("compile.jl")
include("precompile.jl")

end
