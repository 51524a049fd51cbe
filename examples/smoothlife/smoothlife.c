// Films SmoothLife. The program is in smoothlife.acc.

#include "common.h"
#include "smoothlife.acc.h"

#include <stdlib.h>

static acc_array *run_once(acc_target *target, const char *entry, acc_array **inputs, size_t count) {
    acc_program *program = build(target, source, entry);
    acc_array *result;
    check(acc_run(program, inputs, count, &result, 1, &error));
    acc_program_release(program);
    return result;
}

static acc_array *field_of(acc_target *target, picture grey) {
    acc_array *field;
    float *cells = allocate(grey.height * grey.width, sizeof *cells);
    for (int64_t k = 0; k < grey.height * grey.width; k++) cells[k] = grey.pixels[k] / 255.0f;
    check(acc_array_create(target, ACC_F32, 2, (int64_t[]){grey.height, grey.width}, cells, &field, &error));
    free(cells);
    return field;
}

// From a deep blue through teal to a pale yellow.
static void fill_palette(uint8_t palette[256][3]) {
    for (int k = 0; k < 256; k++) {
        double x = k / 255.0;
        palette[k][0] = (uint8_t)(10 + 240 * x * x * x);
        palette[k][1] = (uint8_t)(16 + 225 * x * (2 - x));
        palette[k][2] = (uint8_t)(48 + 140 * x * (2 - x));
    }
}

int main(int argc, char **argv) {
    const char *start = NULL, *output = "smoothlife.gif";
    picture frame = {.height = 384, .width = 384, .channels = 1};
    int64_t steps = 200, seed = 1;
    double radius = 12;
    option options[] = {
        file_argument(&start, "a picture to start from, in which white is alive"),
        integer_option("width", &frame.width, 1, 8192, "without a picture"),
        integer_option("height", &frame.height, 1, 8192, "without a picture"),
        integer_option("seed", &seed, 0, INT64_MAX, "without a picture"),
        integer_option("steps", &steps, 1, 100000, "one for each frame"),
        real_option("radius", &radius, 2, 1000, "of a cell's neighbourhood"),
        text_option("output", &output, "the GIF"),
    };
    acc_target *target = parse_options(argc, argv, "Films a continuous Game of Life.", options, COUNT(options));
    if (start) frame = read_picture(start, 1);
    else frame.pixels = allocate(frame.height * frame.width, 1);

    float ring = (float)radius;
    acc_array *settings[] = {wrap_scalar(ACC_I64, &frame.height), wrap_scalar(ACC_I64, &frame.width),
                             wrap_scalar(ACC_F32, &ring), wrap_scalar(ACC_U64, &seed)};
    acc_array *field = start ? field_of(target, frame) : run_once(target, "entry=scatter_life", settings, 4);
    acc_array *kernels = run_once(target, "entry=kernels", settings, 3);
    acc_array *shades = wrap_matrix(ACC_U8, frame.height, frame.width, frame.pixels);
    acc_program *step = build(target, source, "entry=step");

    uint8_t palette[256][3];
    fill_palette(palette);
    animation *film = begin_animation(output, frame.height, frame.width, palette[0], 25);
    double stepping = 0;
    for (int64_t k = 1; k <= steps; k++) {
        // The field stays on the target, and only its shades come back.
        double before = seconds();
        check(acc_run_into(step, (acc_array *[]){field, kernels}, 2, (acc_array *[]){field, shades}, 2, &error));
        stepping += seconds() - before;
        add_frame(film, frame.pixels);
        show_progress(k, steps);
    }
    end_animation(film);

    double life = 0;
    for (int64_t k = 0; k < frame.height * frame.width; k++) life += frame.pixels[k] / 255.0;
    printf("%.2f ms a step\nshare alive: %.4f\nwrote %s\n", 1e3 * stepping / (double)steps,
           life / (double)(frame.height * frame.width), output);
    release_arrays(settings, COUNT(settings));
    release_arrays((acc_array *[]){field, kernels, shades}, 3);
    acc_program_release(step);
    free(frame.pixels);
}
