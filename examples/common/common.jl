# What the Julia examples share, none of which is needed to use Accel.

include("console.jl")
include("tables.jl")
include("pictures.jl")
