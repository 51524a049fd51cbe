// Compiling and calling: arguments, results, errors, background runs, and the kernels and allocations that they take.

#include "check.hpp"

#include <functional>
#include <thread>

using acc::Array, acc::Expr;
using namespace std::chrono_literals;
using Floats = std::vector<float>;

// Of AddressSanitizer, which the tests are built with. It sees the library's allocations too.
extern "C" int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, std::size_t),
                                                         void (*)(const volatile void *));

namespace {

const acc::Target target = target_under_test();

auto dot_product(Expr<float, 1> x, Expr<float, 1> y) { return sum(x * y); }
auto scaled(Expr<float> factor, Expr<float, 2> m) { return factor * m; }

void first_program() {
    auto dot = acc::compile([](acc::Expr<float, 1> x, acc::Expr<float, 1> y) { return acc::sum(x * y); });
    std::vector<float> x(1000, 1.f), y(1000, 2.f);
    float r = dot(x, y);
    CHECK(r == 2000);
    static_assert(std::is_same_v<decltype(dot), acc::Function<float(Array<float>, Array<float>)>>);
}

// What `std::span` has of a container.
struct Span {
    const float *first;
    std::size_t count;
    const float *data() const { return first; }
    std::size_t size() const { return count; }
};

void arguments() {
    auto dot = acc::compile(dot_product, target);
    float built_in[] = {1, 2, 3};
    std::array<float, 3> standard = {4, 5, 6};
    CHECK(dot(built_in, standard) == 32);
    CHECK(dot(Span{built_in, 2}, Span{built_in + 1, 2}) == 8);
    CHECK(dot(acc::view(built_in + 2, {3}, {-1}), standard) == 28);
    CHECK(dot(acc::view(built_in + 2, {3}, {0}), standard) == 45);
    CHECK(dot(Array(acc::view(built_in), target), Floats{1, 1, 1}) == 6);
    CHECK(dot(Floats(), Floats()) == 0);

    struct Point {
        float x, y;
    };
    std::vector<Point> points = {{1, 2}, {3, 4}};
    CHECK(dot(acc::view(points, &Point::x), acc::view(points, &Point::y)) == 14);

    auto farthest = acc::compile([](Expr<std::tuple<float, float>, 1> p) { return maximum(p); }, target);
    CHECK(farthest(std::tie(built_in, standard)) == std::tuple(3.f, 6.f));
    THROWS(ACC_ERR_SHAPE, "arg0.1", farthest(built_in, Floats(2)));

    auto scale = acc::compile(scaled, target);
    float matrix[2][3] = {{1, 2, 3}, {4, 5, 6}};
    CHECK(scale(2, matrix).to_vector() == Floats{2, 4, 6, 8, 10, 12});
    CHECK(scale(0.5, acc::view(standard, {3, 1})).shape() == acc::Shape<2>{3, 1});
    CHECK(scale(1.f, acc::view(&matrix[0][0], {3, 2}, {1, 3})).to_vector() == Floats{1, 4, 2, 5, 3, 6});
    THROWS(ACC_ERR_SHAPE, "3 elements", acc::view(standard, {2, 2}));

    auto generic = acc::compile<Expr<std::uint8_t>, Expr<bool>>([](auto n, auto b) { return std::tuple(n + 1, !b); },
                                                                "math=strict");
    CHECK(generic(255, false) == std::tuple(0, true));
    THROWS(ACC_ERR_TYPE, "256 does not fit in u8", generic(256, false));
    THROWS(ACC_ERR_TYPE, "-1 does not fit in u8", generic(-1, false));
}

void outputs() {
    auto split = acc::compile([](Expr<float, 1> x) { return std::tuple(x + 1, sum(x), x > 1); }, target);
    Floats x = {1, 2, 3};
    auto [next, total, large] = split(x);
    CHECK(Floats(next) == Floats{2, 3, 4} && total == 6 && large.to_vector() == std::vector{false, true, true});

    bool flags[6] = {};
    split.into(std::forward_as_tuple(x, total, acc::view(&flags[0], {3}, {2})), next);
    CHECK(x == Floats{3, 4, 5} && total == 9 && flags[4] && !flags[5]);
    Floats too_short(2);
    THROWS(ACC_ERR_SHAPE, "", split.into(std::tie(too_short, total, large), x));
}

void arrays() {
    auto grid = Array<float, 2>::zeros({2, 3}, target);
    auto column = grid.slice({0, 1}, {2, 1});
    column.write(Floats{7, 8}.data(), 2);
    CHECK(grid.to_vector() == Floats{0, 7, 0, 0, 8, 0} && column.size() == 2 && column.strides()[0] == 3);
    THROWS(ACC_ERR_BOUNDS, "does not fit", grid.slice({1, 1}, {2, 1}));
    THROWS(ACC_ERR_TYPE, "f32 of rank 2, not i32 of rank 2", Array<int, 2>::adopt(acc_array_retain(grid.handle())));
    CHECK(Array<float, 2>::wrap_device(target, grid.data(), {1, 2}).to_vector() == Floats{0, 7});

    auto on_host = Array<float, 2>::zeros({2, 3});
    on_host.view()(1, 2) = 5;
    CHECK(on_host.device() == ACC_HOST && on_host.data()[5] == 5 && Array<float>().size() == 0);
    CHECK(target.memory_stats().in_use > 0 && !target.description().empty() && acc::version() == ACC_VERSION);
    CHECK(acc::Target("native:threads=3").threads() == 3);
    THROWS(ACC_ERR_ARGUMENT, "native", acc::Target("abacus"));
    THROWS(ACC_ERR_ARGUMENT, "only a ptx target", acc::Target("native", acc::Stream{nullptr}));
}

void text() {
    auto above =
        acc::compile("pub fn above(x: f32[n], least: f32) { let k = filter(|e| e > least, x); (k, size(k)) }", target);
    Floats x = {1, 5, 3};
    auto [kept, count] = above(x, 2).as<Floats, std::int64_t>();
    CHECK(kept == Floats{5, 3} && count == 2);
    THROWS(ACC_ERR_ARGUMENT, "`above` has 2 inputs, not 1", above(x));
    THROWS(ACC_ERR_TYPE, "`x`", above(std::vector{1.0}, 2));
    THROWS(ACC_ERR_ARGUMENT, "gives 2 outputs, not 1", above(x, 2).as<float>());
    THROWS(ACC_ERR_TYPE, "i64, not f32", above(x, 2).as<Floats, float>());

    auto two = "pub fn one() { 1 } pub fn twice(n: i32) { 2 * n }";
    int doubled = acc::compile(two, "entry=twice")(21L);
    acc::Function<std::int64_t()> one = acc::compile(two, target, "entry=one");
    CHECK(doubled == 42 && one() == 1);
    THROWS(ACC_ERR_TYPE, "`n`", acc::compile(two, "entry=twice")(1.5));
    THROWS(ACC_ERR_SHAPE, "`least` is f32, not f32 of rank 1",
           acc::Function<std::tuple<Floats, long>(Floats, Floats)> f = above);
    THROWS(ACC_ERR_SYNTAX, "1:", acc::compile("pub fn ("));
}

void mistakes() {
    std::string line = std::to_string(__LINE__ + 1);
    auto checked_read = [](Expr<float, 1> x, Expr<int> i) { return acc::assert_(i != 1, "not one"), x[i]; };
    auto pick = acc::compile(checked_read, target);
    THROWS(ACC_ERR_BOUNDS, line + ":", pick(Floats(3), 3));
    THROWS(ACC_ERR_ASSERT, "not one", pick(Floats(3), 1));
    CHECK(pick(Floats{1, 2, 3}, 2) == 3);

    auto trace = [](std::function<Expr<int>(Expr<int>)> f) { acc::compile(f, target); };
    Expr<int> escaped;
    THROWS(ACC_ERR_ARGUMENT, "before it has been assigned", trace([&](auto n) { return n + escaped; }));
    THROWS(ACC_ERR_TYPE, "does not fit in i32", trace([&](auto n) { return (escaped = n) + (1L << 40); }));
    THROWS(ACC_ERR_ARGUMENT, "not from this builder", trace([&](auto n) { return n + escaped; }));
    THROWS(ACC_ERR_ARGUMENT, "only while acc::compile", escaped + 1);
    THROWS(ACC_ERR_TYPE, "axis", trace([](auto n) { return sum(fill(3, n), 1); }));
    THROWS(ACC_ERR_TYPE, "can't assign to what it captures",
           trace([](auto n) { return acc::if_(n > 0, [&] { return n += 1; }, 0); }));

    // A program can be compiled and run while another is traced.
    auto outer =
        acc::compile([](Expr<float> x) { return x + acc::compile(dot_product)(Floats{2}, Floats{3}); }, target);
    CHECK(outer(1) == 7);
}

void background() {
    auto spin = acc::compile(
        [](Expr<std::uint64_t> goal) {
            return acc::while_(std::uint64_t(1), [&](auto v) { return v != goal; }, [](auto v) { return v * 3; });
        },
        target);
    auto endless = spin.async(2);
    CHECK(spin.async(81).get() == 81 && !endless.wait_for(1ms) && !endless.wait_for(-1s) && !endless.ready());
    endless.cancel();
    THROWS(ACC_ERR_CANCELLED, "", endless.get());
    CHECK(endless.ready());
    endless = spin.async(4);
    endless = spin.async(6);

    Floats x = {1, 2}, y(2);
    acc::Future<void> written = acc::compile(scaled, target).into_async(acc::view(y, {1, 2}), 3, acc::view(x, {1, 2}));
    written.get();
    float total = acc::compile("pub fn f(x: f32[n]) { sum(x) }", target).async(y).get();
    CHECK(total == 9);
}

void threads() {
    auto dot = acc::compile(dot_product, target);
    std::vector<std::thread> callers;
    for (int t = 1; t <= 4; t++) {
        callers.emplace_back([&, t] {
            Floats x(t, t);
            for (int i = 0; i < 500; i++) CHECK(dot(x, x) == t * t * t);
            CHECK(acc::compile([&](Expr<int> n) { return n * t; }, target)(2) == 2 * t);
        });
    }
    for (auto &caller : callers) caller.join();
}

thread_local int allocations = 0;

void calls_allocate_nothing() {
    auto dot = acc::compile(dot_product);
    auto scale = acc::compile(scaled);
    float x[2][2] = {{1, 2}, {3, 4}}, y[2][2];
    __sanitizer_install_malloc_and_free_hooks([](const volatile void *, std::size_t) { allocations++; },
                                              [](const volatile void *) {});
    for (int round = 0; round < 3; round++) {
        allocations = 0;
        scale.into(y, round, x);
        CHECK(dot(x[0], y[1]) == 11 * round && (allocations == 0) == (round > 0));
    }
}

// With the names of values, kernels and places taken out.
std::string kernels(const acc::Program &program) {
    std::string code = program.explain(ACC_EXPLAIN_ASSEMBLY), instructions;
    for (std::size_t at = 0; (at = code.find("\n\t", at)) != std::string::npos; at += 2) {
        if (code[at + 2] != '.') instructions += code.substr(at + 1, code.find_first_of("\t\n", at + 2) - at - 1);
    }
    return instructions;
}

void same_kernels_as_text() {
    auto same = [](const acc::Program &traced, const std::string &text) {
        auto written = acc::compile(text);
        return !kernels(written).empty() && traced.kernel_stats().size() == written.kernel_stats().size() &&
               kernels(traced) == kernels(written);
    };
    CHECK(same(acc::compile(dot_product), "pub fn f(x: f32[_], y: f32[_]) { sum(x * y) }"));
    CHECK(same(acc::compile([](Expr<float, 1> x) { return scanl1(std::plus<>(), x * 0.5); }),
               "pub fn f(x: f32[_]) { scanl1(+, x * 0.5) }"));

    auto in_space = acc::compile([](Expr<float, 2> m) { return sum(reshape({extent(m, 0), 3}, m)); });
    CHECK(same(in_space, "pub fn f(m: f32[n, _]) { sum(reshape((n, 3), m)) }"));
    CHECK(in_space.explain(ACC_EXPLAIN_IR).find("fold") == std::string::npos);
    THROWS(ACC_ERR_SHAPE, "[3, 2] to [3, 3]", in_space(Array<float, 2>::zeros({3, 2})));

    auto softmax = [](Expr<float, 2> x) {
        return generate(extent(x, 0), [&](auto i) {
            auto e = exp(x[i] - maximum(x[i]));
            return e / sum(e);
        });
    };
    CHECK(same(acc::compile(softmax),
               "pub fn f(x: f32[m, n]) { generate(m, |i| { let e = exp(x[i] - maximum(x[i])); e / sum(e) }) }"));

    auto steps = [](Expr<std::uint64_t> x) {
        auto next = [](auto v, auto n) {
            v = acc::if_(v % 2 == 0, [&] { return v / 2; }, [&] { return 3 * v + 1; });
            return std::tuple(v, n + 1);
        };
        return std::get<1>(acc::while_(std::tuple(x, 0), [](auto v, auto) { return v > 1; }, next));
    };
    CHECK(same(acc::compile([&](Expr<std::uint64_t, 1> xs) { return map(steps, xs); }),
               "pub fn f(xs: u64[_]) { map(|x| { var v = x; var n = 0i32;"
               "while v > 1 { v = if v % 2 == 0 { v / 2 } else { 3 * v + 1 }; n += 1; } n }, xs) }"));
}

void profiles() {
    auto dot = acc::compile(dot_product, acc::Target(), "", "dot");
    dot.set_profiling();
    dot(Floats(10), Floats(10));
    CHECK(dot.kernel_stats().at(0).launches == 1 && acc_program_name(dot.handle()) == std::string("dot"));
}

}  // namespace

int main() {
    return run_tests({first_program, arguments, outputs, arrays, text, mistakes, background, threads,
                      calls_allocate_nothing, same_kernels_as_text, profiles});
}
