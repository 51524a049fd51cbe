"""
Data-parallel array programs, compiled at run time for all CPU cores or an NVIDIA GPU.

    dot = Accel.compile((x, y) -> sum(x .* y))
    dot(ones(Float32, 1000), fill(2f0, 1000))
"""
module Accel

import Libdl, LinearAlgebra

export @traced, AccelError

const OPERATIONS = Symbol.(split("""
    assert compute generate iota zip_with unzip replicate take drop backpermute gather
    fold fold1 fold_all scanl scanr scanl1 scanr1 prescanl prescanr postscanl postscanr prescanl_total prescanr_total
    offsets fold_seg fold1_seg scanl_seg scanr_seg scanl1_seg scanr1_seg
    prescanl_seg prescanr_seg postscanl_seg postscanr_seg permute scatter compact expand sort_by_key
    extend stencil Clamp Wrap Mirror fft ifft foreign rsqrt erf erfc philox random_bits random_uniform random_normal
    grad value_and_grad jvp vjp jacobian hessian stop_gradient custom_jvp custom_vjp
    """))

@static VERSION >= v"1.11" && eval(Expr(:public, OPERATIONS..., :compile, :run!, :explain, :kernel_times, :version,
    :Program, :Target, :TargetArray, :threads, :memory_stats, :trim, :register_foreign, :remove_foreign,
    :export_library))

include("library.jl")
include("targets.jl")
include("memory.jl")
include("programs.jl")
include("foreign.jl")
include("operations.jl")
include("derivatives.jl")
include("compile.jl")
include("tracing/Tracing.jl")
include("instances.jl")
include("profiling.jl")
include("export.jl")
include("precompile.jl")

end
