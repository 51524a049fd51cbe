#include "common.h"

#include <errno.h>
#include <fcntl.h>
#include <gif_lib.h>
#include <jpeglib.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

static png_uint_32 png_format(int64_t channels) { return channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB; }

static picture read_png(FILE *file, const char *path, int64_t channels) {
    png_image image = {.version = PNG_IMAGE_VERSION};
    if (!png_image_begin_read_from_stdio(&image, file)) die("cannot read %s: %s", path, image.message);
    image.format = png_format(channels);
    image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
    picture read = {image.height, image.width, channels, allocate((int64_t)image.height * image.width, channels)};
    png_color white = {255, 255, 255};
    if (!png_image_finish_read(&image, &white, read.pixels, 0, NULL)) die("cannot read %s: %s", path, image.message);
    return read;
}

static void jpeg_failure(j_common_ptr decoder) {
    char message[JMSG_LENGTH_MAX];
    decoder->err->format_message(decoder, message);
    die("cannot read %s: %s", (const char *)decoder->client_data, message);
}

static picture read_jpeg(FILE *file, const char *path, int64_t channels) {
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct decoder = {.err = jpeg_std_error(&errors), .client_data = (void *)path};
    errors.error_exit = jpeg_failure;
    jpeg_create_decompress(&decoder);
    jpeg_stdio_src(&decoder, file);
    jpeg_read_header(&decoder, TRUE);
    decoder.out_color_space = channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_start_decompress(&decoder);
    int64_t height = decoder.output_height, width = decoder.output_width;
    picture read = {height, width, channels, allocate(height * width, channels)};
    while (decoder.output_scanline < height) {
        jpeg_read_scanlines(&decoder, &(JSAMPROW){read.pixels + decoder.output_scanline * width * channels}, 1);
    }
    jpeg_destroy_decompress(&decoder);
    return read;
}

picture read_picture(const char *path, int64_t channels) {
    FILE *file = fopen(path, "rb");
    if (!file) die("cannot read %s: %s", path, strerror(errno));
    int first = ungetc(getc(file), file);
    if (first != 0x89 && first != 0xff) die("%s is neither a PNG nor a JPEG", path);
    picture read = (first == 0x89 ? read_png : read_jpeg)(file, path, channels);
    fclose(file);
    return read;
}

void write_png(const char *path, picture written) {
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)written.width,
                       .height = (png_uint_32)written.height,
                       .format = png_format(written.channels)};
    if (!png_image_write_to_file(&image, path, 0, written.pixels, 0, NULL)) {
        die("cannot write %s: %s", path, image.message);
    }
    printf("wrote %s\n", path);
}

struct animation {
    const char *path;
    GifFileType *gif;
    int hundredths_a_frame;
};

static void check_gif(const animation *film, int status) {
    if (status != GIF_OK) die("cannot write %s: %s", film->path, GifErrorString(film->gif->Error));
}

animation *begin_animation(const char *path, int64_t height, int64_t width, const uint8_t *palette,
                           int frames_a_second) {
    // giflib would make a file that only its owner can read.
    int code, file = creat(path, 0666);
    if (file < 0) die("cannot write %s: %s", path, strerror(errno));
    animation *film = allocate(1, sizeof *film);
    *film = (animation){path, EGifOpenFileHandle(file, &code), 100 / frames_a_second};
    if (!film->gif) die("cannot write %s: %s", path, GifErrorString(code));

    GifColorType colours[256];
    memcpy(colours, palette, sizeof colours);
    ColorMapObject map = {.ColorCount = 256, .BitsPerPixel = 8, .Colors = colours};
    EGifSetGifVersion(film->gif, true);
    check_gif(film, EGifPutScreenDesc(film->gif, (int)width, (int)height, 8, 0, &map));

    // This extension says to loop for ever.
    check_gif(film, EGifPutExtensionLeader(film->gif, APPLICATION_EXT_FUNC_CODE));
    check_gif(film, EGifPutExtensionBlock(film->gif, 11, "NETSCAPE2.0"));
    check_gif(film, EGifPutExtensionBlock(film->gif, 3, "\1\0\0"));
    check_gif(film, EGifPutExtensionTrailer(film->gif));
    return film;
}

void add_frame(animation *film, const uint8_t *frame) {
    GraphicsControlBlock control = {.DelayTime = film->hundredths_a_frame, .TransparentColor = NO_TRANSPARENT_COLOR};
    GifByteType extension[4];
    int length = (int)EGifGCBToExtension(&control, extension), width = film->gif->SWidth, height = film->gif->SHeight;
    check_gif(film, EGifPutExtension(film->gif, GRAPHICS_EXT_FUNC_CODE, length, extension));
    check_gif(film, EGifPutImageDesc(film->gif, 0, 0, width, height, false, NULL));

    // giflib writes to the line that it is given.
    GifPixelType line[width];
    for (int row = 0; row < height; row++) {
        memcpy(line, frame + (size_t)row * width, sizeof line);
        check_gif(film, EGifPutLine(film->gif, line, width));
    }
}

void end_animation(animation *film) {
    int code;
    if (EGifCloseFile(film->gif, &code) != GIF_OK) die("cannot write %s: %s", film->path, GifErrorString(code));
    printf("wrote %s\n", film->path);
    free(film);
}
