struct ExportedSpring
    rest::Float64
    stiffness::Float64
end

@testset "export" begin
    folder, weights = mktempdir(), [1.0, 10.0]
    weighted = Accel.compile((scale, x) -> sum(sqrt.(x) .* weights) * scale)
    rows = Accel.compile(a -> vec(sum(a; dims=2)))
    force = Accel.compile((spring, x) -> spring.stiffness * (x - spring.rest))
    double! = Accel.compile(x -> (x .*= 2; nothing))
    step! = Accel.compile((x, v) -> (v .+= 1; x .+= v; nothing))
    Accel.export_library("mine", folder, :weighted => (weighted, 1.0, ones(2)), :rows => (rows, ones(2, 2)),
        :force => (force, ExportedSpring(0, 0), 0.0), :double => (double!, ones(2)),
        :step => (step!, ones(2), ones(2)),
        :next => Accel.Program("pub fn f(x: i32) { x + 1 }"); shared=true)

    header = read(joinpath(folder, "mine.h"), String)
    @test occursin("mine_weighted(double scale, const double *x, int64_t x_length, double *result,", header)
    @test occursin("mine_force(double spring_rest, double spring_stiffness, double x, double *result,", header)

    @test occursin("mine_rows(const double *a, int64_t a_extent_0, int64_t a_extent_1, double *result, acc", header)
    @test occursin("mine_double(const double *x, int64_t x_length, double *result, acc", header)

    library = Accel.Libdl.dlopen(joinpath(folder, "libmine.so"))
    symbol(name) = Accel.Libdl.dlsym(library, name)
    result, error = Ref(0.0), Ref(C_NULL)
    call(x) = @ccall $(symbol(:mine_weighted))(
        2::Float64, x::Ptr{Float64}, length(x)::Int, result::Ref{Float64}, error::Ref{Ptr{Cvoid}})::Int32
    @test call([4.0, 9.0]) == 0 && result[] == 64
    @test call([4.0, -9.0]) != 0
    @test occursin("DomainError", unsafe_string(@ccall $(symbol(:acc_error_message))(error[]::Ptr{Cvoid})::Cstring))
    @test call([4.0, 9.0, 1.0]) != 0

    # The axes are reversed, so the number of columns comes first.
    a, sums = [1.0 2 3; 4 5 6], zeros(2)
    @test 0 == @ccall $(symbol(:mine_rows))(a::Ptr{Float64}, 3::Int, 2::Int, sums::Ptr{Float64}, C_NULL::Ptr{Cvoid})::Int32
    @test sums == [6, 15]
    @test 0 == @ccall $(symbol(:mine_double))(sums::Ptr{Float64}, 2::Int, sums::Ptr{Float64}, C_NULL::Ptr{Cvoid})::Int32
    @test sums == [12, 30]

    # Changed arguments are outputs in the order of the arguments, not in that of the changes.
    x, v = [10.0, 20.0], [1.0, 2.0]
    @test 0 == @ccall $(symbol(:mine_step))(x::Ptr{Float64}, v::Ptr{Float64}, 2::Int, 2::Int, x::Ptr{Float64},
        v::Ptr{Float64}, C_NULL::Ptr{Cvoid})::Int32
    @test (x, v) == ([12, 23], [2, 3])

    refused(entry) = Accel.export_library("refused", folder, :f => entry)
    @test_throws "separate example" refused((Accel.compile((x, y) -> x .+ y), sums, sums))
    @test_throws "its result must be" refused((Accel.compile(x -> (sum(x), :name)), sums))
    @test_throws "an array that it captures" refused((Accel.compile(x -> (weights .+= x; sum(weights))), sums))
    @test_throws "examples of its arguments" refused(weighted)
end
