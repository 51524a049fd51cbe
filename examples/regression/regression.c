// Fits a curve, with LAPACK and BLAS in the middle of the program. That is in regression.acc.

#include "common.h"
#include "regression.acc.h"

#include <cblas.h>
#include <f77blas.h>
#include <stdlib.h>
#include <string.h>

static acc_status cholesky(void *calls, const acc_foreign_call *call, acc_error **err) {
    const double *a = call->inputs[0].data;
    double *l = call->outputs[0].data;
    blasint n = (blasint)call->inputs[0].shape[0], failed_row;
    for (int64_t i = 0; i < n; i++) {
        for (int64_t j = 0; j < n; j++) l[i * n + j] = j <= i ? a[i * n + j] : 0;
    }
    // LAPACK is column-major, so our lower triangle is its upper one.
    dpotrf_("U", &n, l, &n, &failed_row);
    ++*(int *)calls;
    if (failed_row == 0) return ACC_OK;
    *err = acc_error_create("the matrix is not positive definite");
    return ACC_ERR_ARITHMETIC;
}

static acc_status solve_lower(void *calls, const acc_foreign_call *call, acc_error **err) {
    const acc_foreign_array *l = &call->inputs[0], *b = &call->inputs[1], *x = &call->outputs[0];
    blasint k = (blasint)b->shape[0], n = (blasint)b->shape[1];
    memcpy(x->data, b->data, sizeof(double) * k * n);
    cblas_dtrsm(CblasRowMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit, k, n, 1, l->data, n, x->data, n);
    ++*(int *)calls;
    (void)err;
    return ACC_OK;
}

static table sample(acc_target *target, int64_t count, double noise) {
    table points = {count, 2, allocate(2 * count, sizeof(double))};
    acc_program *samples = build(target, source, "entry=samples");
    acc_array *arrays[] = {wrap_scalar(ACC_I64, &count), wrap_scalar(ACC_F64, &noise),
                           wrap_matrix(ACC_F64, count, 2, points.numbers)};
    check(acc_run_into(samples, arrays, 2, arrays + 2, 1, &error));
    release_arrays(arrays, COUNT(arrays));
    acc_program_release(samples);
    return points;
}

int main(int argc, char **argv) {
    const char *input = NULL, *output = "regression.txt", *solver = "openblas";
    int64_t samples = 2000, places = 500;
    double length = 1, noise = 0.2;
    option options[] = {
        file_argument(&input, "a table of x and y, instead of samples of a sine"),
        integer_option("samples", &samples, 1, 30000, "without a table"),
        integer_option("places", &places, 2, 30000, "at which the curve is written"),
        real_option("length", &length, 1e-9, 1e9, "the distance in x over which the curve changes"),
        real_option("noise", &noise, 0, 1e9, "the standard deviation of y"),
        text_option("solver", &solver, "openblas, or fallback, which a GPU always uses"),
        text_option("output", &output, "a table of x, y and its standard deviation"),
    };
    acc_target *target = parse_options(argc, argv, "Fits a Gaussian process to points.", options, COUNT(options));
    if (strcmp(solver, "openblas") && strcmp(solver, "fallback")) die("the solvers are openblas and fallback");
    table points = input ? read_table(input) : sample(target, samples, noise);
    if (points.columns != 2) die("%s must have two columns", input);

    // OpenBLAS can't reach a GPU's memory.
    int calls = 0;
    if (strcmp(solver, "openblas") == 0 && strncmp(acc_target_description(target), "ptx", 3) != 0) {
        check(acc_target_register_foreign(target, "cholesky", cholesky, &calls, NULL, &error));
        check(acc_target_register_foreign(target, "solve_lower", solve_lower, &calls, NULL, &error));
    }
    acc_program *fit = build(target, source, "entry=fit");

    table curve = {places, 3, allocate(3 * places, sizeof(double))};
    acc_array *arrays[] = {wrap_matrix(ACC_F64, points.rows, 2, points.numbers), wrap_scalar(ACC_I64, &places),
                           wrap_scalar(ACC_F64, &length), wrap_scalar(ACC_F64, &noise),
                           wrap_matrix(ACC_F64, places, 3, curve.numbers)};
    double start = seconds();
    check(acc_run_into(fit, arrays, 4, arrays + 4, 1, &error));
    printf("fitted in %.3f s\ncalls of OpenBLAS: %d\n", seconds() - start, calls);
    write_table(output, curve);
    printf("wrote %s\n", output);

    release_arrays(arrays, COUNT(arrays));
    acc_program_release(fit);
    free(points.numbers);
    free(curve.numbers);
}
