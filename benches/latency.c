// How long a host waits: for a build with and without the disk cache, and for a cancelled run to end.
//
//     cc -O2 benches/latency.c -Iinclude -Ltarget/release -Wl,-rpath,target/release -laccel -o build/latency

#define _GNU_SOURCE
#include <accel.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { REPEATS = 15 };

typedef struct {
    const char *name, *source;
} workload;

static const workload builds[] = {
    {"saxpy", "pub fn f(x: f32[n], y: f32[n]) { 2.5 * x + y }"},
    {"dot product", "pub fn f(x: f32[n], y: f32[n]) { sum(x * y) }"},
    {"softmax", "pub fn f(x: f32[m, n]) { generate(m, |i| { let e = exp(x[i] - maximum(x[i])); e / sum(e) }) }"},
    {"stencil", "pub fn f(a: f32[h, w]) { stencil(|x| x[-1, 0] + x[1, 0] + x[0, -1] + x[0, 1], Clamp, a) }"},
    {"matrix product", "pub fn f(a: f32[m, k], b: f32[k, n]) { matmul(a, b) }"},
};

// Each takes far longer than it is given, for n = 2^26.
static const workload runs[] = {
    {"endless `while` in a map",
     "pub fn f(n: i64) { map(|x| { var (v, k) = (2 * x + 1, x); while v != 0 { v -= 2; k *= 3; } k }, iota(n / 64)) }"},
    {"endless loop over arrays", "pub fn f(n: i64) { var a = iota(n / 64); while a[0] >= 0 { a = reverse(a); } a }"},
    {"fold of 2^52 elements", "pub fn f(n: i64) { sum(sin(f32(iota(n * n)))) }"},
    {"scan", "pub fn f(n: i64) { scanl1(+, map(|i| sum(sin(f32(iota(100) + i))), iota(n))) }"},
    {"sort", "pub fn f(n: i64) { var a = u32(iota(n)); while n > 0 { a = sort(a * 2654435761); } a }"},
    {"matrix product",
     "pub fn f(n: i64) { var a = fill((n / 16384, n / 16384), 0f32); while n > 0 { a = matmul(a, a); } a }"},
};

static acc_error *error;

static void check(acc_status status) {
    if (status != ACC_OK) {
        fprintf(stderr, "%s\n", acc_error_message(error));
        exit(1);
    }
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times) {
    qsort(times, REPEATS, sizeof *times, ascending);
    return times[REPEATS / 2];
}

// The first build of a new process.
static double time_build(const char *source, const char *cache) {
    int ends[2];
    double time;
    if (pipe(ends) != 0) exit(1);
    if (fork() == 0) {
        acc_target *target;
        acc_program *program;
        setenv("ACCEL_CACHE_DIR", cache, 1);
        check(acc_target_default(&target, &error));
        double start = milliseconds();
        check(acc_program_build(target, source, NULL, &program, &error));
        time = milliseconds() - start;
        _exit(write(ends[1], &time, sizeof time) < 0);
    }
    close(ends[1]);
    if (wait(NULL) < 0 || read(ends[0], &time, sizeof time) <= 0) exit(1);
    close(ends[0]);
    return time;
}

static double time_cancel(const acc_program *program, double seconds_in) {
    acc_array *n;
    acc_task *task;
    check(acc_array_create(NULL, ACC_I64, 0, NULL, &(int64_t){1 << 26}, &n, &error));
    check(acc_run_async(program, &n, 1, &task, &error));
    acc_task_wait(task, seconds_in);
    double start = milliseconds();
    acc_task_cancel(task);
    acc_status status = acc_task_result(task, NULL, 0, NULL);
    double time = milliseconds() - start;
    if (status != ACC_ERR_CANCELLED) {
        fprintf(stderr, "the run ended with %s\n", acc_status_name(status));
        exit(1);
    }
    acc_task_release(task);
    acc_array_release(n);
    return time;
}

static int remove_file(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int main(void) {
    char cache[] = "/tmp/accel-latency-XXXXXX";
    double cold[REPEATS], warm[REPEATS], times[REPEATS];
    if (!mkdtemp(cache)) return 1;
    puts("| Build | Cold, ms | From the cache, ms |\n|---|---|---|");
    for (size_t w = 0; w < COUNT(builds); w++) {
        time_build(builds[w].source, cache);
        for (int i = 0; i < REPEATS; i++) {
            cold[i] = time_build(builds[w].source, "off");
            warm[i] = time_build(builds[w].source, cache);
        }
        printf("| %s | %.1f | %.1f |\n", builds[w].name, median(cold), median(warm));
    }
    nftw(cache, remove_file, 1, FTW_DEPTH | FTW_PHYS);

    setenv("ACCEL_CACHE_DIR", "off", 1);
    puts("\n| Cancelled in | Median, ms | Worst, ms |\n|---|---|---|");
    for (size_t w = 0; w < COUNT(runs); w++) {
        acc_program *program;
        check(acc_program_build(NULL, runs[w].source, NULL, &program, &error));
        for (int i = 0; i < REPEATS; i++) times[i] = time_cancel(program, 0.03 * (i + 1));
        double middle = median(times);
        printf("| %s | %.1f | %.1f |\n", runs[w].name, middle, times[REPEATS - 1]);
        acc_program_release(program);
    }
}
