# Ranges of integers with a traced end.

struct TracedRange <: AbstractTraced{Int,1}
    start::Whole
    step::Whole
    stop::Whole
end

const WholeRange = Union{TracedRange,OrdinalRange{<:Integer}}

TracedRange(range::TracedRange) = range
TracedRange(range::OrdinalRange) = TracedRange(Int(first(range)), Int(step(range)), Int(last(range)))

"An index or an extent as an `Int`."
whole(x::Integer) = Int(x)
whole(x::Scalar{<:Integer}) = cast(Int, x)

for A in (Scalar{<:Integer}, Integer), B in (Scalar{<:Integer}, Integer)
    A == B == Integer || @eval Base.:(:)(start::$A, stop::$B) = TracedRange(whole(start), 1, whole(stop))
    for C in (Scalar{<:Integer}, Integer)
        A == B == C == Integer && continue
        @eval Base.:(:)(start::$A, step::$B, stop::$C) = TracedRange(whole(start), whole(step), whole(stop))
    end
end

Base.first(range::TracedRange) = range.start
Base.step(range::TracedRange) = range.step
Base.last(range::TracedRange) = range.step === 1 ? range.stop : range.start + (length(range) - 1) * range.step
Base.reverse(range::TracedRange) = TracedRange(last(range), -range.step, range.start)
Base.in(x::Number, range::TracedRange) = is_among(x, range)
Base.in(x::Scalar, range::OrdinalRange{<:Integer}) = is_among(x, TracedRange(range))

function is_among(x, range::TracedRange)
    k, rest = fldmod(x - range.start, range.step)
    return iszero(rest) & (k >= 0) & (k < length(range))
end

"The builder's range of the same integers."
function progression(range::TracedRange)
    beyond = range.stop + sign(range.step)
    return range_of(lower(range.start), lower(beyond), range.step === 1 ? NONE : lower(range.step))
end

traced(range::TracedRange) = TracedArray{Int,1}(located_call("map", builtin("i64"), progression(range)))
traced(range::OrdinalRange{Int}) = TracedArray{Int,1}(lower(TracedRange(range)), singles_among(size(range)))
