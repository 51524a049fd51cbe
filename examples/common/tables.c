#define _GNU_SOURCE
#include "common.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char separators[] = " \t\r\n,;\"", byte_order_mark[] = "\xef\xbb\xbf";

table read_table(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) die("cannot read %s: %s", path, strerror(errno));
    table read = {0, 0, NULL};
    size_t count = 0, room = 0, line_room = 0;
    char *line = NULL;
    bool may_be_heading = true;
    for (long number = 1; getline(&line, &line_room, file) >= 0; number++) {
        line[strcspn(line, "#%")] = 0;
        char *word = strtok(line + (strncmp(line, byte_order_mark, 3) == 0 ? 3 : 0), separators);
        int64_t columns = 0;
        if (!word) continue;
        for (char *end; word; word = strtok(NULL, separators), columns++) {
            double value = strtod(word, &end);
            if (*end && may_be_heading && columns == 0) break;
            if (*end || !isfinite(value)) die("%s:%ld: \"%.40s\" is not a finite number", path, number, word);
            if (count == room && !(read.numbers = reallocarray(read.numbers, room = 2 * room + 64, sizeof value))) {
                die("%s does not fit in memory", path);
            }
            read.numbers[count++] = value;
        }
        may_be_heading = false;
        if (columns == 0) continue;
        if (read.rows++ == 0) read.columns = columns;
        if (columns != read.columns) {
            die("%s:%ld: there are %lld numbers, but %lld in the lines before", path, number, (long long)columns,
                (long long)read.columns);
        }
    }
    if (ferror(file)) die("cannot read %s: %s", path, strerror(errno));
    if (read.rows == 0) die("%s holds no numbers", path);
    free(line);
    fclose(file);
    return read;
}

void write_table(const char *path, table written) {
    FILE *file = fopen(path, "w");
    for (int64_t i = 0; file && i < written.rows * written.columns; i++) {
        fprintf(file, "%.17g%c", written.numbers[i], (i + 1) % written.columns ? ' ' : '\n');
    }
    if (!file || ferror(file) || fclose(file)) die("cannot write %s: %s", path, strerror(errno));
}
