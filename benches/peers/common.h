/* What the OpenMP peers share. They use sensible algorithms in plain C, and no intrinsics. */
#pragma once

#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static inline long min(long a, long b) { return a < b ? a : b; }

static inline long clamp(long i, long n) { return i < 0 ? 0 : i >= n ? n - 1 : i; }

/* The calling thread's share of [0, n). */
static inline void my_chunk(long n, long *lo, long *hi) {
    long t = omp_get_thread_num(), threads = omp_get_num_threads();
    *lo = n * t / threads;
    *hi = n * (t + 1) / threads;
}

/* Scratch memory that is kept between calls, so that only the first takes page faults. */
static inline void *workspace(size_t bytes) {
    static void *memory;
    static size_t capacity;
    if (bytes > capacity) {
        free(memory);
        capacity = (bytes + 63) / 64 * 64;
        if (!(memory = aligned_alloc(64, capacity))) abort();
    }
    return memory;
}
