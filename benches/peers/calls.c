/* Many calls of a dot product in a row, so that the time of one leaves out Python's. */
#include <stddef.h>
#include <stdint.h>

typedef void Dot(long n, const float *x, const float *y, float *out);
typedef int32_t RunInto(const void *program, const void *inputs, size_t input_count, const void *outputs,
                        size_t output_count, void *error);

void serial_dot(long n, const float *x, const float *y, float *out) {
    float sum = 0;
    for (long i = 0; i < n; i++) sum += x[i] * y[i];
    *out = sum;
}

void repeat_dot(long calls, Dot *dot, long n, const float *x, const float *y, float *out) {
    for (long i = 0; i < calls; i++) dot(n, x, y, out);
}

int32_t repeat_run_into(long calls, RunInto *run_into, const void *program, const void *inputs, size_t input_count,
                        const void *outputs, size_t output_count, void *error) {
    int32_t status = 0;
    for (long i = 0; i < calls && !status; i++)
        status = run_into(program, inputs, input_count, outputs, output_count, error);
    return status;
}
