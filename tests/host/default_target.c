// How many threads the default target has. Each case is a child, since a process has one default.

#include "../c/check.h"
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

static void check_on_one_cpu(const char *value, int threads, bool warns) {
    int ends[2], status;
    CHECK(pipe(ends) == 0);
    if (fork() == 0) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET(sched_getcpu(), &cpus);
        CHECK(sched_setaffinity(0, sizeof cpus, &cpus) == 0 && dup2(ends[1], STDERR_FILENO) >= 0);
        const char *name = "ACCELERATE_LLVM_NATIVE_THREADS";
        CHECK((value ? setenv(name, value, 1) : unsetenv(name)) == 0);
        acc_target *first, *second;
        OK(acc_target_default(&first, &err));
        acc_target_release(first);
        OK(acc_target_default(&second, &err));
        OK(acc_target_create("native", &target, &err));
        CHECK(first == second && acc_target_threads(NULL) == threads && acc_target_threads(target) == threads);
        _exit(0);
    }
    char printed[1000] = "";
    CHECK(close(ends[1]) == 0 && wait(&status) > 0 && read(ends[0], printed, sizeof printed - 1) >= 0);
    CHECK(status == 0 && close(ends[0]) == 0);
    CHECK(warns ? strstr(printed, "not a positive integer") && strchr(printed, '\n')[1] == 0 : *printed == 0);
}

int main(void) {
    check_on_one_cpu(NULL, 1, false);
    check_on_one_cpu("5", 5, false);
    const char *wrong[] = {"0", "-2", "many", "2.5", "\xff"};
    for (size_t i = 0; i < COUNT(wrong); i++) check_on_one_cpu(wrong[i], 1, true);
    printf("%zu passed, 0 failed\n", 2 + COUNT(wrong));
}
