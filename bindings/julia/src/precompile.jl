# Where the library is at hand while the package is precompiled, a few calls put what most need into its image.

function warm_up()
    compile((x, y) -> sum(x .* y); target="interp")(ones(Float32, 2), ones(Float32, 2))
    compile((a, k) -> a ./ sum(a; dims=1) .+ k; target="interp")(ones(2, 3), 1)
end

if Base.generating_output() && !isnothing(find_library())
    warm_up()
    GC.gc()
    held_bytes[] = 0
    @lock Tracing.places empty!(Tracing.places[])
end
