// Heat diffusion and conjugate gradients in three dimensions, against programs that do the same in one process.

#include "ranks.h"
#include <math.h>

enum { Y = 6, Z = 9, STEPS = 12, MOST_ROWS = 13 };

// With three rows, the last of four ranks has none.
static const int64_t row_counts[] = {MOST_ROWS, 3};

static const char source[] =
    "fn laplace(x) { x[-1, 0, 0] + x[1, 0, 0] + x[0, -1, 0] + x[0, 1, 0] + x[0, 0, -1] + x[0, 0, 1] - 6.0 * x[0, 0, 0] }"
    "fn warm(u) { stencil(|x| x[0, 0, 0] + 0.1 * laplace(x), Wrap, u) }"
    "fn poisson(p) { stencil(|x| -laplace(x), 0.0, p) }"
    "fn inner(a, b) { fold_all(+, 0.0, a * b) }"
    "pub fn heat_step(u: f64[n, _, _]) { warm(u)[1..n - 1] }"
    "pub fn heat(start: f64[_, _, _], steps: i64) { var u = start; for t in 0..steps { u = warm(u); } u }"
    "pub fn apply(p: f64[n, _, _]) { poisson(p)[1..n - 1] }"
    "pub fn dot(a: f64[n, y, z], b: f64[n, y, z]) { inner(a, b) }"
    "pub fn axpy(a: f64, x: f64[n, y, z], b: f64[n, y, z]) { a * x + b }"
    "pub fn add(a: f64, b: f64) { a + b }"
    "pub fn cg(b: f64[_, _, _], steps: i64) {"
    "    var (x, r, p, rr) = (b * 0.0, b, b, inner(b, b));"
    "    for t in 0..steps {"
    "        let q = poisson(p);"
    "        let alpha = rr / inner(p, q);"
    "        x = alpha * p + x;"
    "        r = -alpha * q + r;"
    "        let next = inner(r, r);"
    "        p = next / rr * p + r;"
    "        rr = next;"
    "    }"
    "    x"
    "}";

static acc_program *entry(const char *name) {
    char options[40];
    acc_program *program;
    snprintf(options, sizeof options, "entry=%s,math=strict", name);
    OK(acc_program_build(target, source, options, &program, &err));
    return program;
}

#define RUN(program, output, ...) \
    OK(acc_run_into(program, (acc_array *[]){__VA_ARGS__}, COUNT(((acc_array *[]){__VA_ARGS__})), &(acc_array *){output}, 1, &err))

static double start[MOST_ROWS * Y * Z], expected[MOST_ROWS * Y * Z], found[MOST_ROWS * Y * Z];

static acc_mpi_array *scattered_start(int64_t rows, int64_t halo, bool periodic) {
    for (size_t i = 0; i < COUNT(start); i++) start[i] = (double)(i * i % 101);
    acc_array *whole = view(ACC_F64, 3, DIMS(rows, Y, Z), NULL, start);
    acc_mpi_array *array = split(ACC_F64, 3, DIMS(rows, Y, Z), halo, periodic);
    OK(acc_mpi_scatter(array, whole, 0, &err));
    acc_array_release(whole);
    return array;
}

static void compare_with_one_process(const acc_mpi_array *result, int64_t rows, const char *name, double tolerance) {
    acc_array *input = view(ACC_F64, 3, DIMS(rows, Y, Z), NULL, start), *steps = scalar(ACC_I64, &(int64_t){STEPS});
    acc_array *alone = view(ACC_F64, 3, DIMS(rows, Y, Z), NULL, expected);
    acc_array *together = view(ACC_F64, 3, DIMS(rows, Y, Z), NULL, found);
    OK(acc_mpi_gather(result, together, 0, &err));
    if (me == 0) {
        acc_program *program = entry(name);
        RUN(program, alone, input, steps);
        for (int i = 0; i < rows * Y * Z; i++) CHECK(expected[i] > 0 && fabs(found[i] - expected[i]) <= tolerance);
        acc_program_release(program);
    }
    RELEASE(input, steps, alone, together);
}

static acc_mpi_traffic traffic(void) {
    acc_mpi_traffic stats;
    OK(acc_mpi_traffic_stats(mpi, &stats, sizeof stats, &err));
    return stats;
}

// Holds the steps since `before` to the figures in docs/mpi.md.
static void check_traffic(acc_mpi_traffic before, uint64_t messages, uint64_t reductions, uint64_t reduction_bytes) {
    acc_mpi_traffic now = traffic();
    CHECK(now.messages - before.messages == STEPS * messages);
    CHECK(now.message_bytes - before.message_bytes == STEPS * messages * Y * Z * sizeof(double));
    CHECK(now.reductions - before.reductions == STEPS * reductions);
    CHECK(now.reduction_bytes - before.reduction_bytes == STEPS * reduction_bytes);
}

// Starts computing the rows from `first` to `end` of this rank's block.
static acc_task *start_rows(acc_program *step, acc_mpi_array *from, acc_mpi_array *to, int64_t first, int64_t end) {
    acc_array *input, *output;
    acc_task *task = NULL;
    if (first < 0 || first >= end || end > rows_here(to)) return NULL;
    OK(acc_array_slice(acc_mpi_array_padded(from), DIMS(first, 0, 0), DIMS(end - first + 2, Y, Z), &input, &err));
    OK(acc_array_slice(acc_mpi_array_block(to), DIMS(first, 0, 0), DIMS(end - first, Y, Z), &output, &err));
    OK(acc_run_into_async(step, &input, 1, &output, 1, &task, &err));
    RELEASE(input, output);
    return task;
}

static void finish_rows(acc_task *task) {
    if (task) OK(acc_task_result(task, NULL, 0, &err));
    acc_task_release(task);
}

static void periodic_heat_diffusion_overlaps_its_exchange(void) {
    acc_program *step = entry("heat_step");
    for (size_t i = 0; i < COUNT(row_counts); i++) {
        int64_t rows = row_counts[i];
        acc_mpi_array *u[] = {scattered_start(rows, 1, true), scattered_start(rows, 1, true)};
        int64_t n = rows_here(u[0]);
        acc_mpi_traffic before = traffic();
        for (int t = 0; t < STEPS; t++) {
            acc_mpi_array *from = u[t % 2], *to = u[1 - t % 2];
            OK(acc_mpi_halo_start(from, &err));
            acc_task *interior = start_rows(step, from, to, 1, n - 1);
            OK(acc_mpi_halo_finish(from, &err));
            finish_rows(interior);
            finish_rows(start_rows(step, from, to, 0, 1));
            finish_rows(start_rows(step, from, to, n - 1, n));
        }
        check_traffic(before, ranks > 1 && n > 0 ? 2 : 0, 1, 32);
        compare_with_one_process(u[STEPS % 2], rows, "heat", 0);
        acc_mpi_array_release(u[0]);
        acc_mpi_array_release(u[1]);
    }
    acc_program_release(step);
}

static acc_program *apply, *dot, *axpy, *add;

static double inner(acc_mpi_array *a, acc_mpi_array *b) {
    double total;
    acc_array *result = scalar(ACC_F64, &total);
    RUN(dot, result, acc_mpi_array_block(a), acc_mpi_array_block(b));
    OK(acc_mpi_fold(mpi, add, NULL, &result, &result, 1, &err));
    acc_array_release(result);
    return total;
}

static void assign(acc_mpi_array *to, double a, acc_mpi_array *x, acc_mpi_array *b) {
    acc_array *factor = scalar(ACC_F64, &a);
    RUN(axpy, acc_mpi_array_block(to), factor, acc_mpi_array_block(x), acc_mpi_array_block(b));
    acc_array_release(factor);
}

static void conjugate_gradients(void) {
    apply = entry("apply"), dot = entry("dot"), axpy = entry("axpy"), add = entry("add");
    for (size_t i = 0; i < COUNT(row_counts); i++) {
        int64_t rows = row_counts[i];
        acc_mpi_array *x = split(ACC_F64, 3, DIMS(rows, Y, Z), 0, false), *q = scattered_start(rows, 0, false);
        acc_mpi_array *r = scattered_start(rows, 0, false), *p = scattered_start(rows, 1, false);
        double rr = inner(r, r);
        acc_mpi_traffic before = traffic();
        for (int t = 0; t < STEPS; t++) {
            OK(acc_mpi_halo_start(p, &err));
            OK(acc_mpi_halo_finish(p, &err));
            RUN(apply, acc_mpi_array_block(q), acc_mpi_array_padded(p));
            double alpha = rr / inner(p, q);
            assign(x, alpha, p, x);
            assign(r, -alpha, q, r);
            double next = inner(r, r);
            assign(p, next / rr, p, r);
            rr = next;
        }
        int64_t first = acc_mpi_array_first_row(p), n = rows_here(p);
        check_traffic(before, n > 0 ? (first > 0) + (first + n < rows) : 0, 7, 224);
        compare_with_one_process(x, rows, "cg", 1e-9);
        acc_mpi_array *arrays[] = {x, q, r, p};
        for (size_t k = 0; k < COUNT(arrays); k++) acc_mpi_array_release(arrays[k]);
    }
    acc_program *programs[] = {apply, dot, axpy, add};
    for (size_t k = 0; k < COUNT(programs); k++) acc_program_release(programs[k]);
}

TESTS(periodic_heat_diffusion_overlaps_its_exchange, conjugate_gradients)
