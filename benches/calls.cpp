// The cost of a small call through accel.hpp, beside `acc_run_into` on arrays that are wrapped once.

#include <accel.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>

// Of the fastest of many batches, which other processes disturb least.
template <class Call> double nanoseconds(Call call) {
    constexpr int batches = 500, calls = 1000;
    double least = 1e9;
    for (int batch = 0; batch < batches; batch++) {
        auto start = std::chrono::steady_clock::now();
        for (int k = 0; k < calls; k++) call(k);
        least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return 1e9 * least / calls;
}

int main() {
    auto dot = acc::compile([](acc::Expr<float, 1> x, acc::Expr<float, 1> y) { return sum(x * y); });
    for (std::int64_t n : {8, 1000}) {
        std::vector<float> x(n, 1), y(n, 2), z(n, 3);
        auto wrapped_x = acc::Array<float>::wrap_device({}, x.data(), {n});
        auto wrapped_y = acc::Array<float>::wrap_device({}, y.data(), {n});
        auto result = acc::Array<float, 0>::zeros({});
        acc_array *inputs[] = {wrapped_x.handle(), wrapped_y.handle()}, *output = result.handle();

        double c = nanoseconds([&](int) { acc_run_into(dot.handle(), inputs, 2, &output, 1, nullptr); });
        double same = nanoseconds([&](int) { dot(x, y); });
        double other = nanoseconds([&](int k) { dot(x, k % 2 ? y : z); });
        std::printf("%4lld elements: C %.0f ns; C++ %.0f ns, or %.0f ns if a vector is not the last call's\n",
                    static_cast<long long>(n), c, same, other);
    }
}
