// Succeeds if the header and the library belong together, and the library works.

#include <accel.h>
#include <string.h>

int main(void) {
    acc_program *program;
    acc_array *result;
    int64_t total = 0;
    bool failed = acc_program_build(NULL, "pub fn f() { sum(iota(101)) }", NULL, &program, NULL) ||
                  acc_run(program, NULL, 0, &result, 1, NULL) || acc_array_read(result, &total, sizeof total, NULL);
    return failed || total != 5050 || strcmp(acc_version(), ACC_VERSION) != 0;
}
