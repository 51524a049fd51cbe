// Solves A x = b by conjugate gradients, where b is all ones. The program is in cg.acc; CHOLMOD only reads the file.

#include "common.h"

#include <cholmod.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cg.acc.h"

static cholmod_common cholmod;

static void cholmod_failure(int status, const char *file, int line, const char *message) {
    (void)file, (void)line;
    if (status < 0) die("cannot load the matrix: %s", message);
}

// With both triangles. Its compressed columns are then its compressed rows too.
static cholmod_sparse *read_matrix(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) die("cannot read %s: %s", path, strerror(errno));
    cholmod_sparse *stored = cholmod_read_sparse(file, &cholmod);
    fclose(file);
    if (!stored || stored->xtype != CHOLMOD_REAL) die("%s does not hold a real sparse matrix", path);

    cholmod_sparse *whole = cholmod_copy(stored, 0, 1, &cholmod);
    cholmod_sort(whole, &cholmod);
    if (cholmod_symmetry(whole, 1, NULL, NULL, NULL, NULL, &cholmod) != CHOLMOD_MM_SYMMETRIC_POSDIAG) {
        die("the matrix in %s is not symmetric and positive definite", path);
    }
    cholmod_free_sparse(&stored, &cholmod);
    return whole;
}

// The five-point Laplacian on a square grid.
static cholmod_sparse *poisson(int side) {
    int n = side * side, count = 0;
    cholmod_sparse *a = cholmod_allocate_sparse(n, n, 5 * (size_t)n, true, true, 0, CHOLMOD_REAL, &cholmod);
    int *starts = a->p, *columns = a->i;
    double *values = a->x;
    for (int row = 0; row < n; starts[++row] = count) {
        int near[] = {row - side, row % side ? row - 1 : -1, row, (row + 1) % side ? row + 1 : -1, row + side};
        for (int k = 0; k < 5; k++) {
            if (near[k] < 0 || near[k] >= n) continue;
            columns[count] = near[k];
            values[count++] = near[k] == row ? 4 : -1;
        }
    }
    return a;
}

int main(int argc, char **argv) {
    const char *input = NULL, *output = NULL;
    int64_t side = 300, limit = 20000;
    double tolerance = 1e-8;
    option options[] = {
        file_argument(&input, "a symmetric, positive definite matrix in Matrix Market's coordinate format"),
        integer_option("side", &side, 1, 20000, "without a file, Poisson's equation on a grid of this side"),
        real_option("tolerance", &tolerance, 0, 1, "for the residual, relative to b"),
        integer_option("limit", &limit, 0, 1000000000, "the most steps"),
        text_option("output", &output, "where to write x"),
    };
    acc_target *target = parse_options(argc, argv, "Solves A x = 1 by conjugate gradients.", options, COUNT(options));

    cholmod_start(&cholmod);
    cholmod.print = 0;
    cholmod.error_handler = cholmod_failure;
    cholmod_sparse *a = input ? read_matrix(input) : poisson((int)side);
    int64_t n = (int64_t)a->nrow, entries = ((int *)a->p)[n], steps;
    double *b = allocate(n, sizeof *b), *x = allocate(n, sizeof *x), residual;
    for (int64_t i = 0; i < n; i++) b[i] = 1;

    double start = seconds();
    acc_program *solve = build(target, source, NULL);
    report_time("compiled", &start);

    // The whole iteration is one run, on the arrays where CHOLMOD has put them.
    acc_array *inputs[] = {
        wrap_vector(ACC_I32, n + 1, a->p), wrap_vector(ACC_I32, entries, a->i), wrap_vector(ACC_F64, entries, a->x),
        wrap_vector(ACC_F64, n, b),        wrap_scalar(ACC_F64, &tolerance),    wrap_scalar(ACC_I64, &limit),
    };
    acc_array *outputs[] = {wrap_vector(ACC_F64, n, x), wrap_scalar(ACC_I64, &steps), wrap_scalar(ACC_F64, &residual)};
    run_showing_time(solve, inputs, COUNT(inputs), outputs, COUNT(outputs));
    report_time("solved", &start);

    printf("unknowns: %lld\nsteps: %lld\nresidual: %.3g\n", (long long)n, (long long)steps, residual);
    if (!(residual <= tolerance)) die("it has not converged");
    if (output) write_table(output, (table){n, 1, x});

    release_arrays(inputs, COUNT(inputs));
    release_arrays(outputs, COUNT(outputs));
    acc_program_release(solve);
    free(b);
    free(x);
    cholmod_free_sparse(&a, &cholmod);
    cholmod_finish(&cholmod);
}
