// The way between C++ arguments and results, and the flat lists of arrays that a run takes and gives.

#pragma once

#include "enum_arrays.hpp"
#include "trace.hpp"

#include <cstring>

namespace acc::detail {

template <class X> constexpr bool is_array = false;
template <class T, int Rank> inline constexpr bool is_array<Array<T, Rank>> = true;

template <class X> constexpr bool is_view = false;
template <class T, int Rank> inline constexpr bool is_view<View<T, Rank>> = true;

template <class X, class = void> constexpr bool is_container = false;
template <class X>
inline constexpr bool is_container<X, std::void_t<Pointee<X>>> =
    is_data<std::remove_cv_t<std::remove_all_extents_t<Pointee<X>>>> && !is_array<X>;

template <class X> using Plain = std::remove_cv_t<std::remove_reference_t<X>>;

// ---- Checks while C++ compiles

// One input or output.
struct Port {
    acc_dtype dtype;
    int rank;
    // A C++ number, which converts to other types.
    bool converts = false;
};

template <class... Lists> constexpr auto join_ports(const Lists &...lists) {
    std::array<Port, (0 + ... + std::tuple_size_v<Lists>)> all{};
    std::size_t count = 0;
    [[maybe_unused]] auto append = [&](const auto &list) {
        for (Port port : list) all[count++] = port;
    };
    (append(lists), ...);
    return all;
}

// The ports of an array of the element `E`: one for each scalar.
template <class E, int Rank, class = void> constexpr std::array<Port, 1> element_ports{{{dtype_of<E>, Rank}}};
template <class... Field, int Rank>
inline constexpr auto element_ports<std::tuple<Field...>, Rank> = join_ports(element_ports<Field, Rank>...);
template <class E, int Rank>
inline constexpr auto element_ports<E, Rank, std::enable_if_t<is_struct_element<E>>> = element_ports<Fields<E>, Rank>;
template <class E, int Rank>
inline constexpr auto element_ports<E, Rank, std::enable_if_t<is_enum<E>>> = element_ports<Stored<E>, Rank>;

// The ports that a C++ value stands for.
template <class X, class = void> constexpr std::array<Port, 1> ports{{{dtype_of<X>, 0, is_number<X>}}};
template <class T, int Rank> inline constexpr auto ports<Array<T, Rank>> = element_ports<T, Rank>;
template <class X> inline constexpr auto ports<X, std::enable_if_t<is_constant_struct<X>>> = element_ports<X, 0>;
template <class T, int Rank> inline constexpr auto ports<View<T, Rank>> = ports<Array<std::remove_const_t<T>, Rank>>;
template <class... X> inline constexpr auto ports<std::tuple<X...>> = join_ports(ports<Plain<X>>...);
template <class X>
inline constexpr auto ports<X, std::enable_if_t<is_container<X>>> = ports<decltype(acc::view(std::declval<X &>()))>;
template <class X> inline constexpr auto ports<X, std::enable_if_t<is_enum<X>>> = element_ports<X, 0>;
template <class X>
inline constexpr auto ports<X, std::enable_if_t<is_enum_container<X>>> = element_ports<Plain<Pointee<X>>, 1>;

constexpr bool takes(Port wanted, Port given) {
    bool is_real = kind_of(wanted.dtype) & Reals && wanted.dtype != ACC_F16 && wanted.dtype != ACC_BF16;
    bool widens = kind_of(given.dtype) == Integers || kind_of(wanted.dtype) == Floats;
    return wanted.dtype == given.dtype || (given.converts && is_real && widens);
}

template <class Wanted, class Given, bool converts> constexpr unsigned misfit_of_ports() {
    unsigned fault = Fit;
    for (std::size_t k = 0; k < ports<Wanted>.size() && k < ports<Given>.size(); k++) {
        Port wanted = ports<Wanted>[k], given = ports<Given>[k];
        given.converts &= converts;
        if (given.dtype == 0) continue;
        if (wanted.rank != given.rank) {
            fault |= WrongRank;
        } else if (!takes(wanted, given)) {
            fault |= WrongType;
        }
    }
    return fault;
}

template <class Wanted, class Given, bool converts = true> constexpr void require_ports() {
    constexpr bool is_count_right = ports<Wanted>.size() == ports<Given>.size();
    constexpr unsigned fault = is_count_right ? misfit_of_ports<Wanted, Given, converts>() : Fit;
    static_assert(is_count_right, "Accel: the program takes another number of arguments");
    static_assert(!(fault & WrongType), "Accel: an argument has the wrong element type");
    static_assert(!(fault & WrongRank),
                  "Accel: an argument has the wrong rank; acc::view(v, {rows, columns}) gives a shape");
}

// ---- Arguments

// The arrays that a run is given. It keeps its handles to host memory for the next run, which so allocates nothing.
class Bindings {
public:
    explicit Bindings(std::size_t count) : slots_(count), handles_(count) {}

    acc_array *const *data() const { return handles_.data(); }
    std::size_t size() const { return handles_.size(); }

    // These two bind each scalar field from the place `k` on, which they advance.
    template <class T, int Rank> void bind_fields(std::size_t &k, const Array<T, Rank> &array) {
        for (acc_array *field : handles_of(array)) handles_[k++] = field;
    }
    template <class T, int Rank> void bind_fields(std::size_t &k, const View<T, Rank> &view) {
        each_field_view(view, [&](const auto &field) { this->bind(k++, field); });
    }

    // The same for a copy, which lives until that place is bound to another.
    template <class T> void bind_copy(std::size_t &k, std::vector<T> elements) {
        auto copy = std::make_shared<std::vector<T>>(std::move(elements));
        slots_[k].copy = copy;
        bind_fields(k, acc::view(*copy));
    }

    template <class T, int Rank> void bind(std::size_t k, const View<T, Rank> &view) {
        Slot &slot = slots_[k];
        bool is_kept = slot.data == view.data && slot.dtype == dtype_of<T> && slot.rank == Rank;
        for (std::size_t axis = 0; axis != Rank; axis++) {
            is_kept &= slot.shape[axis] == view.shape[axis] && slot.strides[axis] == view.strides[axis];
        }
        if (!is_kept) slot.wrap(dtype_of<T>, Rank, view.shape.data(), view.strides.data(), view.data);
        handles_[k] = slot.array.get();
    }

    // A scalar lives in its slot.
    template <class T> void bind_scalar(std::size_t k, T value) {
        std::memcpy(slots_[k].scalar, &value, sizeof value);
        bind(k, View<T, 0>(reinterpret_cast<T *>(slots_[k].scalar), {}));
    }

    template <class T> T scalar(std::size_t k) const {
        T value;
        std::memcpy(static_cast<void *>(&value), slots_[k].scalar, sizeof value);
        return value;
    }

private:
    struct Slot {
        void wrap(acc_dtype type, int axes, const std::int64_t *extents, const std::int64_t *steps, const void *first) {
            array = ArrayHandle(make<acc_array>(acc_array_wrap, type, axes, extents, steps, const_cast<void *>(first)));
            data = first;
            dtype = type;
            rank = axes;
            for (int axis = 0; axis < axes; axis++) {
                shape[axis] = extents[axis];
                strides[axis] = steps[axis];
            }
        }

        std::shared_ptr<void> copy;
        ArrayHandle array;
        const void *data = nullptr;
        acc_dtype dtype = 0;
        int rank = 0;
        alignas(16) unsigned char scalar[16] = {};
        std::int64_t shape[ACC_MAX_RANK] = {}, strides[ACC_MAX_RANK] = {};
    };

    std::vector<Slot> slots_;
    std::vector<acc_array *> handles_;
};

// Binds a C++ number as a `dtype` if it converts to that, and otherwise as it is, for the run to refuse.
template <acc_dtype candidate = ACC_I8, class X>
void bind_number(Bindings &to, std::size_t k, acc_dtype dtype, X number) {
    if constexpr (candidate <= ACC_F64) {
        if constexpr (takes({candidate, 0}, ports<X>[0])) {
            if (dtype == candidate) return to.bind_scalar(k, narrow<Scalar<candidate>>(number));
        }
        bind_number<candidate + 1>(to, k, dtype, number);
    } else {
        to.bind_scalar(k, number);
    }
}

// Binds the arrays of `x` from the place `k` on, which it advances. `dtypes` are those of the program's inputs.
template <class X> void bind_input(Bindings &to, std::size_t &k, const acc_dtype *dtypes, const X &x) {
    if constexpr (is_tuple<X>) {
        std::apply([&](const auto &...field) { (bind_input(to, k, dtypes, field), ...); }, x);
    } else if constexpr (is_number<X>) {
        if (dtypes[k] == dtype_of<X>) {
            to.bind_scalar(k, x);
        } else {
            bind_number(to, k, dtypes[k], x);
        }
        k++;
    } else if constexpr (is_scalar<X>) {
        to.bind_scalar(k++, x);
    } else if constexpr (is_array<X> || is_view<X>) {
        to.bind_fields(k, x);
    } else if constexpr (is_container<X>) {
        to.bind_fields(k, acc::view(x));
    } else if constexpr (is_enum_container<X>) {
        to.bind_copy(k, stored_copy(x));
    } else if constexpr (is_enum<X>) {
        const Stored<X> stored = to_stored(x);
        each_scalar(stored, [&](const auto &scalar) { to.bind_scalar(k++, copy_member(scalar)); });
    } else if constexpr (is_constant_struct<X>) {
        each_scalar(x, [&](const auto &scalar) { to.bind_scalar(k++, copy_member(scalar)); });
    } else {
        static_assert(never<X>,
                      "Accel: an argument must be a scalar, an Array, a View, a contiguous container, a plain struct, "
                      "or a tuple");
    }
}

template <class X> void bind_output(Bindings &to, std::size_t &k, X &&x) {
    if constexpr (is_tuple<Plain<X>>) {
        std::apply([&](auto &&...field) { (bind_output(to, k, std::forward<decltype(field)>(field)), ...); },
                   std::forward<X>(x));
    } else if constexpr (is_array<Plain<X>>) {
        to.bind_fields(k, x);
    } else {
        constexpr bool is_element = is_scalar<Plain<X>> || is_constant_struct<Plain<X>>;
        auto place = [&] {
            if constexpr (is_element)
                return View<std::remove_reference_t<X>, 0>(&x, {});
            else
                return acc::view(x);
        }();
        constexpr bool is_lost = !std::is_lvalue_reference_v<X> && is_element;
        static_assert(!std::is_const_v<std::remove_pointer_t<decltype(place.data)>> && !is_lost,
                      "Accel: an output must be writable; for several, use std::tie");
        to.bind_fields(k, place);
    }
}

// Whether an argument owns elements that would be gone before a background run ends.
template <class X>
constexpr bool is_temporary = !std::is_reference_v<X> && is_container<Plain<X>> && !std::is_trivially_destructible_v<X>;
template <class T, std::size_t n> inline constexpr bool is_temporary<std::array<T, n>> = true;
template <class... X> inline constexpr bool is_temporary<std::tuple<X...>> = (is_temporary<X> || ...);

// ---- Results

template <class X> constexpr bool is_vector = false;
template <class T> inline constexpr bool is_vector<std::vector<T>> = is_data<T> || is_enum<T>;

template <class X>
constexpr bool is_result = is_scalar<X> || is_enum<X> || is_constant_struct<X> || is_array<X> || is_vector<X>;
template <class... X> inline constexpr bool is_result<std::tuple<X...>> = (is_result<X> && ...);

template <class X> constexpr bool has_only_scalars = is_scalar<X>;
template <class... X> inline constexpr bool has_only_scalars<std::tuple<X...>> = (has_only_scalars<X> && ...);

// Makes an `X` of `leaf(tag, k)` for each of its parts, from the output `k` on, which it advances.
template <class X, class Leaf> X gather_result(Tag<X> tag, std::size_t &k, const Leaf &leaf) {
    return leaf(tag, std::exchange(k, k + ports<X>.size()));
}
template <class... X, class Leaf>
std::tuple<X...> gather_result(Tag<std::tuple<X...>>, std::size_t &k, const Leaf &leaf) {
    return {gather_result(Tag<X>(), k, leaf)...};
}

// `outputs` starts with those that make an `X`.
template <class X> X read_result(acc_array *const *outputs) {
    if constexpr (is_vector<X>) {
        return read_result<Array<typename X::value_type, 1>>(outputs).to_vector();
    } else if constexpr (is_enum<X>) {
        return from_stored<X>(read_result<Stored<X>>(outputs));
    } else if constexpr (!is_array<X>) {
        X element{};
        read_result<Array<X, 0>>(outputs).read(&element, 1);
        return element;
    } else if constexpr (is_scalar<typename X::value_type>) {
        return X::adopt(acc_array_retain(outputs[0]));
    } else {
        return X::from_fields(outputs);
    }
}

}  // namespace acc::detail
