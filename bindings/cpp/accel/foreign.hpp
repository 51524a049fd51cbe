// Foreign functions: C++ that a program calls in the middle of a run.

#pragma once

#include "data.hpp"
#include "expr.hpp"

#include <functional>

namespace acc {

namespace detail {

template <class Scalar> struct ForeignParameter {
    static_assert(is_scalar<Scalar>, "Accel: a foreign function takes scalars and Views, and then perhaps a Stream");
    static constexpr std::size_t inputs = 1, outputs = 0;

    static Scalar get(const acc_foreign_call &call, std::size_t k) {
        const acc_foreign_array &array = call.inputs[k];
        require_type("argument " + std::to_string(k), array.dtype, array.rank, dtype_of<Scalar>, 0);
        return *static_cast<const Scalar *>(array.data);
    }
};

template <class T, int Rank> struct ForeignParameter<View<T, Rank>> {
    static constexpr std::size_t inputs = std::is_const_v<T>, outputs = !inputs;

    static View<T, Rank> get(const acc_foreign_call &call, std::size_t k) {
        if (!inputs) k -= call.input_count;
        const acc_foreign_array &array = (inputs ? call.inputs : call.outputs)[k];
        require_type((inputs ? "argument " : "result ") + std::to_string(k), array.dtype, array.rank, dtype_of<T>,
                     Rank);
        return {static_cast<T *>(array.data), copy_shape<Rank>(array.shape)};
    }
};

template <> struct ForeignParameter<Stream> {
    static constexpr std::size_t inputs = 0, outputs = 0;

    static Stream get(const acc_foreign_call &call, std::size_t) { return {call.stream}; }
};

// Whether the inputs come first, then the outputs, and then any stream.
template <class... P> constexpr bool is_in_foreign_order() {
    std::size_t stage = 0;
    for (std::size_t next : {std::size_t(0), (2 - 2 * P::inputs - P::outputs)...}) {
        if (next < stage) return false;
        stage = next;
    }
    return true;
}

template <class Result, class... Parameters, class F, std::size_t... k>
void call_foreign(Tag<std::function<Result(Parameters...)>>, F &f, const acc_foreign_call &call,
                  std::index_sequence<k...>) {
    static_assert(std::is_void_v<Result>, "Accel: a foreign function returns nothing, and writes its results to Views");
    static_assert(is_in_foreign_order<ForeignParameter<std::decay_t<Parameters>>...>(),
                  "Accel: a foreign function takes its arguments, as scalars or Views of const, and then its results");
    constexpr std::size_t inputs = (0 + ... + ForeignParameter<std::decay_t<Parameters>>::inputs);
    constexpr std::size_t outputs = (0 + ... + ForeignParameter<std::decay_t<Parameters>>::outputs);
    if (call.input_count != inputs || call.output_count != outputs) {
        auto counts = [](std::size_t m, std::size_t n) { return std::to_string(m) + " and " + std::to_string(n); };
        throw Error(ACC_ERR_TYPE, "its arguments and results number " + counts(inputs, outputs) +
                                      ", but the program's " + counts(call.input_count, call.output_count));
    }
    f(ForeignParameter<std::decay_t<Parameters>>::get(call, k)...);
}

template <class Result, class... Parameters> auto parameter_indices(Tag<std::function<Result(Parameters...)>>) {
    return std::index_sequence_for<Parameters...>();
}

template <class F> acc_status enter_foreign(void *function, const acc_foreign_call *call, acc_error **error) noexcept {
    F &f = *static_cast<F *>(function);
    Tag<decltype(std::function(f))> signature;
    try {
        call_foreign(signature, f, *call, parameter_indices(signature));
        return ACC_OK;
    } catch (const Error &failure) {
        *error = acc_error_create(failure.what());
        return failure.status() == ACC_OK ? ACC_ERR_ASSERT : failure.status();
    } catch (const std::exception &failure) {
        *error = acc_error_create(failure.what());
    } catch (...) {
        *error = acc_error_create("it threw an exception");
    }
    return ACC_ERR_ASSERT;
}

}  // namespace detail

// Provides `f` to the programs that are built for `target` from now on. It takes the arguments, as scalars and as
// `View`s of `const` elements, then a `View` for each result, and perhaps the `Stream` to queue its work on, which is
// null without a GPU. An exception fails the run.
template <class F> void register_foreign(const std::string &name, F f, const Target &target = {}) {
    acc_destructor destroy = [](void *function) { delete static_cast<F *>(function); };
    detail::check(acc_target_register_foreign, target.handle(), name.c_str(), detail::enter_foreign<F>,
                  new F(std::move(f)), destroy);
}

// Programs that have been built keep the function.
inline void remove_foreign(const std::string &name, const Target &target = {}) {
    detail::check(acc_target_register_foreign, target.handle(), name.c_str(), nullptr, nullptr, nullptr);
}

// What the foreign function gives for `arguments`, which is an `Expr` or a tuple. The result has the types and
// shapes of `like`, whose elements are never computed.
template <class Like, class Arguments>
auto foreign(const std::string &name, const Like &like, const Arguments &arguments, ACC_HERE) {
    using namespace detail;
    At at(line);
    acc_value text = detail::text(name);
    return detail::raise<Traced<Like>>(call("foreign", {text, lower(like), lower(arguments)}));
}

// Whether the target has that function, which it never has in an element function. The build decides an `if_` on this.
inline Expr<bool> has_foreign(const std::string &name, ACC_HERE) {
    using namespace detail;
    At at(line);
    return Expr<bool>::from_handle(call("has_foreign", {detail::text(name)}));
}

}  // namespace acc
