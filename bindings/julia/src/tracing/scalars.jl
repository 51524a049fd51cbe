# Base's functions of numbers.

const Float = Union{Float16,Float32,Float64}

"The signatures of a function of two numbers, of which one is traced."
const MIXED = ((:Scalar, :Scalar), (:Scalar, :Number), (:Number, :Scalar))

number_type(::Scalar{T}) where {T} = T
number_type(x::Number) = typeof(x)

"The type that Base gives for `f` of such numbers."
function result_type(f, numbers...)
    sample(x) = x isa AbstractIrrational ? x : one(number_type(x))
    T = typeof(f(Any[sample(x) for x in numbers]...))
    return T <: Rational ? Float64 : T
end

"The operation `name` on numbers that are first brought to type `T`."
apply(name::String, T::Type, numbers...) = scalar(call(name, Value[cast(T, x).value for x in numbers]))

# Arithmetic

plus(a, b) = apply("+", result_type(+, a, b), a, b)
minus(a, b) = apply("-", result_type(-, a, b), a, b)

function times(a, b)
    T, A, B = result_type(*, a, b), number_type(a), number_type(b)
    T == Bool && return a & b
    # In Base, `false` times anything is zero, NaN included.
    A == Bool && T <: Float && return ifelse(cast(Bool, a), cast(T, b), copysign(zero(T), cast(T, b)))
    A <: Real && B <: Complex && return complex(cast(real(T), a) * real(b), cast(real(T), a) * imag(b))
    (B == Bool && T <: Float || A <: Complex && B <: Real) && return times(b, a)
    return apply("*", T, a, b)
end

function divide(a, b)
    T = result_type(/, a, b)
    T <: Complex && number_type(b) <: Real && return complex(real(a) / b, imag(a) / b)
    return apply("/", T, a, b)
end

function power(x, p)
    T = result_type(^, x, p)
    T == Bool && return x | iszero(p)
    p isa Integer && T <: Complex && return p < 0 ? inv(x)^-p : p == 0 ? one(x) : repeated_product(x, p)
    T <: Integer && assert((p >= 0) | (abs(x) == 1), "an integer can't be raised to a negative power")
    return apply("pow", T, x, p)
end

repeated_product(x, p) = p == 1 ? x : isodd(p) ? x * repeated_product(x, p - 1) : repeated_product(x * x, p ÷ 2)

"Base computes these exactly on mixed signs. Here the signed operand of an unsigned type must not be negative."
function integer_division(f, name::String, a, b)
    T = promote_type(number_type(a), number_type(b), Int8)
    T <: Integer && locate()
    return cast(result_type(f, a, b), apply(name, T, convert(Scalar{T}, a), convert(Scalar{T}, b)))
end

is_float(a, b) = !(number_type(a) <: Integer && number_type(b) <: Integer)
remainder(a, b) = integer_division(rem, "%", a, b)
modulo(a, b) = integer_division(mod, "mod_floor", a, b)
quotient(a, b) = is_float(a, b) ? round((a - rem(a, b)) / b) : integer_division(div, "/", a, b)
floor_quotient(a, b) = is_float(a, b) ? round((a - mod(a, b)) / b) : integer_division(fld, "div_floor", a, b)

"`min` or `max`. The language's skip a NaN, and Base's return it."
function extreme(name::String, a, b; skips_nan=false)
    T = result_type(max, a, b)
    T == Bool && return name == "min" ? a & b : a | b
    a, b = convert(Scalar{T}, a), convert(Scalar{T}, b)
    chosen = apply(name, T, a, b)
    return T <: Float && !skips_nan ? ifelse(isnan(a) | isnan(b), T(NaN), chosen) : chosen
end

# Comparisons

function is_exactly(T::Type, x::Number)
    x isa Union{Scalar,AbstractIrrational,Complex} && return false
    return T <: Integer ? isinteger(x) && typemin(T) <= x <= typemax(T) : T(x) == x
end

function compare(name::String, a, b)
    A, B = number_type(a), number_type(b)
    a isa Scalar && is_exactly(A, b) && return apply(name, A, a, b)
    b isa Scalar && is_exactly(B, a) && return apply(name, B, a, b)
    T = promote_type(A, B)
    if T <: Unsigned && (A <: Signed || B <: Signed)
        is_negative = cast(Bool, A <: Signed ? a < 0 : b < 0)
        return ifelse(is_negative, name != "==" && A <: Signed, apply(name, T, a, b))
    end
    # A narrow float would round the other operand.
    is_narrow = T <: Real && !(T <: Integer) && !(A <: Float && B <: Float)
    return apply(name, is_narrow ? Float64 : T, a, b)
end

"An integer that is ordered as `isless` orders `x`, or with NaN first."
order_key(x; nan_first=false) = x
function order_key(x::Scalar{<:Float}; nan_first=false)
    I = Base.inttype(number_type(x))
    bits = reinterpret(I, x)
    return ifelse(isnan(x), nan_first ? typemin(I) : typemax(I), ifelse(bits < 0, bits ⊻ typemax(I), bits))
end

function total_order(f, a, b)
    T = promote_type(number_type(a), number_type(b))
    return T <: Float ? f(order_key(cast(T, a)), order_key(cast(T, b))) : f(a, b)
end

# Bits

function shift(name::String, x, count)
    x = cast(result_type(<<, x, 1), x)
    by(name, count) = scalar(call(name, x.value, lower(count)))
    number_type(count) == Bool && return by(name, cast(Int, count))
    opposite = name == "<<" ? ">>" : "<<"
    count isa Scalar{<:Signed} && return ifelse(count < 0, by(opposite, -count), by(name, count))
    return count isa Signed && count < 0 ? by(opposite, -count) : by(name, count)
end

function shift_in_zeros(x, count)
    T = result_type(<<, x, 1)
    return cast(T, shift(">>", cast(unsigned(T), x), count))
end

for (A, B) in MIXED
    for (f, definition) in (:+ => plus, :- => minus, :* => times, :/ => divide, :^ => power, :rem => remainder,
        :mod => modulo, :div => quotient, :fld => floor_quotient, :>>> => shift_in_zeros)
        @eval Base.$f(a::$A, b::$B) = $definition(a, b)
    end
    for (f, name) in (:& => "&", :| => "|", :xor => "^", :gcd => "gcd", :lcm => "lcm", :hypot => "hypot",
        :atan => "atan2")
        @eval Base.$f(a::$A, b::$B) = apply($name, result_type($f, a, b), a, b)
    end
    for f in (:(==), :<, :<=)
        @eval Base.$f(a::$A, b::$B) = compare($(string(f)), a, b)
    end
    for f in (:min, :max)
        @eval Base.$f(a::$A, b::$B) = extreme($(string(f)), a, b)
        @eval Base.FastMath.$(Symbol(f, :_fast))(a::$A, b::$B) = extreme($(string(f)), a, b; skips_nan=true)
    end
    @eval begin
        Base.:<<(x::$A, count::$B) = shift("<<", x, count)
        Base.:>>(x::$A, count::$B) = shift(">>", x, count)
        Base.bitrotate(x::$A, count::$B) = scalar(call("rotl", lower(x), lower(count)))
        Base.cld(a::$A, b::$B) = fld(a, b) + !iszero(mod(a, b))
        Base.mod1(a::$A, b::$B) = (rest = mod(a, b); cast(result_type(mod1, a, b), ifelse(iszero(rest), b, rest)))
        Base.divrem(a::$A, b::$B) = map(cast, fieldtypes(result_type(divrem, a, b)), (div(a, b), rem(a, b)))
        Base.fldmod(a::$A, b::$B) = map(cast, fieldtypes(result_type(fldmod, a, b)), (fld(a, b), mod(a, b)))
        Base.minmax(a::$A, b::$B) = (min(a, b), max(a, b))
        Base.isless(a::$A, b::$B) = total_order(<, a, b)
        Base.isequal(a::$A, b::$B) = total_order(==, a, b)
        Base.flipsign(x::$A, y::$B) = ifelse(cast(Bool, signbit(y)), -x, +x)
        Base.complex(re::$A, im::$B) = apply("complex", promote_type(number_type(re), number_type(im)), re, im)
        function Base.copysign(x::$A, y::$B)
            T = number_type(x)
            return T <: Float ? apply("copysign", T, x, y) : flipsign(abs(x), y)
        end
    end
end

# These settle what Base's methods for particular types would make ambiguous.
Base.:^(x::Scalar, p::Integer) = power(x, p)
Base.:^(x::Scalar, p::Rational) = power(x, float(p))
Base.:^(::Irrational{:ℯ}, p::Scalar) = exp(p)

for f in (:sqrt, :cbrt, :exp, :exp2, :expm1, :log, :log2, :log10, :log1p, :sin, :cos, :tan, :asin, :acos, :atan,
    :sinh, :cosh, :tanh, :asinh, :acosh, :atanh)
    @eval Base.$f(x::Scalar) = apply($(string(f)), float(number_type(x)), x)
end

for f in (:rsqrt, :erf, :erfc)
    @eval $f(x::Number) = apply($(string(f)), float(number_type(x)), x)
end

for (f, name) in (:count_ones => "popcount", :leading_zeros => "clz", :trailing_zeros => "ctz")
    @eval Base.$f(x::Scalar{<:Integer}) = cast(Int, apply($name, number_type(x), x))
end

for (f, name, otherwise) in ((:isnan, "is_nan", false), (:isinf, "is_inf", false), (:isfinite, "is_finite", true))
    @eval Base.$f(x::Scalar) = x isa Scalar{<:Integer} ? $otherwise : apply($name, number_type(x), x)
end

for f in (:abs, :sign, :real, :imag, :conj)
    @eval Base.$f(x::Scalar) = cast(result_type($f, x), apply($(string(f)), result_type(-, x), x))
end

Base.:+(x::Scalar) = cast(result_type(+, x), x)
Base.:-(x::Scalar) = apply("neg", result_type(-, x), x)
Base.:~(x::Scalar{<:Integer}) = apply("!", number_type(x), x)
Base.:!(x::Scalar{Bool}) = ~x
Base.abs2(x::Scalar) = x isa Scalar{<:Complex} ? abs2(real(x)) + abs2(imag(x)) : x * x
Base.angle(x::Scalar) = apply("arg", float(number_type(x)), x)
Base.inv(x::Scalar) = one(x) / x
Base.cis(x::Scalar) = x isa Scalar{<:Real} ? complex(cos(x), sin(x)) : exp(im * x)
Base.sincos(x::Scalar) = (sin(x), cos(x))
Base.exp10(x::Scalar) = 10^float(x)
Base.log(base::Number, x::Scalar) = log(x) / log(convert(Scalar{float(result_type(+, base, x))}, base))
Base.deg2rad(x::Scalar) = x * (float(number_type(x))(π) / 180)
Base.rad2deg(x::Scalar) = x * (180 / float(number_type(x))(π))
Base.count_zeros(x::Scalar{<:Integer}) = count_ones(~x)
Base.iszero(x::Scalar) = x == 0
Base.isone(x::Scalar) = x == 1
Base.isodd(x::Scalar{<:Integer}) = (x & one(x)) != 0
Base.iseven(x::Scalar{<:Integer}) = !isodd(x)
Base.isinteger(x::Scalar{<:Real}) = x - trunc(x) == 0
Base.signbit(x::Scalar{<:Real}) = x isa Scalar{<:Float} ? reinterpret(Base.inttype(number_type(x)), x) < 0 : x < 0

for (A, B, C) in Iterators.product(ntuple(_ -> (:Scalar, :Number), 3)...)
    :Scalar in (A, B, C) || continue
    @eval begin
        Base.muladd(a::$A, b::$B, c::$C) = a * b + c
        Base.clamp(x::$A, lo::$B, hi::$C) = ifelse(cast(Bool, x > hi), hi, ifelse(cast(Bool, x < lo), lo, x))
        function Base.fma(a::$A, b::$B, c::$C)
            T = result_type(fma, a, b, c)
            return T <: Float ? apply("fma", T, a, b, c) : a * b + c
        end
    end
end

function Base.ifelse(condition::Scalar{Bool}, a, b)
    T = common_form(form(a), form(b))
    holds_arrays(T) && return choose(condition, a, b)
    return lift(T, call("select", condition.value, lower(conform(T, a)), lower(conform(T, b))))
end

# Tuples are ordered by their first field that differs.
const ORDERINGS = (:(==) => "==", :< => "<", :<= => "<=", :isless => "<", :min => "min", :max => "max")
for (f, name) in ORDERINGS, (A, B) in ((:Scalar, :Scalar), (:Scalar, :Real), (:Real, :Scalar))
    @eval function Base.$f(a::Tuple{$A,Vararg{Any,N}}, b::Tuple{$B,Vararg{Any,N}}) where {N}
        T = common_form(form(a), form(b))
        return lift($(f in (:min, :max) ? :T : Bool), call($name, lower(conform(T, a)), lower(conform(T, b))))
    end
end

"""
    assert(condition, message)

Fails the run with an `AccelError` unless `condition` holds.
"""
function assert(condition::Union{Bool,Scalar{Bool}}, message::AbstractString="")
    condition === true && return
    is_tracing() || throw(AccelError(:assert, "assertion failed: $message"))
    located_call("assert", lower(condition), text(String(message)))
    return
end
