// Failures on one rank.

#include "internal.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool require(outcome *so_far, bool condition, acc_status status, const char *format, ...) {
    if (so_far->status == ACC_OK && !condition) {
        char message[4096];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message, sizeof message, format, arguments);
        va_end(arguments);
        *so_far = (outcome){status, acc_error_create(message)};
    }
    return so_far->status == ACC_OK;
}

bool require_mpi(outcome *so_far, int code) {
    char cause[MPI_MAX_ERROR_STRING] = "";
    int length;
    if (code != MPI_SUCCESS) MPI_Error_string(code, cause, &length);
    return require(so_far, code == MPI_SUCCESS, ACC_ERR_DEVICE, "MPI failed: %s", cause);
}

void *allocate(outcome *so_far, size_t count, size_t size) {
    void *memory = so_far->status == ACC_OK ? calloc(count ? count : 1, size) : NULL;
    require(so_far, memory, ACC_ERR_MEMORY, "cannot allocate %zu bytes on the host", count * size);
    return memory;
}

acc_status report(outcome *so_far, acc_error **err) {
    if (err) {
        *err = so_far->error;
    } else {
        acc_error_release(so_far->error);
    }
    return so_far->status;
}
