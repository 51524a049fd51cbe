/* Conjugate gradients with OpenMP, in three passes a step: each dot product shares a loop with an update. */
#include "common.h"

void cg(long n, const int32_t *starts, const int32_t *columns, const double *values, const double *b, double tolerance,
        int64_t limit, double *restrict x, int64_t *steps, double *residual) {
    double *r = workspace(3 * n * sizeof *r), *p = r + n, *ap = p + n, bb = 0;
#pragma omp parallel for simd reduction(+ : bb)
    for (long i = 0; i < n; i++) {
        x[i] = 0;
        r[i] = p[i] = b[i];
        bb += b[i] * b[i];
    }
    double rr = bb;
    for (*steps = 0; *steps < limit && rr > tolerance * tolerance * bb; ++*steps) {
        double pap = 0, next = 0;
#pragma omp parallel for reduction(+ : pap)
        for (long i = 0; i < n; i++) {
            double sum = 0;
            for (long k = starts[i]; k < starts[i + 1]; k++) sum += values[k] * p[columns[k]];
            ap[i] = sum;
            pap += p[i] * sum;
        }
        double alpha = rr / pap;
#pragma omp parallel for simd reduction(+ : next)
        for (long i = 0; i < n; i++) {
            r[i] -= alpha * ap[i];
            next += r[i] * r[i];
        }
        double beta = next / rr;
#pragma omp parallel for simd
        for (long i = 0; i < n; i++) {
            x[i] += alpha * p[i];
            p[i] = r[i] + beta * p[i];
        }
        rr = next;
    }
    *residual = bb > 0 ? sqrt(rr / bb) : 0;
}
