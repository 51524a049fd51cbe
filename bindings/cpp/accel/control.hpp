// Branches, loops and assertions. C++'s own `if` and `for` run while a function is traced; these run in the program.

#pragma once

#include "expr.hpp"

namespace acc {
namespace detail {

// The traced type of a branch whose arms give an `A` and a `B`.
template <class A, class B, class = void> struct Join : Tracing<std::conditional_t<is_expr<B> && !is_expr<A>, B, A>> {};
template <class A, class B>
struct Join<A, B, std::enable_if_t<is_number<A> && is_number<B>>> : Tracing<std::common_type_t<A, B>> {};
template <class... A, class... B>
struct Join<std::tuple<A...>, std::tuple<B...>, std::enable_if_t<sizeof...(A) == sizeof...(B)>> {
    using type = std::tuple<typename Join<std::decay_t<A>, std::decay_t<B>>::type...>;
};

// An arm is a lambda or a value. One that returns nothing gives the empty tuple.
template <class Arm> auto evaluate(Arm &arm) {
    if constexpr (!std::is_invocable_v<Arm &>) {
        return arm;
    } else if constexpr (std::is_void_v<std::invoke_result_t<Arm &>>) {
        arm();
        return std::tuple<>();
    } else {
        return arm();
    }
}

template <class X> acc_value lower_condition(const X &condition) {
    static_assert(misfit<X, Expr<bool>>() == Fit,
                  "Accel: a condition must be a scalar bool; see acc::all and acc::any");
    return lower(condition);
}

// Calls `f` with the `leading` arguments, and then the state: whole if `f` takes that, and otherwise its fields.
template <class F, class State, class... Leading> auto with_state(F &f, State state, Leading... leading) {
    if constexpr (std::is_invocable_v<F &, Leading..., State &> || !is_record<State>) {
        return f(leading..., state);
    } else {
        return std::apply(f, std::tuple_cat(std::tuple<Leading...>(leading...), fields(state)));
    }
}

}  // namespace detail

// Runs only the chosen arm. Each is a lambda with no parameters, or a value that has been computed already.
template <class Condition, class Then, class Otherwise>
auto if_(const Condition &condition, Then then, Otherwise otherwise, ACC_HERE) {
    using namespace detail;
    using Result = typename Join<decltype(evaluate(then)), decltype(evaluate(otherwise))>::type;
    At at(line);
    acc_value value = lower_condition(condition);
    acc_builder_begin_if(builder(), value);
    {
        Region region;
        value = lower_as<Result>(evaluate(then));
        acc_builder_begin_else(builder(), value);
        value = lower_as<Result>(evaluate(otherwise));
    }
    return detail::raise<Result>(checked(acc_builder_end_if(builder(), value)));
}

// `a && [&] { return b; }` evaluates `b` only if `a` holds.
template <class F, detail::Require<std::is_invocable_v<F &> && !detail::is_expr<F>> = 0>
Expr<bool> operator&&(const Expr<bool> &a, F b) {
    return if_(a, b, false, detail::Line(static_cast<int>(detail::trace.line)));
}

template <class F, detail::Require<std::is_invocable_v<F &> && !detail::is_expr<F>> = 0>
Expr<bool> operator||(const Expr<bool> &a, F b) {
    return if_(a, true, b, detail::Line(static_cast<int>(detail::trace.line)));
}

// `state = first; while (proceed(state)) state = next(state);`, and gives the last state.
//
// The state is an `Expr`, a tuple or a struct. Both functions take it whole, or a parameter for each field.
template <class First, class Proceed, class Next>
auto while_(const First &first, Proceed proceed, Next next, ACC_HERE) {
    using namespace detail;
    using State = Traced<First>;
    At at(line);
    acc_value value = lower(first);
    value = checked(acc_builder_begin_loop(builder(), value));
    {
        Region region;
        State state = detail::raise<State>(value);
        value = lower_condition(with_state(proceed, state));
        acc_builder_while(builder(), value);
        value = lower_as<State>(with_state(next, state));
    }
    return detail::raise<State>(checked(acc_builder_end_loop(builder(), value)));
}

// `state = first; for (i : range) state = next(i, state);`, and gives the last state.
template <class First, class Next> auto for_(const Range &range, const First &first, Next next, ACC_HERE) {
    using namespace detail;
    using State = Traced<First>;
    At at(line);
    acc_value integers = range.handle();
    acc_value value = lower(first);
    acc_value counter;
    value = checked(acc_builder_begin_for(builder(), integers, value, &counter));
    {
        Region region;
        auto i = Expr<std::int64_t>::from_handle(call("i64", {counter}));
        value = lower_as<State>(with_state(next, detail::raise<State>(value), i));
    }
    return detail::raise<State>(checked(acc_builder_end_loop(builder(), value)));
}

namespace detail {

// A text with a `{}` for each value that follows it, and the line that it is written on.
struct Format {
    Format(const char *text, ACC_HERE) : text(text), line(line) {}
    Format(std::string text, ACC_HERE) : text(std::move(text)), line(line) {}
    std::string text;
    Line line;
};

template <class X> acc_value lower_shown(const X &value) {
    if constexpr (std::is_convertible_v<const X &, std::string>) {
        return text(value);
    } else {
        return lower(value);
    }
}

}  // namespace detail

// Fails the run with `ACC_ERR_ASSERT` and the text, unless the condition holds.
template <class Condition, class... X>
void assert_(const Condition &condition, const detail::Format &format, const X &...values) {
    detail::At at(format.line);
    detail::call("assert",
                 {detail::lower_condition(condition), detail::text(format.text), detail::lower_shown(values)...});
}

// Prints a line to the standard output, each time that a run comes here.
template <class... X> void print(const detail::Format &format, const X &...values) {
    detail::At at(format.line);
    detail::call("print", {detail::text(format.text), detail::lower_shown(values)...});
}

}  // namespace acc
