// Looking into programs, running them in the background, and using them from many threads.

#include "check.h"
#include <pthread.h>

static const char endless_if_odd[] =
    "pub fn f(xs: u64[n]) { map(|x| { var v = x; var k = 0u64; while v != 0 { v -= 2; k = k * 3 + 1; } k }, xs) }";

static void introspection(void) {
    acc_program *program = build("pub fn mix(a: f16[m, n], p: (i8, cf64)) { (a, p.1) }");
    CHECK(strcmp(acc_program_name(program), "mix") == 0);
    CHECK(acc_program_input_count(program) == 3 && acc_program_output_count(program) == 2);
    CHECK(strcmp(acc_program_input_name(program, 0), "a") == 0 && acc_program_output_name(program, 1));
    CHECK(acc_program_input_dtype(program, 0) == ACC_F16 && acc_program_input_rank(program, 0) == 2);
    CHECK(acc_program_input_dtype(program, 1) == ACC_I8 && acc_program_input_rank(program, 1) == 0);
    CHECK(acc_program_output_dtype(program, 1) == ACC_CF64 && acc_program_output_rank(program, 1) == 0);
    CHECK(acc_dtype_size(ACC_F16) == 2 && acc_dtype_size(ACC_CF64) == 16);
    CHECK(acc_target_threads(target) >= 1 && *acc_target_description(target));
    CHECK(strcmp(acc_version(), ACC_VERSION) == 0 && strcmp(acc_status_name(ACC_ERR_LIMIT), "ACC_ERR_LIMIT") == 0);

    char *text;
    OK(acc_program_explain(program, ACC_EXPLAIN_IR, &text, &err));
    CHECK(strstr(text, "f16"));
    acc_string_release(text);
    acc_program_release(program);
}

static void background_runs(void) {
    acc_program *program = build(endless_if_odd);
    uint64_t data[] = {2, 6};
    acc_array *x = vector(ACC_U64, 2, data), *result;
    acc_task *task;

    OK(acc_run_async(program, &x, 1, &task, &err));
    CHECK(acc_task_wait(task, -1) && acc_task_poll(task));
    acc_task_cancel(task);
    OK(acc_task_result(task, NULL, 0, &err));
    OK(acc_task_result(task, &result, 1, &err));
    acc_task_release(task);
    HOLDS(result, uint64_t, 1, 13);

    OK(acc_run_into_async(program, &x, 1, &x, 1, &task, &err));
    RELEASE(x, result);
    acc_program_release(program);
    OK(acc_task_result(task, NULL, 0, &err));
    CHECK(data[0] == 1 && data[1] == 13);
    acc_task_release(task);
}

static void cancelling(void) {
    acc_program *program = build(endless_if_odd);
    acc_array *odd = vector(ACC_U64, 1, &(uint64_t){1}), *even = vector(ACC_U64, 1, &(uint64_t){4}), *result;
    acc_task *task, *abandoned;
    OK(acc_run_async(program, &odd, 1, &task, &err));
    OK(acc_run_async(program, &odd, 1, &abandoned, &err));
    CHECK(!acc_task_wait(task, 0.02) && !acc_task_poll(task));

    acc_task_release(abandoned);
    acc_task_cancel(task);
    FAILS(acc_task_result(task, &result, 1, &err), ACC_ERR_CANCELLED, "cancel");
    CHECK(result == NULL);
    acc_task_release(task);

    OK(acc_run(program, &even, 1, &result, 1, &err));
    HOLDS(result, uint64_t, 4);
    RELEASE(odd, even, result);
    acc_program_release(program);
}

static void time_per_kernel(void) {
    acc_program *program = build("pub fn f(xs: f32[n]) {\n let total = sum(xs);\n xs / total }");
    acc_array *x = vector(ACC_F32, 3, (float[]){1, 2, 5});
    for (int round = 0; round < 5; round++) {
        if (round == 1 || round == 4) acc_program_set_profiling(program, round == 1);
        OK(acc_run_into(program, &x, 1, &x, 1, &err));
    }
    char *plan;
    OK(acc_program_explain(program, ACC_EXPLAIN_PLAN, &plan, &err));
    CHECK(acc_program_kernel_count(program) == (strstr(plan, "interpreted") ? 0 : 2));
    for (size_t i = 0; i < acc_program_kernel_count(program); i++) {
        acc_kernel_stats stats;
        OK(acc_program_kernel_stats(program, i, &stats, sizeof stats, &err));
        CHECK(stats.launches == 3 && stats.seconds > 0 && strstr(plan, stats.name));
    }
    acc_string_release(plan);
    acc_array_release(x);
    acc_program_release(program);
}

enum { THREADS = 16 };

static float harmonic(acc_program *program) {
    float sum;
    acc_array *n = scalar(ACC_I64, &(int64_t){20000}), *result = scalar(ACC_F32, &sum);
    OK(acc_run_into(program, &n, 1, &result, 1, &err));
    RELEASE(n, result);
    return sum;
}

static const char harmonic_source[] = "pub fn f(n: i64) { sum(1.0 / f32(iota(n) + 1)) }";

struct user {
    pthread_t thread;
    acc_program *program;
    float sum;
};

static void *use(void *argument) {
    struct user *user = argument;
    user->program = build(harmonic_source);
    acc_program *endless = build(endless_if_odd);
    // Enough to keep every worker for ever, so that the small run has to get by without them.
    acc_array *odd = view(ACC_U64, 1, DIMS(10000), DIMS(0), &(uint64_t){1});
    acc_task *task;
    OK(acc_run_async(endless, &odd, 1, &task, &err));
    acc_program_release(endless);
    user->sum = harmonic(user->program);
    acc_task_release(task);
    acc_array_release(odd);
    return NULL;
}

static void many_threads_on_one_target(void) {
    acc_program *alone = build(harmonic_source);
    float expected = harmonic(alone);
    acc_program_release(alone);

    struct user users[THREADS];
    for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&users[i].thread, NULL, use, &users[i]) == 0);
    for (int i = 0; i < THREADS; i++) CHECK(pthread_join(users[i].thread, NULL) == 0);
    for (int i = 0; i < THREADS; i++) {
        CHECK(users[i].sum == expected && users[i].program == users[0].program);
        acc_program_release(users[i].program);
    }
}

static void stats_for_older_and_newer_headers(void) {
    struct {
        acc_memory_stats known;
        uint64_t added;
    } stats = {.known.limit = 7, .added = 7};
    OK(acc_target_memory_stats(target, &stats.known, offsetof(acc_memory_stats, limit), &err));
    CHECK(stats.known.limit == 7);
    OK(acc_target_memory_stats(target, &stats.known, sizeof stats, &err));
    CHECK(stats.known.limit > 7 && stats.added == 0);
}

TESTS(introspection, background_runs, cancelling, time_per_kernel, many_threads_on_one_target,
      stats_for_older_and_newer_headers)
