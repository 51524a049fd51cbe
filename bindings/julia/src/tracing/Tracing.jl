"Turns a Julia function into a program, by calling it on values that record what is done to them."
module Tracing

# This code runs once for each program, so to compile it would take far longer than to interpret it.
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false
@nospecialize

import LinearAlgebra
using Base.Broadcast: Broadcasted
using ..Accel: @blocking, @c, @checked, AccelError, Compound, ELEMENTS, ELEMENT_NAMES, Element, Handle, Program, Record
using ..Accel: Target, TargetArray, assemble, dtype, field_types

export @traced, Scalar, TracedArray, assert
export compute, generate, iota, zip_with, unzip, replicate, take, drop, backpermute, gather
export fold, fold1, fold_all, scanl, scanr, scanl1, scanr1, prescanl, prescanr, postscanl, postscanr
export prescanl_total, prescanr_total, offsets, fold_seg, fold1_seg, scanl_seg, scanr_seg, scanl1_seg, scanr1_seg
export prescanl_seg, prescanr_seg, postscanl_seg, postscanr_seg, permute, scatter, compact, expand, sort_by_key
export extend, stencil, Clamp, Wrap, Mirror, fft, ifft, foreign
export rsqrt, erf, erfc, philox, random_bits, random_uniform, random_normal

include("builder.jl")
include("positions.jl")
include("values.jl")
include("scalars.jl")
include("conversions.jl")
include("ranges.jl")
include("arrays.jl")
include("indexing.jl")
include("broadcast.jl")
include("iterators.jl")
include("reductions.jl")
include("algebra.jl")
include("language.jl")
include("control.jl")
include("foreign.jl")
include("syntax.jl")
include("entry.jl")

end
