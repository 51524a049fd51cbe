// The convex hull of points in the plane. The program is the text in quickhull.acc.

#include <accel.hpp>

#include "common.h"
#include "quickhull.acc.h"

using Coordinates = std::vector<double>;

// Evenly in the unit disc, as rows of x and y.
const char *const scatter = R"(pub fn disc(n: i64) {
    generate(n, |i| {
        let angle = 2 * pi * random_uniform(1, i);
        sqrt(random_uniform(2, i)) * [cos(angle), sin(angle)]
    })
})";

int main(int argc, char **argv) try {
    const char *input = nullptr, *output = nullptr;
    int64_t count = 2000000;
    option options[] = {
        file_argument(&input, "x and y in each line"),
        integer_option("count", &count, 1, 1000000000, "without a file, this many points in a disc"),
        text_option("output", &output, "where to write the corners, anticlockwise"),
    };
    acc::Target target(parse_options(argc, argv, "Finds the convex hull of points.", options, COUNT(options)));

    Coordinates points;
    if (input) {
        table read = read_table(input);
        if (read.columns != 2) die("%s needs 2 numbers in each line", input);
        count = read.rows;
        points.assign(read.numbers, read.numbers + 2 * count);
        free(read.numbers);
    } else {
        points = acc::compile(scatter, target)(count).as<acc::Array<double, 2>>();
    }

    double start = seconds();
    auto quickhull = acc::compile(source, target);
    report_time("compiled", &start);
    // An array of tuples is an array for each field. Here those are the two columns.
    auto column = [&](int k) { return acc::view(&points[k], {count}, {2}); };
    auto [xs, ys] = quickhull(column(0), column(1)).as<Coordinates, Coordinates>();
    report_time("found the hull", &start);

    Coordinates corners;
    double area = 0;
    for (size_t k = 0, last = xs.size() - 1; k < xs.size(); last = k++) {
        corners.insert(corners.end(), {xs[k], ys[k]});
        area += (xs[last] - xs[k]) * (ys[last] + ys[k]) / 2;
    }
    printf("corners: %zu\narea: %.12g\n", xs.size(), area);
    if (output) write_table(output, {int64_t(xs.size()), 2, corners.data()});
} catch (const std::exception &failure) {
    die("%s", failure.what());
}
