// Element types, and the language's rules for combining them, applied while C++ compiles.
//
// An element is a scalar or a `std::tuple` of elements.

#pragma once

#include <accel.h>

#include <complex>
#include <cstdint>
#include <tuple>
#include <type_traits>

namespace acc {

// The bits of an `f16`.
struct half {
    std::uint16_t bits;
};

namespace detail {

template <class T> struct Tag {
    using type = T;
};
template <bool condition> using Require = std::enable_if_t<condition, int>;
template <class...> constexpr bool never = false;

template <class T> constexpr bool is_tuple = false;
template <class... Fields> inline constexpr bool is_tuple<std::tuple<Fields...>> = true;

// In the order of their `acc_dtype`s.
using Scalars =
    std::tuple<bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t, std::uint16_t, std::uint32_t,
               std::uint64_t, half, float, double, std::complex<float>, std::complex<double>>;
template <acc_dtype dtype> using Scalar = std::tuple_element_t<dtype - ACC_BOOL, Scalars>;

template <class T> constexpr acc_dtype find_dtype() {
    if constexpr (std::is_enum_v<T>) {
        return std::is_convertible_v<T, int> ? find_dtype<std::underlying_type_t<T>>() : 0;
    } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
        int doublings = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
        return sizeof(T) > 8 ? 0 : (std::is_signed_v<T> ? ACC_I8 : ACC_U8) + doublings;
    } else {
        return ACC_BOOL * std::is_same_v<T, bool> + ACC_F16 * std::is_same_v<T, half> +
               ACC_F32 * std::is_same_v<T, float> + ACC_F64 * std::is_same_v<T, double> +
               ACC_CF32 * std::is_same_v<T, std::complex<float>> + ACC_CF64 * std::is_same_v<T, std::complex<double>>;
    }
}

// It is 0 for anything but a scalar.
template <class T> constexpr acc_dtype dtype_of = find_dtype<std::remove_cv_t<T>>();
template <class T> constexpr bool is_scalar = dtype_of<T> != 0;
template <class T> constexpr bool is_number = is_scalar<T> && !std::is_class_v<T> && dtype_of<T> != ACC_BOOL;

inline const char *dtype_name(acc_dtype dtype) {
    static const char *const names[] = {"nothing", "bool", "i8",  "i16", "i32", "i64",  "u8",  "u16",
                                        "u32",     "u64",  "f16", "f32", "f64", "cf32", "cf64"};
    return names[dtype];
}

// The element of a C++ number in a program. It takes the type of what it meets, and otherwise is a `T`.
template <class T> struct Untyped {};
template <class T> constexpr bool is_untyped = false;
template <class T> inline constexpr bool is_untyped<Untyped<T>> = true;

// The element of operands that don't go together.
struct Mismatch {};

// Sets of scalar types.
enum Kinds : unsigned { Bools = 1, Integers = 2, Floats = 4, Complexes = 8, Mismatches = 16 };
constexpr unsigned Reals = Integers | Floats, Numbers = Reals | Complexes, Anything = Bools | Numbers;

constexpr unsigned kind_of(acc_dtype dtype) {
    return !dtype              ? Mismatches
           : dtype == ACC_BOOL ? Bools
           : dtype < ACC_F16   ? Integers
           : dtype < ACC_CF32  ? Floats
                               : Complexes;
}

template <class E> constexpr unsigned kinds = kind_of(dtype_of<E>);
template <class T> inline constexpr unsigned kinds<Untyped<T>> = kinds<T>;
template <class... Fields> inline constexpr unsigned kinds<std::tuple<Fields...>> = (0u | ... | kinds<Fields>);

template <class E, unsigned allowed> constexpr bool has_only = (kinds<E> & ~allowed) == 0;

// `E` with `Change` applied to each scalar.
template <template <class> class Change, class E> struct EachScalar : Change<E> {};
template <template <class> class Change, class... Fields> struct EachScalar<Change, std::tuple<Fields...>> {
    using type = std::tuple<typename EachScalar<Change, Fields>::type...>;
};

template <class T> struct Settle : Tag<T> {};
template <class T> struct Settle<Untyped<T>> : Tag<T> {};
template <> struct Settle<Mismatch> : Tag<bool> {};  // Any type will do to keep further errors away.
template <class E> using Settled = typename EachScalar<Settle, E>::type;

template <class T> struct RealPart : Tag<T> {};
template <class T> struct RealPart<std::complex<T>> : Tag<T> {};

template <bool repeats, class A, class B> auto meet(Tag<A>, Tag<B>);

// The element that an `A` and a `B` have in common. If it `repeats`, a scalar meets each field of a tuple.
template <bool repeats, class A, class B> using Met = typename decltype(meet<repeats>(Tag<A>(), Tag<B>()))::type;

template <bool repeats, class... A, class... B> auto meet_fields(Tag<std::tuple<A...>>, Tag<std::tuple<B...>>) {
    if constexpr (sizeof...(A) == sizeof...(B)) {
        return Tag<std::tuple<Met<repeats, A, B>...>>();
    } else {
        return Tag<Mismatch>();
    }
}

template <bool repeats, class... A, class B> auto meet_fields(Tag<std::tuple<A...>>, Tag<B>) {
    return Tag<std::conditional_t<repeats, std::tuple<Met<repeats, A, B>...>, Mismatch>>();
}

template <bool repeats, class A, class B> auto meet(Tag<A> a, Tag<B> b) {
    if constexpr (is_tuple<A>) {
        return meet_fields<repeats>(a, b);
    } else if constexpr (is_tuple<B>) {
        return meet_fields<repeats>(b, a);
    } else if constexpr (is_untyped<A> && is_untyped<B>) {
        return Tag<Untyped<std::common_type_t<Settled<A>, Settled<B>>>>();
    } else if constexpr (is_untyped<A> || is_untyped<B>) {
        using Typed = std::conditional_t<is_untyped<A>, B, A>;
        constexpr unsigned hosts =
            kinds<std::conditional_t<is_untyped<A>, A, B>> == Integers ? Numbers : Floats | Complexes;
        return Tag<std::conditional_t<has_only<Typed, hosts>, Typed, Mismatch>>();
    } else {
        return Tag<std::conditional_t<dtype_of<A> == dtype_of<B>, A, Mismatch>>();
    }
}

template <bool repeats, class First, class... Rest> struct MeetAll : Tag<First> {};
template <bool repeats, class A, class B, class... Rest>
struct MeetAll<repeats, A, B, Rest...> : MeetAll<repeats, Met<repeats, A, B>, Rest...> {};

}  // namespace detail
}  // namespace acc
