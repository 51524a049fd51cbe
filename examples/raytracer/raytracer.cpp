// A ray tracer: spheres over a chequered floor, with shadows and reflections. It is written for one ray.

#include <accel.hpp>

#include "common.h"

#include <cmath>

using acc::Expr;
using Real = Expr<float>;
// A point, a direction or a colour. Arithmetic on a tuple works field by field.
using Vector = Expr<std::tuple<float, float, float>>;
// A row for each sphere: its centre, radius and colour, and how much of a mirror it is.
using Scene = Expr<float, 2>;
enum Column { CENTRE = 0, RADIUS = 3, COLOUR = 4, MIRROR = 7, COLUMNS = 8 };

struct Ray {
    Vector origin, direction;
};

struct Surface {
    Vector normal, colour;
    Real mirror;
};

Real dot(Vector a, Vector b) {
    auto [x, y, z] = a * b;
    return x + y + z;
}

Vector unit(Vector v) { return v * rsqrt(dot(v, v)); }
Vector vector_at(Expr<float, 1> row, int k) { return acc::tuple(row[k], row[k + 1], row[k + 2]); }

// How far the ray goes, and which sphere it hits. The floor is number -1, and the sky is infinitely far.
auto first_hit(Scene scene, Ray ray) {
    auto hits = generate(extent(scene, 0), [&](auto k) {
        Vector offset = vector_at(scene[k], CENTRE) - ray.origin;
        Real middle = dot(offset, ray.direction), radius = scene(k, RADIUS);
        Real distance = middle - sqrt(middle * middle - dot(offset, offset) + radius * radius);
        return acc::tuple(select(distance > 0, distance, INFINITY), i32(k));
    });
    Real to_floor = -acc::get<1>(ray.origin) / acc::get<1>(ray.direction);
    return fold(acc::fn::min, acc::tuple(select(to_floor > 0, to_floor, INFINITY), -1), hits);
}

Surface surface_at(Scene scene, Expr<int> k, Vector point) {
    auto of_floor = [&] {
        auto [x, y, z] = i32(floor(point));
        Real shade = select((x + z) % 2 == 0, 0.8f, 0.15f);
        return Surface{std::tuple(0, 1, 0), std::tuple(shade, shade, shade), 0.25};
    };
    auto of_sphere = [&] {
        return Surface{unit(point - vector_at(scene[k], CENTRE)), vector_at(scene[k], COLOUR), scene(k, MIRROR)};
    };
    return acc::if_(k < 0, of_floor, of_sphere);
}

struct Path {
    Ray ray;
    // The light so far, and the share of what the ray will meet.
    Vector light;
    Real weight;
    Expr<int> bounces;
};

Path bounce(Scene scene, Path path) {
    auto [distance, k] = first_hit(scene, path.ray);
    Vector direction = path.ray.direction, point = path.ray.origin + distance * direction;
    auto at_sky = [&] {
        Vector sky = acc::tuple(0.8f, 0.85f, 0.95f) - abs(acc::get<1>(direction)) * acc::tuple(0.7f, 0.55f, 0.2f);
        return Path{path.ray, path.light + path.weight * sky, 0, 0};
    };
    auto at_surface = [&, k = k] {
        Surface s = surface_at(scene, k, point);
        Vector lifted = point + 0.002 * s.normal, sun = unit(acc::tuple(-2.f, 3.f, -1.f));
        Vector reflected = direction - 2 * dot(direction, s.normal) * s.normal;
        Real is_lit = f32(is_inf(acc::get<0>(first_hit(scene, {lifted, sun}))));
        Vector matt = (1 - s.mirror) * s.colour * (0.15 + 0.85 * is_lit * max(dot(s.normal, sun), 0));
        Real gleam = is_lit * pow(max(dot(reflected, sun), 0), 80);
        return Path{
            {lifted, reflected}, path.light + path.weight * (matt + gleam), path.weight * s.mirror, path.bounces - 1};
    };
    return acc::if_(distance < 60, at_surface, at_sky);
}

Expr<uint8_t, 3> render(Scene scene, Expr<int64_t> height, Expr<int64_t> width, Expr<int> bounces) {
    auto trace = [&](Real y, Real x) {
        Vector ahead = acc::tuple(x / f32(width) - 0.5, (0.3 * f32(height) - y) / f32(width), 1.f);
        Path first{{std::tuple(0.37, 2.03, -7.11), unit(ahead)}, std::tuple(0, 0, 0), 1, bounces};
        auto goes_on = [](Path path) { return path.weight > 0 && path.bounces >= 0; };
        return acc::while_(first, goes_on, [&](Path path) { return bounce(scene, path); }).light;
    };
    return acc::generate({height, width}, [&](auto i, auto j) {
        auto samples = acc::generate(
            4, [&](auto k) { return trace(f32(i) + 0.25 + 0.5 * f32(k / 2), f32(j) + 0.25 + 0.5 * f32(k % 2)); });
        auto [red, green, blue] = u8(255 * sqrt(sum(samples) / 4));
        return array(red, green, blue);
    });
}

// A mirror ball in a ring of coloured ones.
std::vector<float> sample_scene() {
    std::vector<float> scene = {0, 1.2f, 1, 1.2f, 1, 1, 1, 0.85f};
    for (int k = 0; k < 9; k++) {
        float angle = 0.698f * k + 0.35f;
        auto hue = [&](float shift) { return std::pow(0.5f + 0.5f * std::cos(angle + shift), 2.f); };
        scene.insert(scene.end(), {2.6f * std::sin(angle), 0.5f, 1 - 2.6f * std::cos(angle), 0.5f, hue(0), hue(2.1f),
                                   hue(4.2f), 0.2f});
    }
    return scene;
}

int main(int argc, char **argv) try {
    const char *input = nullptr, *output = "raytracer.png";
    int64_t width = 1280, bounces = 5;
    option options[] = {
        file_argument(&input, "a line for each sphere: x, y, z, radius, red, green, blue, mirror"),
        integer_option("width", &width, 4, 20000, "in pixels"),
        integer_option("bounces", &bounces, 0, 100, "the most reflections of a ray"),
        text_option("output", &output, "the PNG to write"),
    };
    acc::Target target(parse_options(argc, argv, "Renders spheres that reflect each other.", options, COUNT(options)));

    std::vector<float> scene = sample_scene();
    if (input) {
        table read = read_table(input);
        if (read.columns != COLUMNS) die("%s needs %d numbers in each line", input, COLUMNS);
        scene.assign(read.numbers, read.numbers + read.rows * COLUMNS);
        free(read.numbers);
    }

    double start = seconds();
    auto draw = acc::compile(render, target);
    report_time("compiled", &start);
    int64_t height = width * 3 / 4;
    std::vector<uint8_t> pixels = draw(acc::view(scene, {scene.size() / COLUMNS, COLUMNS}), height, width, bounces);
    report_time("rendered", &start);
    write_png(output, {height, width, 3, pixels.data()});
} catch (const std::exception &failure) {
    die("%s", failure.what());
}
