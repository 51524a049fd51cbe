// What the C tests share. The first failed check ends the program.

#ifndef CHECK_H
#define CHECK_H

#include <accel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define DIMS(...) ((const int64_t[]){__VA_ARGS__})

// The calls under test are given `&err`.
static _Thread_local acc_error *err;

#define CHECK(condition) ((condition) ? (void)0 : failure(__FILE__, __LINE__, #condition, "is false"))
#define OK(call) expect(__FILE__, __LINE__, #call, call, ACC_OK, "")
// The call fails with that status, and a message that contains `words`.
#define FAILS(call, status, words) expect(__FILE__, __LINE__, #call, call, status, words)

static inline void failure(const char *file, int line, const char *code, const char *complaint) {
    fprintf(stderr, "%s:%d: %s\n    %s\n", file, line, code, complaint);
    _Exit(1);
}

static inline void expect(const char *file, int line, const char *call, acc_status status, acc_status wanted,
                          const char *words) {
    if (status != wanted || (err == NULL) != (status == ACC_OK) || !strstr(acc_error_message(err), words)) {
        fprintf(stderr, "wanted %s with \"%s\", got %s\n", acc_status_name(wanted), words, acc_status_name(status));
        failure(file, line, call, acc_error_message(err));
    }
    acc_error_release(err);
    err = NULL;
}

// The target under test, with further settings unless those are NULL.
static inline acc_target *open_target(const char *settings) {
    const char *base = getenv("ACCEL_TEST_TARGET") ? getenv("ACCEL_TEST_TARGET") : "native";
    char spec[200];
    snprintf(spec, sizeof spec, "%s%c%s", base, strchr(base, ':') ? ',' : ':', settings ? settings : "");
    acc_target *opened;
    OK(acc_target_create(spec, &opened, &err));
    return opened;
}

static acc_target *target;

static inline acc_program *build(const char *source) {
    acc_program *program;
    OK(acc_program_build(target, source, NULL, &program, &err));
    return program;
}

static inline acc_array *view(acc_dtype dtype, int32_t rank, const int64_t *shape, const int64_t *strides, void *data) {
    acc_array *array;
    OK(acc_array_wrap(dtype, rank, shape, strides, data, &array, &err));
    return array;
}

static inline acc_array *vector(acc_dtype dtype, int64_t length, void *data) {
    return view(dtype, 1, &length, NULL, data);
}

static inline acc_array *scalar(acc_dtype dtype, void *data) {
    return view(dtype, 0, NULL, NULL, data);
}

static inline bool holds(const acc_array *array, const void *elements, size_t bytes) {
    void *found = malloc(bytes + 1);
    OK(acc_array_read(array, found, bytes, &err));
    bool same = memcmp(found, elements, bytes) == 0;
    free(found);
    return same;
}

#define HOLDS(array, type, ...) CHECK(holds(array, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})))

static inline void release_arrays(acc_array **arrays, size_t count) {
    for (size_t i = 0; i < count; i++) acc_array_release(arrays[i]);
}

#define RELEASE(...) release_arrays((acc_array *[]){__VA_ARGS__}, COUNT(((acc_array *[]){__VA_ARGS__})))

// Defines `main`, which calls each function with a fresh `target`.
#define TESTS(...)                                        \
    int main(void) {                                      \
        void (*const tests[])(void) = {__VA_ARGS__};      \
        for (size_t i = 0; i < COUNT(tests); i++) {       \
            target = open_target(NULL);                   \
            tests[i]();                                   \
            acc_target_release(target);                   \
        }                                                 \
        printf("%zu passed, 0 failed\n", COUNT(tests));   \
    }

#endif
