#define _GNU_SOURCE
#include "common.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    show_progress(1, 1);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}

double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void report_time(const char *what, double *start) {
    printf("%s in %.3f s\n", what, seconds() - *start);
    *start = seconds();
}

void show_waiting(double seconds_so_far) {
    if (isatty(STDERR_FILENO)) fprintf(stderr, "\r\033[Krunning for %.0f s", seconds_so_far);
}

void show_progress(int64_t done, int64_t total) {
    static const char bar[] = "========================================";
    if (!isatty(STDERR_FILENO)) return;
    fputs("\r\033[K", stderr);
    if (done >= total) return;
    int width = sizeof bar - 1;
    fprintf(stderr, "[%-*.*s] %lld of %lld", width, (int)(width * done / total), bar, (long long)done,
            (long long)total);
}
