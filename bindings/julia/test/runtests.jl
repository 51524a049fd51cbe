# Statistics comes with Julia, but to name it as a dependency would need a registry.
push!(LOAD_PATH, "@stdlib")

using Accel, LinearAlgebra, Random, Statistics, Test

include("support.jl")

const FILES = ["scalars", "arrays", "reductions", "language", "control", "state", "everyday", "generated", "calls",
    "derivatives", "foreign", "export", "kernels", "manners"]

@testset "Accel" verbose = true begin
    @testset "$file" for file in (isempty(ARGS) ? FILES : ARGS)
        include("$file.jl")
    end
end
