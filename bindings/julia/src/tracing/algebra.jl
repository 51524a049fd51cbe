# Arithmetic on whole arrays.

"The transpose of a vector, whose product with a vector is a scalar."
struct Covector{T} <: AbstractTraced{T,2}
    parent::AbstractTraced{T,1}
end

traced(row::Covector) = reshape(row.parent, 1, :)
singles(::Covector) = 0x01

Base.transpose(vector::AbstractTraced{<:Any,1}) = Covector(vector)
Base.transpose(row::Covector) = row.parent
Base.transpose(matrix::AbstractTraced{<:Any,2}) = read_only(permutedims(matrix))
Base.adjoint(array::Union{AbstractTraced{<:Any,1},AbstractTraced{<:Any,2}}) = transpose(conj(array))

for f in (:-, :real, :imag, :float)
    @eval Base.$f(array::AbstractTraced) = map($f, array)
end
Base.conj(array::AbstractTraced) = eltype(array) <: Real ? array : map(conj, array)
Base.conj(row::Covector) = Covector(conj(row.parent))

Base.:*(x::Number, array::AbstractTraced) = x .* array
Base.:*(array::AbstractTraced, x::Number) = array .* x
Base.:/(array::AbstractTraced, x::Number) = array ./ x

"`f` of the elements of two arrays that must have one size."
function pairwise(f, a, b)
    N = max(ndims(a), ndims(b))
    return elementwise(f, "map", Any[with_single_axes(traced(x), ndims(x)+1:N) for x in (a, b)])
end

function matrix_product(a, b)
    a isa Covector && ndims(b) == 1 && return sum(pairwise(*, a.parent, b))
    a isa Covector && return Covector(vec(matrix_product(traced(a), b)))
    a, b = traced(a), traced(b)
    ndims(a) == 1 && return matrix_product(reshape(a, :, 1), b)
    T = typeof(one(eltype(a)) * one(eltype(b)) + one(eltype(a)) * one(eltype(b)))
    a, b = with_eltype(T, a), with_eltype(T, b)
    ndims(b) == 1 && return fold(+, zero(T), pairwise(*, a, replicate(size(a, 1), b; dims=1)); dims=2)
    return wrap(T, 2, located_call("matmul", lower(b), lower(a)))
end

function are_equal(equal, a, b)
    ndims(a) == ndims(b) || return false
    a, b = traced(a), traced(b)
    return reduce(&, Any[m == n for (m, n) in zip(size(a), size(b))]; init=all(zip_with(equal, a, b)))
end

for (A, B) in ((:AbstractTraced, :AbstractTraced), (:AbstractTraced, :Array), (:Array, :AbstractTraced))
    @eval Base.:(==)(a::$A, b::$B) = are_equal(==, a, b)
    @eval Base.isequal(a::$A, b::$B) = are_equal(isequal, a, b)
    @eval Base.:+(a::$A, b::$B) = pairwise(+, a, b)
    @eval Base.:-(a::$A, b::$B) = pairwise(-, a, b)
    @eval LinearAlgebra.dot(a::$A, b::$B) = reduce(+, pairwise((x, y) -> conj(x) * y, vec(a), vec(b)))
    for (M, N) in ((2, 2), (2, 1), (1, 2))
        @eval Base.:*(a::$A{<:Any,$M}, b::$B{<:Any,$N}) = matrix_product(a, b)
    end
end

# LinearAlgebra would compare the sizes to choose an order.
Base.:*(a::AbstractTraced{<:Any,2}, b::AbstractTraced{<:Any,2}, c::AbstractTraced{<:Any,2}) = (a * b) * c

LinearAlgebra.diag(matrix::AbstractTraced{<:Any,2}) = generate(k -> matrix[k, k], min(size(matrix)...))
LinearAlgebra.normalize(array::AbstractTraced, p::Real=2) = array / LinearAlgebra.norm(array, p)

function LinearAlgebra.norm(array::AbstractTraced, p::Real=2)
    p == 2 && return sqrt(sum(abs2 ∘ float, array))
    magnitudes = map(abs ∘ float, array)
    p == Inf && return maximum(magnitudes; init=zero(eltype(magnitudes)))
    p > 0 || throw(ArgumentError("Accel has norms for p > 0, not for $p"))
    return p == 1 ? sum(magnitudes) : sum(x -> x^eltype(magnitudes)(p), magnitudes)^eltype(magnitudes)(1 / p)
end
