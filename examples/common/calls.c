#include "common.h"

#include <stdlib.h>

acc_error *error;

void check(acc_status status) {
    if (status != ACC_OK) die("%s", acc_error_message(error));
}

acc_program *build(const acc_target *target, const char *source, const char *options) {
    acc_program *program;
    check(acc_program_build(target, source, options, &program, &error));
    return program;
}

void run_showing_time(const acc_program *program, acc_array **inputs, size_t input_count, acc_array **outputs,
                      size_t output_count) {
    acc_task *task;
    check(acc_run_into_async(program, inputs, input_count, outputs, output_count, &task, &error));
    for (double start = seconds(); !acc_task_wait(task, 1);) show_waiting(seconds() - start);
    show_progress(1, 1);
    check(acc_task_result(task, NULL, 0, &error));
    acc_task_release(task);
}

static acc_array *wrap(acc_dtype dtype, int32_t rank, const int64_t *shape, void *data) {
    acc_array *array;
    check(acc_array_wrap(dtype, rank, shape, NULL, data, &array, &error));
    return array;
}

acc_array *wrap_scalar(acc_dtype dtype, void *value) { return wrap(dtype, 0, NULL, value); }

acc_array *wrap_vector(acc_dtype dtype, int64_t length, void *data) { return wrap(dtype, 1, &length, data); }

acc_array *wrap_matrix(acc_dtype dtype, int64_t rows, int64_t columns, void *data) {
    return wrap(dtype, 2, (int64_t[]){rows, columns}, data);
}

void release_arrays(acc_array **arrays, size_t count) {
    for (size_t i = 0; i < count; i++) acc_array_release(arrays[i]);
}

void *allocate(int64_t count, size_t size) {
    void *memory = calloc(count > 0 ? (size_t)count : 1, size);
    if (!memory) die("there is no memory for %lld elements of %zu bytes", (long long)count, size);
    return memory;
}
