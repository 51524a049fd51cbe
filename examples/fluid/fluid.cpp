// Stam's stable fluids: warm smoke rises in a closed box. Lengths are in cells, and times in steps.

#include <accel.hpp>

#include "common.h"

#include <algorithm>

using acc::Expr;
using Field = Expr<float, 2>;

// A cell holds the flows through its lower and its right side.
struct Fluid {
    Field down, right, smoke, pressure;
};

constexpr int steps_a_frame = 6, relaxations = 30;

// Each cell gets what lay one step upstream of it, interpolated.
Field advect(Field field, const Fluid &flow) {
    auto padded = extend(field, acc::Clamp);
    return generate(shape(field), [&](auto i, auto j) {
        auto y = f32(i) - flow.down(i, j), x = f32(j) - flow.right(i, j);
        auto top = i32(floor(y)), left = i32(floor(x));
        auto mix = [](auto a, auto b, auto at) { return a + (b - a) * (at - floor(at)); };
        auto row = [&](auto k) { return mix(padded(k, left), padded(k, left + 1), x); };
        return mix(row(top), row(top + 1), y);
    });
}

// Takes out of the flow what would compress the fluid. The last step's pressure is the first guess for this one's.
Fluid project(Fluid f) {
    auto [height, width] = shape(f.smoke);
    f.down.set(height - 1, 0);
    f.right.set(acc::range(), width - 1, 0);
    auto outflow = [](auto x) { return acc::get<0>(x(0, 0) - x(-1, 0)) + acc::get<1>(x(0, 0) - x(0, -1)); };
    Field divergence = stencil(outflow, std::tuple(0, 0), zip(f.down, f.right));

    f.pressure = acc::for_(acc::range(0, relaxations), f.pressure, [&](auto, Field p) {
        auto neighbours = [](auto x) { return x(-1, 0) + x(1, 0) + x(0, -1) + x(0, 1); };
        return 0.25 * (stencil(neighbours, acc::Clamp, p) - divergence);
    });
    f.down -= stencil([](auto p) { return p(1, 0) - p(0, 0); }, acc::Clamp, f.pressure);
    f.right -= stencil([](auto p) { return p(0, 1) - p(0, 0); }, acc::Clamp, f.pressure);
    return f;
}

Fluid step(Expr<int64_t> time, Fluid f) {
    auto side = f32(extent(f.smoke, 0));
    Field source = generate(shape(f.smoke), [&](auto i, auto j) {
        auto y = f32(i) / side - 0.9, x = f32(j) / side - 0.5 - 0.03 * sin(0.06 * f32(time));
        return exp(-900 * (x * x + y * y));
    });
    Field smoke = max(0.997 * advect(f.smoke, f), source);
    return project({advect(f.down, f) - 0.0004 * side * smoke, advect(f.right, f), smoke, f.pressure});
}

auto next_frame(Fluid f, Expr<int64_t> frame) {
    f = acc::for_(acc::range(frame * steps_a_frame, (frame + 1) * steps_a_frame), f, step);
    return std::tuple(f, u8(255 * sqrt(f.smoke)));
}

int main(int argc, char **argv) try {
    const char *output = "fluid.gif";
    int64_t side = 256, frames = 75;
    option options[] = {
        integer_option("side", &side, 2, 4096, "cells along each side"),
        integer_option("frames", &frames, 1, 100000, "of the animation"),
        text_option("output", &output, "the GIF to write"),
    };
    acc::Target target(parse_options(argc, argv, "Simulates rising smoke.", options, COUNT(options)));

    double start = seconds();
    auto advance = acc::compile(next_frame, target);
    report_time("compiled", &start);

    // From black through red and yellow to white.
    uint8_t palette[256][3];
    for (int k = 0; k < 256; k++) {
        for (int channel = 0; channel < 3; channel++) palette[k][channel] = std::clamp(2 * k - 128 * channel, 0, 255);
    }
    animation *film = begin_animation(output, side, side, palette[0], 25);

    // The fluid stays on the target. Only the pictures come back.
    auto still = acc::Array<float, 2>::zeros({side, side}, target);
    std::tuple fluid(still, still, still, still);
    std::vector<uint8_t> pixels;
    for (int64_t frame = 0; frame < frames; frame++) {
        std::tie(fluid, pixels) = advance(fluid, frame);
        add_frame(film, pixels.data());
        show_progress(frame + 1, frames);
    }
    report_time("simulated", &start);
    end_animation(film);
} catch (const std::exception &failure) {
    die("%s", failure.what());
}
