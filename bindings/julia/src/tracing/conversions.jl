# From one type of number to another. As in Base, `T(x)` refuses to lose information and `x % T` wraps.

"`x` as a traced `T`, unchecked."
cast(T::Type, x::Scalar) = x isa Scalar{T} ? x : Scalar{T}(call(ELEMENT_NAMES[dtype(T)], x.value), nothing)
cast(T::Type, x::Number) = Scalar{T}(constant(fill(x isa Integer && T <: Integer ? x % T : T(x))), nothing)

Base.convert(::Type{Scalar{T}}, x::Number) where {T} = Scalar{T}(x)
Scalar{T}(x::Number) where {T} = cast(T, T(x))
Scalar{T}(x::Scalar{T}) where {T} = x

function exactly(T::Type, x::Scalar)
    S = number_type(x)
    if S <: Complex && T <: Real
        assert(iszero(imag(x)), "inexact conversion to $T")
        return exactly(T, real(x))
    elseif S <: Float && T <: Integer
        assert(isinteger(x), "inexact conversion to $T")
        return within_range(T, x)
    elseif S <: Integer && T <: Integer
        typemin(S) < typemin(T) && assert(x >= typemin(T), "inexact conversion to $T")
        typemax(S) > typemax(T) && assert(x <= typemax(T), "inexact conversion to $T")
    end
    return cast(T, x)
end

"`x` is a float with no fraction."
function within_range(T::Type, x::Scalar)
    # Both bounds are exact as floats.
    assert((x >= Float64(typemin(T))) & (x < Float64(typemax(T)) + 1), "inexact conversion to $T")
    return cast(T, x)
end

for T in ELEMENTS
    @eval (::Type{$T})(x::Scalar) = exactly($T, x)
    @eval Base.convert(::Type{$T}, x::Scalar) = exactly($T, x)
end

for (f, name) in (:floor => "floor", :ceil => "ceil", :trunc => "trunc", :round => "round")
    @eval Base.$f(x::Scalar{<:Integer}) = x
    @eval Base.$f(x::Scalar{<:Float}) = apply($name, number_type(x), x)
    @eval Base.$f(::Type{T}, x::Scalar{<:Integer}) where {T<:Integer} = exactly(T, x)
    @eval Base.$f(::Type{T}, x::Scalar{<:Float}) where {T<:Integer} = within_range(T, $f(x))
end

Base.rem(x::Scalar{<:Integer}, T::Type{<:Integer}) = T == Bool ? isodd(x) : cast(T, x)
Base.unsafe_trunc(T::Type{<:Integer}, x::Scalar{<:Real}) = cast(T, x)
Base.float(x::Scalar) = cast(float(number_type(x)), x)
Base.complex(x::Scalar) = cast(complex(number_type(x)), x)
Base.signed(x::Scalar{<:Integer}) = cast(result_type(signed, x), x)
Base.unsigned(x::Scalar{<:Integer}) = cast(result_type(unsigned, x), x)
Base.widen(x::Scalar) = cast(widen(number_type(x)), x)

function Base.reinterpret(::Type{T}, x::Scalar{<:Real}) where {T<:Real}
    S = number_type(x)
    sizeof(S) == sizeof(T) || throw(ArgumentError("$S and $T have different sizes"))
    bits = S <: Float ? scalar(call("to_bits", x.value)) : x
    return T <: Float ? apply("from_bits", Base.uinttype(T), bits) : cast(T, bits)
end

Base.promote_rule(::Type{Scalar{A}}, ::Type{Scalar{B}}) where {A,B} = Scalar{promote_type(A, B)}
Base.promote_rule(::Type{Scalar{A}}, ::Type{B}) where {A,B<:Number} = Scalar{promote_type(A, B)}
Base.promote_rule(::Type{Bool}, ::Type{Scalar{T}}) where {T} = Scalar{T}
Base.promote_rule(::Type{A}, ::Type{Scalar{T}}) where {A<:AbstractIrrational,T} = Scalar{promote_type(A, T)}

for f in (:zero, :one, :typemin, :typemax, :floatmin, :floatmax)
    @eval Base.$f(::Type{Scalar{T}}) where {T} = cast(T, $f(T))
    @eval Base.$f(x::Scalar) = $f(typeof(x))
end
Base.eps(::Type{Scalar{T}}) where {T} = cast(T, eps(T))
Base.float(::Type{Scalar{T}}) where {T} = Scalar{float(T)}
Base.real(::Type{Scalar{T}}) where {T} = Scalar{real(T)}
