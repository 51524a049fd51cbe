# The operations that Base does not have, against their definitions in Base.

using Accel: Clamp, Mirror, Wrap

"Tests that in each `operation => definition` both give the same."
macro defined_as(variables, block)
    pairs = [line.args[2:3] for line in block.args if !(line isa LineNumberNode)]
    esc(quote
        results = compiled($variables -> ($(first.(pairs)...),))($variables...)
        foreach(check, $(string.(first.(pairs))), results, Any[$(last.(pairs)...)])
    end)
end

let a = numbers(Int, 3, 5), v = numbers(Int, 7), o = [1, 3, 3, 8], ix = [3, 1, 3, 2, 1]
    @testset "making and rearranging" begin
        @defined_as (a, v, ix) begin
            Accel.generate((i, j) -> 10i + j, 2, 3) => [11 12 13; 21 22 23]
            Accel.generate(j -> (2 .* a[:, j], j), 5) => (2a, [1, 2, 3, 4, 5])
            Accel.iota(3) => [1, 2, 3]
            Accel.compute(a .+ 1) => a .+ 1
            Accel.zip_with(-, a, a') => a[:, 1:3] - a'[1:3, :]
            Accel.unzip(tuple.(v, v .> 0)) => (v, v .> 0)
            (Accel.replicate(2, v), Accel.replicate(2, v; dims=1)) => ([v v], [v v]')
            (Accel.take(2, a), Accel.drop(2, a; dims=2), Accel.take(99, v)) => (a[1:2, :], a[:, 3:5], v)
            Accel.backpermute(i -> (i, i + 1), 3, a) => [a[i, i+1] for i in 1:3]
            (Accel.gather(ix, a), Accel.gather(tuple.(ix, 4), a)) => (a[:, ix], a[ix, 4])
        end
    end

    left(x) = cumsum([10; x])
    right(x) = reverse(left(reverse(x)))

    @testset "folds and scans" begin
        @defined_as (a, v) begin
            (Accel.fold(+, 10, a), Accel.fold1(max, a; dims=2)) => (vec(sum(a; dims=1)) .+ 10, vec(maximum(a; dims=2)))
            Accel.fold_all(+, 10, a) => sum(a) + 10
            (Accel.scanl(+, 10, v), Accel.scanr(+, 10, v)) => (left(v), right(v))
            Accel.scanl(+, 10, a; dims=2) => mapslices(left, a; dims=2)
            (Accel.prescanl(+, 10, v), Accel.postscanl(+, 10, v)) => (left(v)[1:7], left(v)[2:8])
            (Accel.prescanr(+, 10, v), Accel.postscanr(+, 10, v)) => (right(v)[2:8], right(v)[1:7])
            (Accel.scanl1(+, a), Accel.scanr1(+, v)) => (cumsum(a; dims=1), right(v)[1:7] .- 10)
            Accel.prescanl_total(+, 10, v) => (left(v)[1:7], sum(v) + 10)
            Accel.prescanr_total(+, 10, v) => (right(v)[2:8], sum(v) + 10)
        end
    end

    @testset "segments" begin
        each(f) = reduce(vcat, [f(v[o[j]:o[j+1]-1]) for j in 1:3])
        @defined_as (v, o) begin
            Accel.offsets(diff(o)) => o
            (Accel.fold_seg(+, 0, v, o), Accel.fold1_seg(max, v, [1, 3, 8])) => (each(sum), maximum.([v[1:2], v[3:7]]))
            (Accel.scanl_seg(+, 10, v, o), Accel.scanr_seg(+, 10, v, o)) => (each(left), each(right))
            Accel.scanl1_seg(+, v, o) => each(cumsum)
            Accel.scanr1_seg(+, v, o) => each(reverse ∘ cumsum ∘ reverse)
            Accel.prescanl_seg(+, 10, v, o) => each(x -> left(x)[1:end-1])
            Accel.postscanl_seg(+, 10, v, o) => each(x -> left(x)[2:end])
            Accel.prescanr_seg(+, 10, v, o) => each(x -> right(x)[2:end])
            Accel.postscanr_seg(+, 10, v, o) => each(x -> right(x)[1:end-1])
            Accel.expand(identity, (n, k) -> 10n + k, diff(o)) => [21, 22, 51, 52, 53, 54, 55]
        end
    end

    @testset "moving elements" begin
        @defined_as (a, v, ix) begin
            Accel.permute(+, zeros(Int, 3), ix, 1) => [2, 1, 2]
            Accel.permute(+, zeros(Int, 3), ix, 1:5, ix .< 3) => [7, 4, 0]
            Accel.permute(+, zeros(3, 3), ix, a) => stack(k -> vec(sum(float(a[:, ix.==k]); dims=2)), 1:3)
            Accel.scatter(zero(a), tuple.(ix, 1:5), 1) => Int.((1:3) .== ix')
            Accel.compact(v .> 0, v) => v[v.>0]
            Accel.sort_by_key(ix, 1:5) => (sort(ix), sortperm(ix))
        end
    end

    @testset "Fourier transforms" begin
        dft(n) = [cis(-2π * j * k / n) for j in 0:n-1, k in 0:n-1]
        results = compiled(a -> (Accel.fft(a), Accel.fft(a; dims=2), Accel.ifft(a; dims=1)))(a)
        @test all(results .≈ (dft(3) * a * dft(5), a * dft(5), dft(3) \ a))
    end

    @testset "stencils" begin
        shifted(place) = [a[place(i - 1, 3), place(j + 2, 5)] for i in 1:3, j in 1:5]
        @defined_as (a, v) begin
            Accel.stencil(x -> x[-1, 2], Clamp, a) => shifted((k, n) -> clamp(k, 1, n))
            Accel.stencil(x -> x[-1, 2], Wrap, a) => shifted(mod1)
            Accel.stencil(x -> x[-1, 2], Mirror, a) => shifted((k, n) -> k < 1 ? 2 - k : k > n ? 2n - k : k)
            Accel.stencil(x -> x[-1] + x[1], 0, v) => [0; v[1:6]] + [v[2:7]; 0]
            Accel.stencil(x -> x[-1, 0], (i, j) -> 10i + j, a) => [(1:5)'; a[1:2, :]]
            (Accel.extend(a, Wrap)[0, 7], Accel.extend(a, (i, j) -> i - j)[0, 7]) => (a[3, 2], -7)
        end
    end
end

@testset "random numbers" begin
    text = Accel.Program("pub fn main(s: u64) { (random_bits(s, 3), random_uniform(s, 3), random_normal(s, 3)) }";
        target=INTERPRETER)
    draws = interpreted(s -> (Accel.random_bits(s, 3), Accel.random_uniform(s, 3), Accel.random_normal(s, 3)))
    @test draws(42) === text(UInt64(42))
    # Random123's known answer.
    @test interpreted(z -> Accel.philox((z, z, z, z), (z, z)))(0) === (0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8)
end

@testset "assert" begin
    positive = compiled(x -> (Accel.assert(all(x .> 0), "not positive"); x))
    @test positive([1, 2]) == [1, 2]
    @test contains(failure(() -> positive([1, -2])).message, r"^language.jl:\d+: assertion failed: not positive")
end
