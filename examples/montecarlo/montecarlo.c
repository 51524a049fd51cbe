// Prices an option by Monte Carlo. The program is in montecarlo.acc.

#include "common.h"
#include "montecarlo.acc.h"

#include <inttypes.h>

int main(int argc, char **argv) {
    double call[] = {100, 105, 0.05, 0.2, 1}, results[3];
    int64_t paths = 100000000, seed = 1;
    option options[] = {
        real_option("spot", &call[0], 1e-6, 1e12, "the share's price now"),
        real_option("strike", &call[1], 1e-6, 1e12, "the price that the option buys it at"),
        real_option("rate", &call[2], -1, 1, "of interest, a year"),
        real_option("volatility", &call[3], 1e-6, 5, "a year"),
        real_option("years", &call[4], 1e-6, 100, "until the option expires"),
        integer_option("paths", &paths, 2, INT64_C(1) << 50, "random futures"),
        integer_option("seed", &seed, 0, INT64_MAX, "chooses them"),
    };
    acc_target *target = parse_options(argc, argv, "Prices a European call option.", options, COUNT(options));

    // A struct is an input for each of its fields.
    acc_array *inputs[7] = {[5] = wrap_scalar(ACC_I64, &paths), wrap_scalar(ACC_U64, &seed)}, *outputs[3];
    for (size_t k = 0; k < COUNT(call); k++) inputs[k] = wrap_scalar(ACC_F64, &call[k]);
    for (size_t k = 0; k < COUNT(results); k++) outputs[k] = wrap_scalar(ACC_F64, &results[k]);
    acc_program *price = build(target, source, NULL);

    double start = seconds();
    check(acc_run_into(price, inputs, COUNT(inputs), outputs, COUNT(outputs), &error));
    double elapsed = seconds() - start;
    acc_memory_stats memory;
    check(acc_target_memory_stats(target, &memory, sizeof memory, &error));
    printf("price: %.9f\nstandard error: %.9f\nclosed form: %.9f\n", results[0], results[1], results[2]);
    printf("million paths a second: %.0f\n", 1e-6 * (double)paths / elapsed);
    printf("most bytes in use: %" PRIu64 "\n", memory.peak);

    release_arrays(inputs, COUNT(inputs));
    release_arrays(outputs, COUNT(outputs));
    acc_program_release(price);
}
