// Takes the slow changes of light out of a picture. The program is in highpass.acc.

#include "common.h"
#include "highpass.acc.h"

#include <stdlib.h>

static acc_array *wrap_picture(picture image) {
    acc_array *array;
    int64_t shape[] = {image.height, image.width, image.channels};
    check(acc_array_wrap(ACC_U8, 3, shape, NULL, image.pixels, &array, &error));
    return array;
}

static picture test_card(acc_target *target) {
    picture card = {480, 640, 3, allocate(480 * 640, 3)};
    acc_program *draw = build(target, source, "entry=test_card");
    acc_array *arrays[] = {wrap_scalar(ACC_I64, &card.height), wrap_scalar(ACC_I64, &card.width), wrap_picture(card)};
    check(acc_run_into(draw, arrays, 2, arrays + 2, 1, &error));
    release_arrays(arrays, COUNT(arrays));
    acc_program_release(draw);
    write_png("highpass-input.png", card);
    printf("wrote highpass-input.png\n");
    return card;
}

int main(int argc, char **argv) {
    const char *input = NULL, *output = "highpass.png";
    double sigma = 8, gain = 6;
    option options[] = {
        file_argument(&input, "a PNG or a JPEG, instead of a test card"),
        real_option("sigma", &sigma, 0.5, 500, "the scale, in pixels, above which changes are removed"),
        real_option("gain", &gain, 0, 1000, "what the remaining detail is multiplied by"),
        text_option("output", &output, "the PNG"),
    };
    acc_target *target = parse_options(argc, argv, "Filters a picture by its frequencies.", options, COUNT(options));
    picture image = input ? read_picture(input, 3) : test_card(target);

    float settings[] = {(float)sigma, (float)gain};
    acc_array *inputs[] = {wrap_picture(image), wrap_scalar(ACC_F32, &settings[0]), wrap_scalar(ACC_F32, &settings[1])};
    acc_program *filter = build(target, source, "entry=highpass");
    double start = seconds();
    // The result replaces the picture.
    check(acc_run_into(filter, inputs, 3, inputs, 1, &error));
    printf("filtered in %.1f ms\n", 1e3 * (seconds() - start));
    write_png(output, image);
    printf("wrote %s\n", output);

    release_arrays(inputs, COUNT(inputs));
    acc_program_release(filter);
    free(image.pixels);
}
