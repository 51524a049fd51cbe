// Canny's edge detector: blur, take the gradient, thin it to its ridges, and follow those from where they are strong.

#include <accel.hpp>

#include "common.h"

using acc::Expr;
using Grey = Expr<uint8_t, 2>;
using Pixel = std::tuple<int64_t, int64_t>;

// All is in integers. A step of one grey level between two flat areas gives a gradient of this size.
constexpr int level = 40;

Expr<int, 2> blur(Grey image) {
    auto binomial = [](auto at) { return at(-2) + 4 * at(-1) + 6 * at(0) + 4 * at(1) + at(2); };
    auto across = stencil([&](auto x) { return binomial([&](int k) { return x(0, k); }); }, acc::Clamp, i32(image));
    return stencil([&](auto x) { return binomial([&](int k) { return x(k, 0); }) >> 4; }, acc::Clamp, across);
}

// The squared gradient where it is largest along its own direction, and 0 elsewhere.
Expr<int, 2> ridges(Expr<int, 2> image) {
    auto sobel = [](auto x) {
        auto dx = x(-1, 1) + 2 * x(0, 1) + x(1, 1) - x(-1, -1) - 2 * x(0, -1) - x(1, -1);
        auto dy = x(1, -1) + 2 * x(1, 0) + x(1, 1) - x(-1, -1) - 2 * x(-1, 0) - x(-1, 1);
        return acc::tuple(dx * dx + dy * dy, dx, dy);
    };
    auto thin = [](auto x) {
        auto [strength, dx, dy] = x(0, 0);
        auto peaks = [&, s = strength](int i, int j) {
            return s > acc::get<0>(x(-i, -j)) && s >= acc::get<0>(x(i, j));
        };
        // 5 / 12 is near the tangent of 22.5 degrees.
        auto diagonally = select((dx > 0) == (dy > 0), peaks(1, 1), peaks(1, -1));
        auto steeply = select(12 * abs(dx) <= 5 * abs(dy), peaks(1, 0), diagonally);
        return select(select(12 * abs(dy) <= 5 * abs(dx), peaks(0, 1), steeply), strength, 0);
    };
    return stencil(thin, acc::Clamp, stencil(sobel, acc::Clamp, image));
}

// The `weak` pixels that touch a `strong` one, directly or through others. A round costs only as much as its front.
Expr<bool, 2> follow(Expr<bool, 2> strong, Expr<bool, 2> weak) {
    constexpr int nothing = -2, unreached = -1;
    auto pixels = generate(shape(strong), [](auto i, auto j) { return acc::tuple(i, j); });

    auto spread = [&](Expr<int, 2> marks, Expr<Pixel, 1> front) {
        auto around = acc::generate({size(front), 3, 3},
                                    [&](auto k, auto i, auto j) { return front[k] + acc::tuple(i - 1, j - 1); });
        auto fresh = filter([&](auto p) { return extend(marks, nothing)[p] == unreached; }, around);
        // A pixel may be reached from several sides. It joins the front for the one whose ticket stays on it.
        auto tickets = i32(iota(size(fresh)));
        marks = scatter(marks, fresh, tickets);
        return std::tuple(marks, compact(gather(fresh, marks) == tickets, fresh));
    };
    auto first = std::tuple(select(strong, 0, select(weak, unreached, nothing)), compact(strong, pixels));
    auto [marks, front] = acc::while_(first, [](auto, auto front) { return size(front) > 0; }, spread);
    return marks >= 0;
}

Grey canny(Grey image, Expr<int> low, Expr<int> high) {
    auto strength = ridges(blur(image));
    return 255 * u8(follow(strength > pow(level * high, 2), strength > pow(level * low, 2)));
}

// Rings on a slope, with noise.
Grey sample() {
    return acc::generate({960, 1280}, [](auto i, auto j) {
        auto ring = [&](int y, int x) { return i64(hypot(f64(i - y), f64(j - x)) / 130); };
        auto shade = 40 + f64(j) / 20 + 90 * f64((ring(400, 420) + ring(560, 860)) % 2);
        return u8(shade + 8 * random_normal(1, 1280 * i + j));
    });
}

int main(int argc, char **argv) try {
    const char *input = nullptr, *output = "canny.png";
    int64_t low = 12, high = 30;
    option options[] = {
        file_argument(&input, "a PNG or a JPEG"),
        integer_option("low", &low, 0, 255, "the step in grey levels that continues an edge"),
        integer_option("high", &high, 0, 255, "the step that starts one"),
        text_option("output", &output, "the PNG to write"),
    };
    acc::Target target(parse_options(argc, argv, "Finds the edges in a picture.", options, COUNT(options)));

    acc::Array<uint8_t, 2> image;
    if (input) {
        picture read = read_picture(input, 1);
        image = acc::Array(acc::view(read.pixels, {read.height, read.width}), target);
        free(read.pixels);
    } else {
        image = acc::compile(sample, target)();
    }

    double start = seconds();
    auto detect = acc::compile(canny, target);
    report_time("compiled", &start);
    std::vector<uint8_t> edges = detect(image, low, high);
    report_time("found the edges", &start);
    write_png(output, {image.shape()[0], image.shape()[1], 1, edges.data()});
} catch (const std::exception &failure) {
    die("%s", failure.what());
}
