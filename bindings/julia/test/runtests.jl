using Accel, LinearAlgebra, Test

include("support.jl")

const FILES = ["scalars", "arrays", "reductions", "language", "control", "calls", "foreign", "kernels", "manners"]

@testset "Accel" verbose = true begin
    @testset "$file" for file in (isempty(ARGS) ? FILES : ARGS)
        include("$file.jl")
    end
end
