/* Attention with OpenMP, by tiles and with a running softmax. The lanes of a vector hold different queries. */
#include "common.h"

/* The numbers of queries and keys must be multiples of these, and the width a multiple of ROWS. */
enum { QUERIES = 64, KEYS = 128, ROWS = 4 };

typedef float Lanes[QUERIES];

/* c[i] += the sum over p of a[i * row_step + p * depth_step] * b[p], with a few rows of c in registers. */
static inline void multiply(long rows, long depth, const float *a, long row_step, long depth_step, Lanes *restrict b,
                            Lanes *restrict c) {
    typedef float Vector __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
    enum { WIDTH = sizeof(Vector) / sizeof(float), VECTORS = WIDTH == 16 ? 4 : 2 };
    for (long i = 0; i < rows; i += ROWS)
        for (long lane = 0; lane < QUERIES; lane += VECTORS * WIDTH) {
            Vector sums[ROWS][VECTORS];
            for (int r = 0; r < ROWS; r++)
                for (int v = 0; v < VECTORS; v++) sums[r][v] = ((Vector *)&c[i + r][lane])[v];
            for (long p = 0; p < depth; p++)
                for (int r = 0; r < ROWS; r++)
                    for (int v = 0; v < VECTORS; v++)
                        sums[r][v] += a[(i + r) * row_step + p * depth_step] * ((Vector *)&b[p][lane])[v];
            for (int r = 0; r < ROWS; r++)
                for (int v = 0; v < VECTORS; v++) ((Vector *)&c[i + r][lane])[v] = sums[r][v];
        }
}

void attention(long n, long d, const float *q, const float *k, const float *v, float *restrict out) {
#pragma omp parallel for
    for (long first = 0; first < n; first += QUERIES) {
        _Alignas(64) Lanes queries[d], sums[d], scores[KEYS], top, total, next, shrink;
        for (long i = 0; i < QUERIES; i++) {
            for (long c = 0; c < d; c++) queries[c][i] = q[(first + i) * d + c] / sqrtf(d), sums[c][i] = 0;
            top[i] = next[i] = -1e30f, total[i] = 0;
        }
        for (long key = 0; key < n; key += KEYS) {
            memset(scores, 0, sizeof scores);
            multiply(KEYS, d, k + key * d, d, 1, queries, scores);
            for (long j = 0; j < KEYS; j++)
#pragma omp simd
                for (long i = 0; i < QUERIES; i++) next[i] = fmaxf(next[i], scores[j][i]);
#pragma omp simd
            for (long i = 0; i < QUERIES; i++) {
                shrink[i] = expf(fmaxf(top[i] - next[i], -80));
                total[i] *= shrink[i];
                top[i] = next[i];
            }
            for (long j = 0; j < KEYS; j++)
#pragma omp simd
                for (long i = 0; i < QUERIES; i++) total[i] += scores[j][i] = expf(scores[j][i] - top[i]);
            for (long c = 0; c < d; c++)
#pragma omp simd
                for (long i = 0; i < QUERIES; i++) sums[c][i] *= shrink[i];
            multiply(d, KEYS, v + key * d, 1, d, scores, sums);
        }
        for (long i = 0; i < QUERIES; i++)
            for (long c = 0; c < d; c++) out[(first + i) * d + c] = sums[c][i] / total[i];
    }
}
