let a = numbers(Float32, 3, 5), c = numbers(Int8, 2, 3, 4), v = numbers(Int, 7), none = zeros(Int32, 0, 2)
    # Composing affine maps is associative, but not commutative.
    compose((p, q), (r, s)) = (p * r, q * r + s)

    @testset "reduce and mapreduce" begin
        @like_base compiled (a, c, v, none) begin
            (sum(a), sum(c), sum(a .> 0), sum(abs2, v), prod(v .+ 6), sum(v; init=0.5), sum(none), prod(none))
            (sum(a; dims=1), sum(a; dims=2), sum(a; dims=3), sum(v; dims=1), sum(none; dims=1))
            (sum(c; dims=2), sum(c; dims=(1, 3)), sum(c; dims=1:3, init=100), prod(c; dims=3))
            (maximum(a), minimum(abs, c), maximum(a; dims=2), minimum(c; dims=(2, 3)), maximum(none; init=-1))
            (extrema(a), extrema(v .* v), extrema(a; dims=1))
            (reduce(+, c), reduce(max, v), reduce(xor, c), reduce(|, v), reduce(+, a; dims=2, init=1.0f0))
            reduce(compose, tuple.(c .+ 1, c .* 2))
            (mapreduce(abs, +, a), mapreduce(*, +, a, a), mapreduce(x -> x^2, max, a; dims=1, init=0.0f0))
            (any(a .> 3), all(>(-9), c), any(isodd, c; dims=2), all(a .< 0; dims=1))
            (count(>(0), a), count(c .> 0; dims=3))
            (argmax(a), argmin(v), argmax(a; dims=1), argmin(c; dims=2), findmax(v), findmin(a; dims=2), argmax(abs, v))
            (sum(x * x for x in v), maximum(v[i] - i for i in eachindex(v)), sum(x for x in v if x > 0), 5 in v)
            (foldl(-, v), foldr(-, v), foldl((x, y) -> 2x + y, a; init=0))
        end
        @test failure(() -> interpreted(maximum)(none)).status == :shape
    end

    @testset "a NaN wins" begin
        x = [1.0 NaN 3; NaN 0 -1]
        @like_base compiled (x,) begin
            (maximum(x), minimum(x; dims=1), argmax(x), argmin(x; dims=2), accumulate(max, x; dims=2))
        end
    end

    @testset "accumulate" begin
        @like_base compiled (a, c, v, none) begin
            (accumulate(+, v), accumulate(max, a), accumulate(+, c; dims=2), accumulate(*, v; init=0.5))
            (accumulate(min, a; dims=2, init=0.0f0), accumulate(+, v .> 0), accumulate(compose, tuple.(v, v)))
            (cumsum(v), cumsum(a; dims=1), cumsum(c; dims=3), cumprod(a; dims=2), cumsum(none; dims=1))
        end
    end
end
