// Foreign functions, which use their arrays in place and so run on the host's targets.

#include "check.hpp"

using acc::Expr, acc::View;
using Floats = std::vector<float>;

namespace {

void scale(View<const float> x, float factor, View<float> y, View<std::int32_t, 0> count, acc::Stream stream) {
    CHECK(stream.handle == nullptr);
    for (std::int64_t i = 0; i < x.shape[0]; i++) y(i) = factor * x(i);
    count() = static_cast<std::int32_t>(x.shape[0]);
}

auto scaled(Expr<float, 1> x) {
    auto [y, count] = acc::if_(
        acc::has_foreign("scale"), [&] { return acc::foreign("scale", std::tuple(x, 0), std::tuple(x + 1, 3.f)); },
        [&] { return std::tuple(-x, 0); });
    return y + acc::f32(count);
}

void traced_with_a_fallback() {
    for (const char *spec : {"native", "interp"}) {
        acc::Target target(spec);
        auto fallback = acc::compile(scaled, target);
        acc::register_foreign("scale", scale, target);
        CHECK(acc::compile(scaled, target)(Floats{1, 2}).to_vector() == Floats{8, 11});
        CHECK(fallback(Floats{1, 2}).to_vector() == Floats{-1, -2});
    }
}

void owns_its_captures() {
    acc::Target target("native");
    auto offset = std::make_shared<float>(5.f);
    acc::register_foreign("shift", [offset](const View<const float> &x, View<float> y) { y(0) = x(0) + *offset; }, target);
    {
        auto shift = acc::compile([](Expr<float, 1> x) { return acc::foreign("shift", x, x); }, target);
        acc::remove_foreign("shift", target);
        CHECK(shift(Floats{1}).to_vector() == Floats{6});
        CHECK(offset.use_count() == 2);
    }
    CHECK(offset.use_count() == 1);
}

void failures() {
    acc::Target target("native");
    auto run = [&] { acc::compile([](Expr<float, 1> x) { return acc::foreign("f", x, x); }, target)(Floats{1}); };
    auto run_with = [&](auto f) { acc::register_foreign("f", f, target), run(); };
    using In = View<const float>;
    using Out = View<float>;
    THROWS(ACC_ERR_UNSUPPORTED, "`f` is not registered", run());
    THROWS(ACC_ERR_ASSERT, "`f` failed: singular", run_with([](In, Out) { throw std::domain_error("singular"); }));
    THROWS(ACC_ERR_DEVICE, "gone", run_with([](In, Out) { throw acc::Error(ACC_ERR_DEVICE, "gone"); }));
    THROWS(ACC_ERR_ASSERT, "an exception", run_with([](In, Out) { throw 7; }));
    THROWS(ACC_ERR_TYPE, "argument 0 is f32 of rank 1, not f64", run_with([](View<const double>, Out) {}));
    THROWS(ACC_ERR_SHAPE, "result 0 is f32 of rank 1, not f32 of rank 2", run_with([](In, View<float, 2>) {}));
    THROWS(ACC_ERR_TYPE, "number 2 and 1, but the program's 1 and 1", run_with([](In, int, Out) {}));
}

}  // namespace

int main() { return run_tests({traced_with_a_fallback, owns_its_captures, failures}); }
