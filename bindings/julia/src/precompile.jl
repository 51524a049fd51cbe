# Where the library is at hand while the package is precompiled, a few calls put the tracer into the package's image.

function warm_up()
    @traced function example(x, a)
        y, n = x .* 2 .+ sqrt.(abs.(x)) ./ a, 0
        while n < 2 && any(y .> 0)
            y = map(v -> v > 1 ? v - 1 : -v, y)
            n += 1
        end
        return sum(y; dims=1), maximum(y), cumsum(y[:, 1]), [x[i, 1] for i in 1:size(x, 1)]
    end
    for T in (Float32, Float64)
        compile(example; target="interp")(ones(T, 2, 3), one(T))
        compile((x, y) -> sum(x .* y); target="interp")(ones(T, 2), ones(T, 2))
    end
    Program("pub fn main(x: i64[n]) { x }"; target="interp")([1])
end

if Base.generating_output() && !isnothing(find_library())
    warm_up()
    GC.gc()
    held_bytes[] = 0
    @lock places empty!(places[])
end
