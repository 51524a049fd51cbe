/* Lloyd's algorithm with OpenMP: one pass over the points in each round, with a block of them across the lanes. */
#include "common.h"

enum { BLOCK = 32 };

static inline void nearest(long count, long d, long k, const double *points, const double *centres, long *closest) {
    double columns[d][BLOCK], least[BLOCK];
    for (long i = 0; i < BLOCK; i++) {
        for (long j = 0; j < d; j++) columns[j][i] = points[min(i, count - 1) * d + j];
        least[i] = 1e300, closest[i] = 0;
    }
    for (long c = 0; c < k; c++) {
        double distance[BLOCK] = {0};
        for (long j = 0; j < d; j++)
            for (long i = 0; i < BLOCK; i++) {
                double offset = columns[j][i] - centres[c * d + j];
                distance[i] += offset * offset;
            }
#pragma omp simd
        for (long i = 0; i < BLOCK; i++) {
            closest[i] = distance[i] < least[i] ? c : closest[i];
            least[i] = fmin(least[i], distance[i]);
        }
    }
}

void kmeans(long n, long d, long k, const double *points, const double *initial, int64_t limit, double *centres,
            int32_t *labels, int64_t *rounds) {
    memcpy(centres, initial, k * d * sizeof *centres);
    memset(labels, -1, n * sizeof *labels);
    for (*rounds = 0; *rounds < limit; ++*rounds) {
        double sums[k * d];
        long counts[k], changed = 0;
        memset(sums, 0, sizeof sums);
        memset(counts, 0, sizeof counts);
#pragma omp parallel for reduction(+ : sums[:k * d], counts[:k], changed)
        for (long first = 0; first < n; first += BLOCK) {
            long closest[BLOCK], count = min(BLOCK, n - first);
            nearest(count, d, k, points + first * d, centres, closest);
            for (long i = 0; i < count; i++) {
                changed += labels[first + i] != closest[i];
                labels[first + i] = closest[i];
                counts[closest[i]]++;
#pragma omp simd
                for (long j = 0; j < d; j++) sums[closest[i] * d + j] += points[(first + i) * d + j];
            }
        }
        if (!changed) break;
        for (long c = 0; c < k; c++)
            for (long j = 0; counts[c] && j < d; j++) centres[c * d + j] = sums[c * d + j] / counts[c];
    }
}
