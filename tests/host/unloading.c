// Closes the library while its threads are at work, and opens it again. This program is not linked to it.

#include "../c/check.h"
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOAD(library, function) (__extension__(__typeof__(function) *) dlsym(library, #function))

int main(void) {
    const char *source = "pub fn f() { var (v, k) = (1u64, 1u64); while v != 0 { v -= 2; k *= 3; } k }";
    CHECK(!dlopen("libaccel.so", RTLD_NOW | RTLD_NOLOAD));
    for (int round = 0; round < 3; round++) {
        void *library = dlopen("libaccel.so", RTLD_NOW);
        acc_program *program;
        acc_task *task;
        CHECK(library && LOAD(library, acc_program_build)(target, source, NULL, &program, NULL) == ACC_OK);
        CHECK(LOAD(library, acc_run_async)(program, NULL, 0, &task, NULL) == ACC_OK);
        LOAD(library, acc_task_cancel)(task);
        CHECK(dlclose(library) == 0);

        int status;
        if (fork() == 0) _exit(0);
        CHECK(wait(&status) > 0 && status == 0);
    }
    puts("1 passed, 0 failed");
}
