/* NAS MG with OpenMP. Grids are updated in place, and the sums across rows are shared by the points of a row. */
#include "common.h"

typedef struct {
    double centre, face, edge, corner;
} Weights;

static const Weights MINUS_LAPLACIAN = {8.0 / 3, 0, -1.0 / 6, -1.0 / 12};
static const Weights SMOOTHER = {-3.0 / 8, 1.0 / 32, -1.0 / 64, 0};
static const Weights MEAN = {1.0 / 2, 1.0 / 4, 1.0 / 8, 1.0 / 16};

/* Smaller grids are not worth a parallel region. */
enum { PARALLEL_SIDE = 32 };

static inline long row_at(long n, long i, long j) { return ((i & (n - 1)) * n + (j & (n - 1))) * n; }

/* Splits the stencil along row (i, j): its value at k is own[k] + beside[k] + beside[k + 2]. */
static inline void row_sums(Weights w, long n, const double *x, long i, long j, double *restrict own,
                            double *restrict beside) {
    const double *mid = x + row_at(n, i, j);
    const double *f0 = x + row_at(n, i - 1, j), *f1 = x + row_at(n, i + 1, j);
    const double *f2 = x + row_at(n, i, j - 1), *f3 = x + row_at(n, i, j + 1);
    const double *e0 = x + row_at(n, i - 1, j - 1), *e1 = x + row_at(n, i - 1, j + 1);
    const double *e2 = x + row_at(n, i + 1, j - 1), *e3 = x + row_at(n, i + 1, j + 1);
#pragma omp simd
    for (long k = 0; k < n; k++) {
        double faces = f0[k] + f1[k] + f2[k] + f3[k], edges = e0[k] + e1[k] + e2[k] + e3[k];
        own[k] = w.centre * mid[k] + w.face * faces + w.edge * edges;
        beside[k + 1] = w.face * mid[k] + w.edge * faces + w.corner * edges;
    }
    beside[0] = beside[n];
    beside[n + 1] = beside[1];
}

/* out = base + the stencil of x, where out may be base. */
static void add_stencil(Weights w, long n, const double *x, const double *base, double *out) {
#pragma omp parallel for if (n >= PARALLEL_SIDE)
    for (long i = 0; i < n; i++) {
        double own[n], beside[n + 2];
        for (long j = 0; j < n; j++) {
            long row = row_at(n, i, j);
            row_sums(w, n, x, i, j, own, beside);
#pragma omp simd
            for (long k = 0; k < n; k++) out[row + k] = base[row + k] + own[k] + beside[k] + beside[k + 2];
        }
    }
}

static void coarsen(long n, const double *fine, double *restrict coarse) {
    long half = n / 2;
#pragma omp parallel for if (n >= PARALLEL_SIDE)
    for (long i = 0; i < half; i++) {
        double own[n], beside[n + 2];
        for (long j = 0; j < half; j++) {
            double *o = coarse + row_at(half, i, j);
            row_sums(MEAN, n, fine, 2 * i + 1, 2 * j + 1, own, beside);
#pragma omp simd
            for (long k = 0; k < half; k++) o[k] = own[2 * k + 1] + beside[2 * k + 1] + beside[2 * k + 3];
        }
    }
}

static void add_refined(long n, const double *coarse, double *restrict fine) {
    long half = n / 2;
#pragma omp parallel for if (n >= PARALLEL_SIDE)
    for (long i = 0; i < n; i++) {
        double line[half + 1];
        for (long j = 0; j < n; j++) {
            const double *a = coarse + row_at(half, (i - 1) >> 1, (j - 1) >> 1);
            const double *b = coarse + row_at(half, (i - 1) >> 1, j >> 1);
            const double *c = coarse + row_at(half, i >> 1, (j - 1) >> 1);
            const double *d = coarse + row_at(half, i >> 1, j >> 1);
            double *o = fine + row_at(n, i, j);
#pragma omp simd
            for (long k = 0; k < half; k++) line[k + 1] = 0.25 * (a[k] + b[k] + c[k] + d[k]);
            line[0] = line[half];
#pragma omp simd
            for (long k = 0; k < half; k++) {
                o[2 * k] += 0.5 * (line[k] + line[k + 1]);
                o[2 * k + 1] += line[k + 1];
            }
        }
    }
}

static void clear(long n, double *x) {
#pragma omp parallel for if (n >= PARALLEL_SIDE)
    for (long i = 0; i < n; i++) memset(x + i * n * n, 0, n * n * sizeof *x);
}

/* Improves u, whose residual against v is `residual`. Overwrites r, and the coarser grids that follow u and r. */
static void v_cycle(long n, const double *v, const double *residual, double *u, double *r) {
    if (n > 2) {
        double *coarse_u = u + n * n * n, *coarse_r = r + n * n * n;
        coarsen(n, residual, coarse_r);
        clear(n / 2, coarse_u);
        v_cycle(n / 2, coarse_r, coarse_r, coarse_u, coarse_r);
        add_refined(n, coarse_u, u);
        add_stencil(MINUS_LAPLACIAN, n, u, v, r);
    }
    add_stencil(SMOOTHER, n, r, u, u);
}

void mg(long n, const double *v, int64_t iterations, double *norm) {
    long points = n * n * n, all_levels = points / 7 * 8 + 8;
    double *u = workspace(2 * all_levels * sizeof *u), *r = u + all_levels, squares = 0;
    const double *residual = v;
    clear(n, u);
    for (long step = 0; step < iterations; step++) {
        v_cycle(n, v, residual, u, r);
        add_stencil(MINUS_LAPLACIAN, n, u, v, r);
        residual = r;
    }
#pragma omp parallel for simd reduction(+ : squares)
    for (long i = 0; i < points; i++) squares += residual[i] * residual[i];
    *norm = sqrt(squares / points);
}
