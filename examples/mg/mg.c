// The NAS multigrid benchmark. The program is in mg.acc.

#include "common.h"
#include "mg.acc.h"

#include <math.h>
#include <strings.h>

// The benchmark's classes, with the norms that it publishes for four iterations.
static const struct {
    const char *name;
    int64_t side;
    double norm;
} classes[] = {{"S", 32, 5.307707005734e-5}, {"W", 128, 6.467329375339e-6}, {"A", 256, 2.433365309069e-6}};

int main(int argc, char **argv) {
    const char *name = "W";
    int64_t side = 0, iterations = 4;
    option options[] = {
        text_option("class", &name, "S, W or A, for a side of 32, 128 or 256"),
        integer_option("side", &side, 4, 1024, "another side, which is a power of two"),
        integer_option("iterations", &iterations, 0, 1000, "V-cycles"),
    };
    acc_target *target = parse_options(argc, argv, "Solves Poisson's equation by multigrid.", options, COUNT(options));
    for (size_t k = 0; k < COUNT(classes) && side == 0; k++) {
        if (strcasecmp(name, classes[k].name) == 0) side = classes[k].side;
    }
    if (side == 0) die("the classes are S, W and A, not \"%s\"", name);

    double start = seconds();
    acc_program *charges = build(target, source, "entry=charges"), *solve = build(target, source, "entry=mg");
    report_time("compiled", &start);

    // The right-hand side is made on the target, and stays there.
    double norm;
    acc_array *n = wrap_scalar(ACC_I64, &side), *output = wrap_scalar(ACC_F64, &norm);
    acc_array *inputs[2] = {NULL, wrap_scalar(ACC_I64, &iterations)};
    check(acc_run(charges, &n, 1, &inputs[0], 1, &error));
    report_time("placed the charges", &start);

    run_showing_time(solve, inputs, 2, &output, 1);
    report_time("solved", &start);
    printf("residual norm: %.12e\n", norm);

    for (size_t k = 0; k < COUNT(classes); k++) {
        if (side != classes[k].side || iterations != 4) continue;
        printf("published for class %s: %.12e\n", classes[k].name, classes[k].norm);
        if (!(fabs(norm / classes[k].norm - 1) <= 1e-8)) die("the norms differ");
    }
    release_arrays((acc_array *[]){n, inputs[0], inputs[1], output}, 4);
    acc_program_release(charges);
    acc_program_release(solve);
}
