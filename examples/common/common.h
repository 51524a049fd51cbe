// What the examples share, none of which is needed to use Accel. A failure ends the program with a message.

#ifndef COMMON_H
#define COMMON_H

#include <accel.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define COUNT(array) (sizeof(array) / sizeof *(array))

// ---- The command line

// `--name VALUE`. What `value` points to holds the default, until `parse_options` overwrites it.
typedef struct {
    char kind;
    const char *name, *help;
    void *value;
    double least, most;
} option;

option integer_option(const char *name, int64_t *value, int64_t least, int64_t most, const char *help);
option real_option(const char *name, double *value, double least, double most, const char *help);
option text_option(const char *name, const char **value, const char *help);
// The one argument that needs no name.
option file_argument(const char **path, const char *help);

// Also handles `--help` and `--target`, and returns the target, which lives until the program ends.
acc_target *parse_options(int argc, char **argv, const char *about, const option *options, size_t count);

// ---- The console

__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);
double seconds(void);
// Prints "`what` in 0.123 s", counted from `start`, which becomes now.
void report_time(const char *what, double *start);
// Draws a bar, if stderr is a terminal. It goes away when all is done.
void show_progress(int64_t done, int64_t total);
// The same for work of unknown length.
void show_waiting(double seconds_so_far);

// ---- Calls of the C API

// `check(acc_...(..., &error))` dies unless the call succeeds.
extern acc_error *error;
void check(acc_status status);

acc_program *build(const acc_target *target, const char *source, const char *options);
// `acc_run_into`, with a clock on the terminal while it lasts.
void run_showing_time(const acc_program *program, acc_array **inputs, size_t input_count, acc_array **outputs,
                      size_t output_count);
acc_array *wrap_scalar(acc_dtype dtype, void *value);
acc_array *wrap_vector(acc_dtype dtype, int64_t length, void *data);
acc_array *wrap_matrix(acc_dtype dtype, int64_t rows, int64_t columns, void *data);
void release_arrays(acc_array **arrays, size_t count);
// Zeroed memory to `free`.
void *allocate(int64_t count, size_t size);

// ---- Tables of numbers

// Row-major. The caller frees `numbers`.
typedef struct {
    int64_t rows, columns;
    double *numbers;
} table;

// Numbers are separated by blanks, commas or semicolons. It skips blank lines, comments after # or %, and a heading.
table read_table(const char *path);
// With as many digits as it takes to read the same numbers back.
void write_table(const char *path, table written);

// ---- Pictures

// Rows from the top down, with a byte for each of 1 (grey) or 3 (red, green, blue) channels.
typedef struct {
    int64_t height, width, channels;
    uint8_t *pixels;
} picture;

// Reads a PNG or a JPEG, and converts it to that many channels. The caller frees `pixels`.
picture read_picture(const char *path, int64_t channels);
void write_png(const char *path, picture written);

// An animated GIF that loops. A frame has a byte for each pixel, which picks from 256 colours of 3 bytes each.
typedef struct animation animation;
animation *begin_animation(const char *path, int64_t height, int64_t width, const uint8_t *palette,
                           int frames_a_second);
void add_frame(animation *film, const uint8_t *frame);
void end_animation(animation *film);

#ifdef __cplusplus
}
#endif

#endif
