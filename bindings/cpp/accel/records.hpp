// Records: tuples, pairs, `std::array`s and plain structs, which a program takes apart field by field.

#pragma once

#include "elements.hpp"

#include <array>
#include <utility>

namespace acc {

template <class T, int Rank = 0> class Expr;

namespace detail {

template <class X> constexpr bool is_expr = false;
template <class T, int Rank> inline constexpr bool is_expr<Expr<T, Rank>> = true;

template <class X, class = void> constexpr bool is_tuple_like = false;
template <class X>
inline constexpr bool is_tuple_like<X, std::void_t<decltype(std::tuple_size<X>::value)>> = !is_expr<X>;

template <class X>
constexpr bool is_struct = std::is_class_v<X> && std::is_aggregate_v<X> && !is_tuple_like<X> && !is_scalar<X>;
template <class X> constexpr bool is_record = is_tuple_like<X> || is_struct<X>;

// A struct has as many fields as the most initialisers that it takes.
struct AnyField {
    template <class Field> operator Field() const;
};

template <class X, class Indices, class = void> constexpr bool takes_initialisers = false;
template <class X, std::size_t... k>
inline constexpr bool
    takes_initialisers<X, std::index_sequence<k...>, std::void_t<decltype(X{(void(k), AnyField())...})>> = true;

template <class X, std::size_t most = 9> constexpr std::size_t count_fields() {
    if constexpr (most == 0 || takes_initialisers<X, std::make_index_sequence<most>>) {
        return most;
    } else {
        return count_fields<X, most - 1>();
    }
}

#define ACC_FIELDS(count, ...)                  \
    if constexpr (count_fields<X>() == count) { \
        const auto &[__VA_ARGS__] = record;     \
        return std::make_tuple(__VA_ARGS__);    \
    } else

// A copy of the fields, as a `std::tuple`.
template <class X> auto fields(const X &record) {
    if constexpr (is_tuple_like<X>) {
        return std::apply([](const auto &...field) { return std::make_tuple(field...); }, record);
    } else
        ACC_FIELDS(1, a)
    ACC_FIELDS(2, a, b)
    ACC_FIELDS(3, a, b, c)
    ACC_FIELDS(4, a, b, c, d)
    ACC_FIELDS(5, a, b, c, d, e)
    ACC_FIELDS(6, a, b, c, d, e, f)
    ACC_FIELDS(7, a, b, c, d, e, f, g)
    ACC_FIELDS(8, a, b, c, d, e, f, g, h) {
        static_assert(never<X>, "Accel: a struct needs 1 to 8 fields; for more, nest structs");
        return std::tuple<>();
    }
}

#undef ACC_FIELDS

template <class X> using Fields = decltype(fields(std::declval<const X &>()));

// The tuple of `Change` applied to each field of a record.
template <template <class...> class Change, class Tuple, class... Extra> struct EachField;
template <template <class...> class Change, class... Field, class... Extra>
struct EachField<Change, std::tuple<Field...>, Extra...> {
    using type = std::tuple<typename Change<Field, Extra...>::type...>;
};

// What follows is about operands: `Expr`s, C++ scalars, and records of operands.

template <class X, class = void> struct Element : Tag<std::conditional_t<is_scalar<X>, X, Mismatch>> {};
template <class T, int Rank> struct Element<Expr<T, Rank>> : Tag<T> {};
template <class X> struct Element<X, std::enable_if_t<is_number<X>>> : Tag<Untyped<Scalar<dtype_of<X>>>> {};
template <class X> struct Element<X, std::enable_if_t<is_record<X>>> : EachField<Element, Fields<X>, void> {};
template <class X> using ElementOf = typename Element<X>::type;

template <class... Ranks> constexpr int highest(Ranks... ranks) {
    int most = 0;
    ((most = ranks > most ? ranks : most), ...);
    return most;
}

template <class X, class = void> constexpr int rank_of = 0;
template <class T, int Rank> inline constexpr int rank_of<Expr<T, Rank>> = Rank;
template <class... Field> inline constexpr int rank_of<std::tuple<Field...>> = highest(rank_of<std::decay_t<Field>>...);
template <class X> inline constexpr int rank_of<X, std::enable_if_t<is_record<X> && !is_tuple<X>>> = rank_of<Fields<X>>;

// The operand's type with an `Expr` in the place of each C++ scalar.
template <class X, class = void> struct Tracing : Tag<Expr<Settled<ElementOf<X>>, rank_of<X>>> {};
template <class X> struct Tracing<X, std::enable_if_t<is_struct<X>>> : Tag<X> {};
template <class... Field>
struct Tracing<std::tuple<Field...>> : EachField<Tracing, Fields<std::tuple<Field...>>, void> {};
template <class A, class B> struct Tracing<std::pair<A, B>> : Tracing<std::tuple<A, B>> {};
template <class X, std::size_t n> struct Tracing<std::array<X, n>> : Tag<std::array<typename Tracing<X>::type, n>> {};
template <class X> using Traced = typename Tracing<X>::type;

// An `Expr` of tuples as a tuple of `Expr`s, or the fields of a record.
template <class X> struct Split : Tag<Fields<X>> {};
template <class... Field, int Rank>
struct Split<Expr<std::tuple<Field...>, Rank>> : Tag<std::tuple<Expr<Field, Rank>...>> {};
template <class X> using Parts = typename Split<X>::type;

enum Misfit : unsigned { Fit = 0, WrongType = 1, WrongRank = 2 };

template <class X, class Wanted> constexpr unsigned misfit();

template <class... X, class... Wanted>
constexpr unsigned misfit_of_parts(Tag<std::tuple<X...>>, Tag<std::tuple<Wanted...>>) {
    if constexpr (sizeof...(X) == sizeof...(Wanted)) {
        return (0u | ... | misfit<X, Wanted>());
    } else {
        return WrongType;
    }
}

// Why the operand `X` can't be a value of the traced type `Wanted`.
template <class X, class Wanted> constexpr unsigned misfit() {
    if constexpr (is_tuple<ElementOf<X>> && is_tuple<ElementOf<Wanted>>) {
        return misfit_of_parts(Tag<Parts<X>>(), Tag<Parts<Wanted>>());
    } else {
        bool same_type = has_only<Met<false, ElementOf<Wanted>, ElementOf<X>>, Anything>;
        return (same_type ? Fit : WrongType) | (rank_of<X> == rank_of<Wanted> ? Fit : WrongRank);
    }
}

}  // namespace detail
}  // namespace acc
