// Renders the Mandelbrot set with Accel and with a plain C loop, compares the two, and saves the picture.
//
//     mandelbrot [--target SPEC] [FILE.png [WIDTH]]

#include <accel.h>
#include <math.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { DEPTH = 255 };

// The loop is written for one point. Accel runs it on every core, a vector of points at a time.
static const char source[] =
    "fn escape(cx, cy, depth) {\n"
    "    var (x, y) = (0f32, 0f32);\n"
    "    var steps = 0i32;\n"
    "    while steps < depth && x * x + y * y <= 4.0 {\n"
    "        (x, y) = (x * x - y * y + cx, 2.0 * x * y + cy);\n"
    "        steps += 1;\n"
    "    }\n"
    "    u8(steps)\n"
    "}\n"
    "pub fn render(height: i64, width: i64, depth: i32) {\n"
    "    let step = 3.2 / f32(width);\n"
    "    generate((height, width), |row, column| escape(f32(column) * step - 2.3, f32(row) * step - 1.2, depth))\n"
    "}\n";

static void render_in_c(int64_t height, int64_t width, uint8_t *picture) {
    float step = 3.2f / (float)width;
    for (int64_t row = 0; row < height; row++) {
        for (int64_t column = 0; column < width; column++) {
            float cx = (float)column * step - 2.3f, cy = (float)row * step - 1.2f, x = 0, y = 0;
            int steps = 0;
            for (; steps < DEPTH && x * x + y * y <= 4; steps++) {
                float next = x * x - y * y + cx;
                y = 2 * x * y + cy;
                x = next;
            }
            picture[row * width + column] = (uint8_t)steps;
        }
    }
}

static acc_error *error;

static void check(acc_status status) {
    if (status != ACC_OK) {
        fprintf(stderr, "mandelbrot: %s\n", acc_error_message(error));
        exit(1);
    }
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

// Returns the time of the run alone.
static double render_with_accel(const acc_target *target, int64_t height, int64_t width, uint8_t *picture) {
    double start = milliseconds();
    acc_program *program;
    check(acc_program_build(target, source, "math=strict", &program, &error));
    printf("compiled in %.0f ms for %s\n", milliseconds() - start, acc_target_description(target));

    int32_t depth = DEPTH;
    acc_array *inputs[3], *output;
    check(acc_array_wrap(ACC_I64, 0, NULL, NULL, &height, &inputs[0], &error));
    check(acc_array_wrap(ACC_I64, 0, NULL, NULL, &width, &inputs[1], &error));
    check(acc_array_wrap(ACC_I32, 0, NULL, NULL, &depth, &inputs[2], &error));
    check(acc_array_wrap(ACC_U8, 2, (int64_t[]){height, width}, NULL, picture, &output, &error));

    start = milliseconds();
    check(acc_run_into(program, inputs, 3, &output, 1, &error));
    double elapsed = milliseconds() - start;

    for (int i = 0; i < 3; i++) acc_array_release(inputs[i]);
    acc_array_release(output);
    acc_program_release(program);
    return elapsed;
}

static bool save(const char *path, int64_t height, int64_t width, const uint8_t *picture) {
    // From blue through white to orange, and black for the set itself.
    uint8_t palette[DEPTH + 1][3] = {{0}};
    for (int steps = 0; steps < DEPTH; steps++) {
        for (int channel = 0; channel < 3; channel++) {
            palette[steps][channel] = (uint8_t)(127.5 - 127.5 * cos(0.55 * sqrt(steps) + 0.55 * channel - 0.4));
        }
    }
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)width,
                       .height = (png_uint_32)height,
                       .format = PNG_FORMAT_RGB_COLORMAP,
                       .colormap_entries = DEPTH + 1};
    if (!png_image_write_to_file(&image, path, 0, picture, 0, palette)) {
        fprintf(stderr, "mandelbrot: cannot write %s: %s\n", path, image.message);
        return false;
    }
    printf("wrote %s\n", path);
    return true;
}

int main(int argc, char **argv) {
    const char *spec = "native";
    if (argc > 2 && strcmp(argv[1], "--target") == 0) {
        spec = argv[2];
        argc -= 2, argv += 2;
    }
    int64_t width = argc > 2 ? atoll(argv[2]) : 2400;
    if (argc > 3 || (argc > 1 && argv[1][0] == '-') || width < 4 || width > 40000) {
        fprintf(stderr, "usage: mandelbrot [--target SPEC] [FILE.png [WIDTH]], with a width from 4 to 40000\n");
        return 2;
    }
    int64_t height = width * 3 / 4;
    size_t pixels = (size_t)(height * width);
    uint8_t *picture = malloc(2 * pixels);
    if (!picture) {
        perror("mandelbrot");
        return 1;
    }
    uint8_t *reference = picture + pixels;

    acc_target *target;
    check(acc_target_create(spec, &target, &error));
    double accel = render_with_accel(target, height, width, picture);
    double start = milliseconds();
    render_in_c(height, width, reference);
    double plain = milliseconds() - start;
    printf("plain C  %7.1f ms\n", plain);
    printf("Accel    %7.1f ms, %.1f times as fast, on %d threads\n", accel, plain / accel, acc_target_threads(target));
    acc_target_release(target);

    bool same = memcmp(picture, reference, pixels) == 0;
    if (!same) fprintf(stderr, "mandelbrot: the two pictures differ\n");
    bool saved = save(argc > 1 ? argv[1] : "mandelbrot.png", height, width, picture);
    free(picture);
    return same && saved ? 0 : 1;
}
