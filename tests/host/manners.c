// The library leaves its host's stack, signals and floating-point mode alone, and survives fork and exit.

#include "../c/check.h"
#include <dirent.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

enum { N = 100000 };

static const char total_source[] = "pub fn f(n: i64) { sum(scanl1(max, iota(n))) }";

static void check_total(const acc_program *program) {
    acc_array *n = scalar(ACC_I64, &(int64_t){N}), *result;
    OK(acc_run(program, &n, 1, &result, 1, &err));
    HOLDS(result, int64_t, (int64_t)N * (N - 1) / 2);
    RELEASE(n, result);
}

static void check_child(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

static void *use_everything(void *unused) {
    enum { DEPTH = 100 };
    static char source[DEPTH * 30];
    strcpy(source, "pub fn f(x: i64) { ");
    for (int i = 0; i < DEPTH; i++) strcat(source, "if x > 0 { 1 + ");
    strcat(source, "x");
    for (int i = 0; i < DEPTH; i++) strcat(source, " } else { 0 }");
    strcat(source, " }");

    acc_target_release(target);
    target = open_target(NULL);
    acc_program *nested = build(source), *total = build(total_source);
    acc_array *x = scalar(ACC_I64, &(int64_t){1}), *result;
    OK(acc_run(nested, &x, 1, &result, 1, &err));
    HOLDS(result, int64_t, DEPTH + 1);
    check_total(total);
    char *text;
    OK(acc_program_explain(nested, ACC_EXPLAIN_IR, &text, &err));
    acc_string_release(text);
    RELEASE(x, result);
    acc_program_release(nested);
    acc_program_release(total);
    return unused;
}

static void a_small_stack_is_enough(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 64 << 10) == 0);
    CHECK(pthread_create(&thread, &attributes, use_everything, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void the_rounding_mode_is_neither_used_nor_changed(void) {
    CHECK(fesetround(FE_UPWARD) == 0);
    acc_program *program = build("pub fn f(x: f64) { (x + 1e-30, 1f64 + 1e-30) }");
    acc_array *x = scalar(ACC_F64, &(double){1}), *results[2];
    OK(acc_run(program, &x, 1, results, 2, &err));
    volatile double one = 1, tiny = 1e-30;
    CHECK(one + tiny > 1 && fesetround(FE_TONEAREST) == 0);
    HOLDS(results[0], double, 1);
    HOLDS(results[1], double, 1);
    RELEASE(x, results[0], results[1]);
    acc_program_release(program);
}

static acc_task *start_endless_run(void) {
    static uint64_t odd = 1;
    acc_program *program = build("pub fn f(x: u64) { var (v, k) = (x, x); while v != 0 { v -= 2; k *= 3; } k }");
    acc_array *x = scalar(ACC_U64, &odd);
    acc_task *task;
    OK(acc_run_async(program, &x, 1, &task, &err));
    acc_array_release(x);
    acc_program_release(program);
    return task;
}

static void signals_go_to_the_host(void) {
    acc_task *task = start_endless_run();
    CHECK(!acc_task_wait(task, 0.05));
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        CHECK(sigaction(number, NULL, &action) == 0 && (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN));
    }
    // Any thread that did not block it would take it, and end the process.
    sigset_t signals, before;
    int received;
    CHECK(sigemptyset(&signals) == 0 && sigaddset(&signals, SIGUSR1) == 0);
    CHECK(pthread_sigmask(SIG_BLOCK, &signals, &before) == 0 && !sigismember(&before, SIGUSR1));
    CHECK(kill(getpid(), SIGUSR1) == 0 && sigwait(&signals, &received) == 0);
    CHECK(pthread_sigmask(SIG_SETMASK, &before, NULL) == 0);
    acc_task_release(task);
}

static atomic_bool stop;

static void *keep_running(void *program) {
    while (!stop) check_total(program);
    return NULL;
}

static void *keep_building(void *unused) {
    while (!stop) acc_program_release(build("pub fn f(xs: f32[n]) { sum(exp(xs)) }"));
    return unused;
}

static void a_child_carries_on_whatever_the_other_threads_were_doing(void) {
    acc_program *program = build(total_source);
    acc_task *task = start_endless_run();
    pthread_t runner, builder;
    CHECK(!pthread_create(&runner, NULL, keep_running, program) && !pthread_create(&builder, NULL, keep_building, NULL));
    for (int round = 0; round < 8; round++) {
        pid_t child = fork();
        if (child == 0) {
            check_total(program);
            FAILS(acc_task_result(task, NULL, 0, &err), ACC_ERR_CANCELLED, "fork");
            acc_task_release(task);
            acc_program_release(program);
            check_total(build(total_source));
            acc_target_trim(target);
            exit(0);
        }
        check_child(child);
    }
    stop = true;
    CHECK(!pthread_join(runner, NULL) && !pthread_join(builder, NULL) && !acc_task_poll(task));
    stop = false;
    acc_task_release(task);
    acc_program_release(program);
}

static void linger(void) {
    usleep(30000);
}

static void exit_does_not_wait_for_other_threads_or_upset_them(void) {
    for (int round = 0; round < 4; round++) {
        pid_t child = fork();
        if (child == 0) {
            pthread_t thread;
            atexit(linger);
            start_endless_run();
            CHECK(!pthread_create(&thread, NULL, keep_running, build(total_source)));
            CHECK(!pthread_create(&thread, NULL, keep_building, NULL));
            usleep(3000 * round);
            exit(0);
        }
        check_child(child);
    }
}

static int thread_count(void) {
    DIR *threads = opendir("/proc/self/task");
    int count = -2;
    while (readdir(threads)) count++;
    closedir(threads);
    return count;
}

static void released_targets_leave_no_threads(void) {
    acc_program *program = build(total_source);
    check_total(program);
    acc_program_release(program);
    acc_target_release(target);
    target = NULL;
    // A thread that has been joined is listed for a moment longer.
    while (thread_count() > 1) usleep(1000);
}

TESTS(a_small_stack_is_enough, the_rounding_mode_is_neither_used_nor_changed, signals_go_to_the_host,
      a_child_carries_on_whatever_the_other_threads_were_doing, exit_does_not_wait_for_other_threads_or_upset_them,
      released_targets_leave_no_threads)
