# A few calls put what most need into the package's image. Without the library they are only traced.

"These stand for a user's functions."
module Samples

using LinearAlgebra

struct Point
    x::Float32
    y::Float32
end

mutable struct Model
    weights::Vector{Float64}
    steps::Int
end

function collatz(x)
    steps = 0
    while x > 1
        x = iseven(x) ? x ÷ 2 : 3x + 1
        steps += 1
    end
    return steps
end

function train!(model, a; rate=0.5)
    @assert size(a, 2) == length(model.weights) "there are $(size(a, 2)) columns"
    model.weights .-= rate .* (a' * tanh.(a * model.weights))
    model.steps += 1
    return norm(model.weights)
end

function running(x)
    total, y = 0, similar(x)
    for (k, e) in enumerate(x)
        e < 0 && break
        y[k] = total += e
    end
    return (; total, y, rest=view(y, 2:lastindex(y)))
end

calls() = [
    ((x, y) -> sum(x .* y), ones(Float32, 2), ones(Float32, 2)),
    ((x, y) -> (sum(x .* y), sqrt.(x .+ 1) .> y), ones(2), ones(2)),
    ((a, k) -> (a .- sum(a; dims=1)) ./ maximum(abs, a; dims=2) .+ k, ones(2, 3), 1),
    ((a, k) -> k .* a * a', ones(Float32, 2, 3), 2.0f0),
    (x -> (collatz.(x), cumsum(x), sort(x), argmax(x), x[x.>1]), [1, 2]),
    (x -> [x[i] - x[i-1] + rand() for i in 2:length(x)], ones(3)),
    (points -> map(p -> Point(p.y, exp(p.x)), points), [Point(1, 2)]),
    (train!, Model(ones(2), 0), ones(2, 2)),
    (running, ones(2)),
]

end

function warm_up()
    has_library = !isnothing(find_library())
    for (f, arguments...) in Samples.calls()
        roots = roots_of(f, arguments)
        if has_library
            compile(f; target="interp")(arguments...)
        else
            Tracing.trace_function(roots, Mode(; root_count=length(roots)); checks_domains=true)
        end
    end
end

if ccall(:jl_generating_output, Cint, ()) == 1
    warm_up()
    GC.gc()
    held_bytes[] = 0
end
