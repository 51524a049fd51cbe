// Quicksort without recursion: each round partitions all the segments at once, with segmented folds and scans.
//
// It shows how nested parallelism is flattened. To sort, `acc::sort` is much faster.

#include <accel.hpp>

#include "common.h"

#include <algorithm>

using acc::Expr;
using Keys = Expr<double, 1>;

struct Segments {
    Keys keys;
    Expr<int64_t, 1> lengths;
};

// Splits each segment into the keys below, at and above a pivot.
Segments partition(Segments s) {
    auto starts = offsets(s.lengths), segments = iota(size(s.lengths));
    auto pick = [&](auto k) { return starts[k] + i64(random_bits(u64(size(segments)), k) >> 1) % s.lengths[k]; };
    auto pivots = gather(map(pick, segments), s.keys);
    auto owners = expand([&](auto k) { return s.lengths[k]; }, [](auto k, auto) { return k; }, segments);

    auto pivot = gather(owners, pivots);
    auto sides = i32(zip(s.keys<pivot, s.keys == pivot, s.keys> pivot));
    auto totals = fold_seg(std::plus<>(), std::tuple(0, 0, 0), sides, starts);
    auto earlier = prescanl_seg(std::plus<>(), std::tuple(0, 0, 0), sides, starts);

    auto place = [&](auto k, auto side, auto before) {
        auto [below, at, above] = totals[k];
        auto [x, y, z] = side * (before + acc::tuple(0, below, below + at));
        return starts[k] + i64(x + y + z);
    };
    auto parts = map([](auto t) { return array(acc::get<0>(t), acc::get<1>(t), acc::get<2>(t)); }, i64(totals));
    return {scatter(s.keys, map(place, owners, sides, earlier), s.keys), compact(parts > 0, parts)};
}

Keys quicksort(Keys keys) {
    auto is_unsorted = [](Segments s) { return any(zip_with(std::greater<>(), s.keys, drop(1, s.keys))); };
    return acc::while_(Segments{keys, array(size(keys))}, is_unsorted, partition).keys;
}

int main(int argc, char **argv) try {
    const char *input = nullptr, *output = nullptr;
    int64_t count = 1000000;
    option options[] = {
        file_argument(&input, "the numbers to sort"),
        integer_option("count", &count, 0, 1000000000, "without a file, this many random ones"),
        text_option("output", &output, "where to write them in order"),
    };
    acc::Target target(parse_options(argc, argv, "Sorts numbers by flat quicksort.", options, COUNT(options)));

    acc::Array<double> keys;
    if (input) {
        table read = read_table(input);
        keys = acc::Array(acc::view(read.numbers, {read.rows * read.columns}), target);
        free(read.numbers);
    } else {
        keys = acc::compile([](Expr<int64_t> n) { return random_normal(1, iota(n)); }, target)(count);
    }

    double start = seconds();
    auto sort = acc::compile(quicksort, target);
    report_time("compiled", &start);
    std::vector<double> sorted = sort(keys);
    report_time("sorted", &start);

    std::vector<double> expected = keys;
    std::sort(expected.begin(), expected.end());
    report_time("std::sort did the same", &start);
    if (sorted != expected) die("the two orders differ");
    if (output) write_table(output, {keys.size(), 1, sorted.data()});
} catch (const std::exception &failure) {
    die("%s", failure.what());
}
