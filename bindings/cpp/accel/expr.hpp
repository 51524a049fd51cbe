// `Expr`, the value of a program that is being traced, and its subscripts.

#pragma once

#include "trace.hpp"

namespace acc {
namespace detail {

// Any integer scalar, with the line where it was used.
struct Point {
    template <class X, Require<(is_expr<X> || is_scalar<X>) && !is_tuple<ElementOf<X>>> = 0>
    Point(const X &integer, ACC_HERE) : value(lower_integers(integer)), line(line) {
        static_assert(rank_of<X> == 0, "Accel: a subscript must be a scalar; acc::gather takes an array of them");
    }
    acc_value value;
    Line line;
};

}  // namespace detail

// `start..end by step`, for a subscript or `for_`. `range`, `from` and `until` make it.
class Range {
public:
    Range(acc_value start, acc_value end, detail::Line line) : line(line), start_(start), end_(end) {}

    // Every `step`-th. In `for_`, a negative step counts down.
    Range by(detail::Point step) const {
        Range stepped = *this;
        stepped.step_ = step.value;
        return stepped;
    }

    acc_value handle() const { return detail::checked(acc_builder_range(detail::builder(), start_, end_, step_)); }

    detail::Line line;

private:
    acc_value start_, end_, step_ = 0;
};

inline Range range(detail::Point start, detail::Point end) { return {start.value, end.value, start.line}; }
// A whole axis.
inline Range range(ACC_HERE) { return {0, 0, line}; }
inline Range from(detail::Point start) { return {start.value, 0, start.line}; }
inline Range until(detail::Point end) { return {0, end.value, end.line}; }

namespace detail {

// How many axes a subscript, an index or a shape names.
template <class X> constexpr int count_axes() {
    if constexpr (std::is_same_v<X, Range> || std::is_same_v<X, Point> || !is_tuple<ElementOf<X>>) {
        return 1;
    } else {
        return std::tuple_size_v<ElementOf<X>>;
    }
}

template <class X> acc_value subscript(const X &x) {
    if constexpr (std::is_same_v<X, Range>) {
        return x.handle();
    } else if constexpr (std::is_same_v<X, Point>) {
        return x.value;
    } else {
        static_assert(rank_of<X> == 0, "Accel: a subscript must be a scalar; acc::gather takes an array of them");
        return lower_integers(x);
    }
}

// The type of a `T` array of this rank after the subscripts.
template <class T, int Rank, class... Subscripts> struct Subscripted {
    static constexpr int named = (0 + ... + count_axes<Subscripts>());
    static_assert(named <= Rank, "Accel: there are more subscripts than axes");
    using type = Expr<T, highest(Rank - named + (0 + ... + int(std::is_same_v<Subscripts, Range>)))>;
};

inline acc_value index(acc_value array, const Values &subscripts) {
    return checked(acc_builder_index(builder(), array, subscripts.data(), subscripts.size()));
}

}  // namespace detail

// A scalar, or an array of that rank, in a function that `compile` traces. `T` is a scalar type or a `std::tuple`.
//
// An `Expr` is a variable that holds a value: copies are independent, and cost nothing in the program.
template <class T, int Rank> class Expr {
    static_assert(detail::has_only<T, detail::Anything>,
                  "Accel: the elements of an Expr are scalars or std::tuples of them");
    static_assert(0 <= Rank && Rank <= ACC_MAX_RANK, "Accel: a rank must be from 0 to 8");

    template <class X> static constexpr bool converts_from() {
        if constexpr (detail::is_scalar<X> || (detail::is_tuple<T> && detail::is_tuple_like<X>)) {
            return detail::misfit<X, Expr>() == detail::Fit;
        } else {
            return false;
        }
    }

public:
    using element_type = T;
    static constexpr int rank = Rank;

    // It must be assigned to before it is used.
    Expr() = default;
    Expr(const Expr &other) noexcept : value_(other.value_) {}
    // From a constant, or from a `std::tuple` of the fields.
    template <class X, detail::Require<converts_from<X>()> = 0> Expr(const X &x) : value_(detail::lower<T, X>(x)) {}

    Expr &operator=(const Expr &other) & {
        if (depth_ < detail::trace.depth) {
            throw Error(ACC_ERR_TYPE,
                        "a closure, a branch or a loop can't assign to what it captures; return the value");
        }
        value_ = other.value_;
        return *this;
    }

    template <class X> void operator=(const X &) && {
        static_assert(detail::never<X>, "Accel: to change an element or a view, write a.set(i, j, value)");
    }

    explicit operator bool() const {
        static_assert(detail::never<T>, "Accel: an Expr has no value yet; use acc::if_, acc::select or acc::while_");
        return false;
    }

    // An element or a view. A subscript is an integer, a tuple of them, or a `Range`.
    template <class... Rest> auto operator()(detail::Point first, const Rest &...rest) const {
        return detail::At(first.line), read(first, rest...);
    }
    template <class... Rest> auto operator()(const Range &first, const Rest &...rest) const {
        return detail::At(first.line), read(first, rest...);
    }
    template <class Index, class... Rest, detail::Require<detail::is_tuple<detail::ElementOf<Index>>> = 0>
    auto operator()(const Index &first, const Rest &...rest) const {
        return read(first, rest...);
    }

    auto operator[](detail::Point index) const { return (*this)(index); }
    auto operator[](const Range &range) const { return (*this)(range); }
    template <class Index, detail::Require<detail::is_tuple<detail::ElementOf<Index>>> = 0>
    auto operator[](const Index &index) const {
        return read(index);
    }

    // `a.set(i, j, v)` is the language's `a[i, j] = v`.
    template <class... Rest> Expr &set(detail::Point first, const Rest &...rest) & {
        return detail::At(first.line), write(first, rest...);
    }
    template <class... Rest> Expr &set(const Range &first, const Rest &...rest) & {
        return detail::At(first.line), write(first, rest...);
    }
    template <class Index, class... Rest, detail::Require<detail::is_tuple<detail::ElementOf<Index>>> = 0>
    Expr &set(const Index &first, const Rest &...rest) & {
        return write(first, rest...);
    }

    // A field of a tuple, or that field's array. Structured bindings work too.
    template <std::size_t k> auto get() const {
        return Expr<std::tuple_element_t<k, T>, Rank>::from_handle(detail::field(handle(), k));
    }

    // For use with the C builder. `from_handle` trusts that the value has this type.
    acc_value handle() const {
        if (value_ == 0) throw Error(ACC_ERR_ARGUMENT, "an Expr is used before it has been assigned to");
        return value_;
    }
    static Expr from_handle(acc_value value) {
        Expr expr;
        expr.value_ = value;
        return expr;
    }

private:
    template <class... Subscripts> auto read(const Subscripts &...subscripts) const {
        using Result = typename detail::Subscripted<T, Rank, Subscripts...>::type;
        return Result::from_handle(detail::index(handle(), {detail::subscript(subscripts)...}));
    }

    template <class... Arguments> Expr &write(const Arguments &...arguments) {
        static_assert(sizeof...(Arguments) >= 2, "Accel: set takes subscripts, and then a value");
        return *this = updated(std::tie(arguments...), std::make_index_sequence<sizeof...(Arguments) - 1>());
    }

    template <class Arguments, std::size_t... k>
    Expr updated(const Arguments &arguments, std::index_sequence<k...>) const {
        using Place = typename detail::Subscripted<T, Rank, std::decay_t<std::tuple_element_t<k, Arguments>>...>::type;
        const auto &value = std::get<sizeof...(k)>(arguments);
        constexpr int given = detail::rank_of<std::decay_t<decltype(value)>>;
        acc_value subscripts[] = {detail::subscript(std::get<k>(arguments))...};
        acc_value written = detail::lower_as < Expr<T, given<Place::rank ? given : Place::rank>>(value);
        return from_handle(
            detail::checked(acc_builder_update(detail::builder(), handle(), subscripts, sizeof...(k), written)));
    }

    acc_value value_ = 0;
    // Of the region where the variable was declared.
    int depth_ = detail::trace.depth;
};

template <std::size_t k, class T, int Rank> auto get(const Expr<T, Rank> &tuple) { return tuple.template get<k>(); }

// A tuple as one `Expr`, which has operators and can be compared.
template <class... Fields> auto tuple(const Fields &...fields) {
    static_assert(((detail::rank_of<Fields> == 0) && ...), "Accel: for arrays, use acc::zip or std::tuple");
    using Tuple = std::tuple<Fields...>;
    return Expr<detail::Settled<detail::ElementOf<Tuple>>>::from_handle(detail::lower(Tuple(fields...)));
}

// An array that can be read at any index, as `extend` and `stencil` give.
template <class T, int Rank> class Extended {
public:
    template <class... Index> Expr<T> operator()(const Index &...index) const {
        static_assert((0 + ... + detail::count_axes<Index>()) == Rank,
                      "Accel: an extended array takes an index for each axis");
        return Expr<T>::from_handle(detail::index(value_, {detail::subscript(index)...}));
    }
    template <class Index> Expr<T> operator[](const Index &index) const { return (*this)(index); }

    static Extended from_handle(acc_value value) { return Extended(value); }

private:
    explicit Extended(acc_value value) : value_(value) {}
    acc_value value_;
};

}  // namespace acc

template <class... Fields, int Rank>
struct std::tuple_size<acc::Expr<std::tuple<Fields...>, Rank>>
    : std::integral_constant<std::size_t, sizeof...(Fields)> {};

template <std::size_t k, class... Fields, int Rank>
struct std::tuple_element<k, acc::Expr<std::tuple<Fields...>, Rank>> {
    using type = acc::Expr<std::tuple_element_t<k, std::tuple<Fields...>>, Rank>;
};
