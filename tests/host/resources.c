// What the library asks of the system, and what it does when that is refused. This file stands in for the C library's
// allocator and `pthread_create`.

#include "../c/check.h"
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t);

static _Thread_local long allocations;

void *malloc(size_t bytes) {
    allocations++;
    return __libc_malloc(bytes);
}

void *calloc(size_t count, size_t bytes) {
    allocations++;
    return __libc_calloc(count, bytes);
}

// While this is positive, requests for the pool's blocks count it down. At zero they fail.
static atomic_int blocks_left = -1;

int posix_memalign(void **block, size_t alignment, size_t bytes) {
    allocations++;
    if (alignment == 64 && bytes >= 16384 && blocks_left >= 0) {
        if (blocks_left == 0) return ENOMEM;
        blocks_left--;
    }
    return (*block = __libc_memalign(alignment, bytes)) ? 0 : ENOMEM;
}

// Counts down, and the creation that finds it zero fails.
static atomic_int threads_until_failure = -1;

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    int (*create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
    *(void **)&create = dlsym(RTLD_NEXT, "pthread_create");
    return threads_until_failure-- == 0 ? EAGAIN : create(thread, attributes, start, argument);
}

static void a_small_run_allocates_nothing(void) {
    acc_program *program = build("pub fn f(a: f32, xs: f32[n], ys: f32[n]) { (a * xs + ys, sum(xs * ys)) }");
    float a = 2, xs[100] = {1}, ys[100] = {3}, zs[100], dot;
    acc_array *inputs[] = {scalar(ACC_F32, &a), vector(ACC_F32, 100, xs), vector(ACC_F32, 100, ys)};
    acc_array *outputs[] = {vector(ACC_F32, 100, zs), scalar(ACC_F32, &dot)};
    CHECK(allocations > 0);
    OK(acc_run_into(program, inputs, 3, outputs, 2, &err));
    allocations = 0;
    OK(acc_run_into(program, inputs, 3, outputs, 2, &err));
    CHECK(allocations == 0 && zs[0] == 5 && dot == 3);
    RELEASE(inputs[0], inputs[1], inputs[2], outputs[0], outputs[1]);
    acc_program_release(program);
}

static acc_status run_and_drop(const acc_program *program, int64_t n) {
    acc_array *input = scalar(ACC_I64, &n), *result;
    acc_status status = acc_run(program, &input, 1, &result, 1, &err);
    RELEASE(input, result);
    return status;
}

static void repeated_runs_reuse_their_memory(void) {
    acc_program *program = build("pub fn f(n: i64) { reverse(compute(iota(n) * 3)) }");
    acc_memory_stats before, after;
    OK(run_and_drop(program, 1 << 20));
    OK(acc_target_memory_stats(target, &before, sizeof before, &err));
    for (int round = 0; round < 10; round++) OK(run_and_drop(program, 1 << 20));
    OK(acc_target_memory_stats(target, &after, sizeof after, &err));
    CHECK(after.allocations == before.allocations && after.requests > before.requests && after.peak == before.peak);
    acc_program_release(program);
}

// Returns the limit that there was.
static struct rlimit leave_address_space(unsigned long bytes) {
    unsigned long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%lu", &pages) == 1 && fclose(file) == 0);
    struct rlimit before, tight;
    CHECK(getrlimit(RLIMIT_AS, &before) == 0);
    tight = (struct rlimit){pages * sysconf(_SC_PAGESIZE) + bytes, before.rlim_max};
    CHECK(setrlimit(RLIMIT_AS, &tight) == 0);
    return before;
}

static void memory_that_the_system_refuses(void) {
    acc_program *program = build("pub fn f(n: i64) { iota(n) }");
    struct rlimit before = leave_address_space(400 << 20);
    FAILS(run_and_drop(program, 1 << 26), ACC_ERR_MEMORY, "cannot allocate 512.0 MiB");
    OK(run_and_drop(program, 1000));
    CHECK(setrlimit(RLIMIT_AS, &before) == 0);
    acc_program_release(program);
}

static void builds_take_little_address_space(void) {
    struct rlimit before = leave_address_space(150 << 20);
    acc_program_release(build("pub fn f(x: i32[n]) { scanl1(+, filter(|v| v > 7, x)) }"));
    CHECK(setrlimit(RLIMIT_AS, &before) == 0);
}

static void fourier_plans_are_capped_and_trimmed(void) {
    acc_target_release(target);
    target = open_target("memory=24M");
    acc_program *program = build("pub fn f(n: i64) { real(fft(fill(n, cf64(1.0))))[..1] }");
    for (const int64_t *n = DIMS(10007, 65537, 0); *n; n++) {
        acc_memory_stats stats;
        OK(run_and_drop(program, *n));
        OK(acc_target_memory_stats(target, &stats, sizeof stats, &err));
        CHECK(stats.in_use == 0 && stats.cached > 4 * 16 * (size_t)*n && acc_target_trim(target) == stats.cached);
        OK(acc_target_memory_stats(target, &stats, sizeof stats, &err));
        CHECK(stats.in_use == 0 && stats.cached == 0);
    }
    FAILS(run_and_drop(program, 500009), ACC_ERR_MEMORY, "memory cap");
    // Kept plans make way for an array that needs the room.
    OK(run_and_drop(program, 65537));
    acc_program *large = build("pub fn f(n: i64) { iota(n) }");
    OK(run_and_drop(large, 3 << 20));
    acc_program_release(large);
    acc_program_release(program);
}

static void each_allocation_of_a_run_may_fail(void) {
    acc_program *program = build("pub fn f(xs: i64[n]) {"
                                 "    var a = sort(filter(|x| x % 3 > 0, scanl1(+, xs + 1)));"
                                 "    for i in 0..3 { a = concat(a, reverse(a)[..100]); }"
                                 "    (permute(+, fill(5000, 0), a % 5000, 1), argsort(a), sum(a))"
                                 "}");
    static int64_t spaced[2 * 20000];
    acc_array *input = view(ACC_I64, 1, DIMS(20000), DIMS(2), spaced), *results[3];
    int failures = 0;
    for (;; failures++) {
        acc_target_trim(target);
        blocks_left = failures;
        acc_status status = acc_run(program, &input, 1, results, 3, &err);
        blocks_left = -1;
        if (status == ACC_OK) break;
        FAILS(status, ACC_ERR_MEMORY, "cannot allocate");
        acc_memory_stats stats;
        OK(acc_target_memory_stats(target, &stats, sizeof stats, &err));
        CHECK(stats.in_use == 0);
    }
    CHECK(failures >= 4 && acc_array_shape(results[1])[0] == 13334 + 300);
    RELEASE(input, results[0], results[1], results[2]);
    acc_program_release(program);
}

static void threads_that_the_system_refuses(void) {
    acc_target *gang;
    for (int started = 0; started < 4; started++) {
        threads_until_failure = started;
        FAILS(acc_target_create("native:threads=4", &gang, &err), ACC_ERR_MEMORY, "thread");
    }

    acc_program *program;
    acc_task *task;
    threads_until_failure = 0;
    FAILS(acc_program_build(target, "pub fn f() { 1 }", NULL, &program, &err), ACC_ERR_MEMORY, "thread");
    program = build("pub fn f() { 1 }");
    threads_until_failure = 0;
    FAILS(acc_run_async(program, NULL, 0, &task, &err), ACC_ERR_MEMORY, "thread");
    OK(acc_run_async(program, NULL, 0, &task, &err));
    OK(acc_task_result(task, NULL, 0, &err));
    acc_task_release(task);
    acc_program_release(program);
}

TESTS(a_small_run_allocates_nothing, repeated_runs_reuse_their_memory, memory_that_the_system_refuses,
      builds_take_little_address_space, fourier_plans_are_capped_and_trimmed, each_allocation_of_a_run_may_fail,
      threads_that_the_system_refuses)
