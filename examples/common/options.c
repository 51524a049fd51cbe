#define _GNU_SOURCE
#include "common.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { INTEGER = 'N', REAL = 'X', TEXT = 'T', POSITIONAL = 'F' };

option integer_option(const char *name, int64_t *value, int64_t least, int64_t most, const char *help) {
    return (option){INTEGER, name, help, value, (double)least, (double)most};
}

option real_option(const char *name, double *value, double least, double most, const char *help) {
    return (option){REAL, name, help, value, least, most};
}

option text_option(const char *name, const char **value, const char *help) {
    return (option){TEXT, name, help, (void *)value, 0, 0};
}

option file_argument(const char **path, const char *help) {
    return (option){POSITIONAL, "FILE", help, (void *)path, 0, 0};
}

static void show_help(const char *about, const option *options, size_t count) {
    printf("%s\n\n", about);
    for (const option *o = options; o < options + count; o++) {
        int width = printf("  %s%s", o->kind == POSITIONAL ? "" : "--", o->name);
        printf("%*s%s", width < 16 ? 16 - width : 1, "", o->help);
        if (o->kind == INTEGER) {
            printf(" [%lld]", (long long)*(int64_t *)o->value);
        } else if (o->kind == REAL) {
            printf(" [%g]", *(double *)o->value);
        } else if (*(const char **)o->value) {
            printf(" [%s]", *(const char **)o->value);
        }
        putchar('\n');
    }
}

static void set(const option *o, const char *text) {
    if (o->kind == TEXT || o->kind == POSITIONAL) {
        *(const char **)o->value = text;
        return;
    }
    // As a float, so that a count can be written 1e6.
    char *end;
    double number = strtod(text, &end);
    if (end == text || *end || !(o->least <= number && number <= o->most) ||
        (o->kind == INTEGER && number != floor(number))) {
        die("--%s takes %s from %.15g to %.15g, not \"%s\"", o->name, o->kind == INTEGER ? "an integer" : "a number",
            o->least, o->most, text);
    }
    if (o->kind == INTEGER) {
        *(int64_t *)o->value = (int64_t)number;
    } else {
        *(double *)o->value = number;
    }
}

static bool matches(const option *o, const char *argument) {
    if (argument[0] != '-') return o->kind == POSITIONAL;
    size_t length = strcspn(argument, "=");
    return argument[1] == '-' && length == 2 + strlen(o->name) && strncmp(argument + 2, o->name, length - 2) == 0;
}

static acc_target *target;

static void release_target(void) { acc_target_release(target); }

acc_target *parse_options(int argc, char **argv, const char *about, const option *options, size_t count) {
    const char *spec = "native";
    option all[count + 1];
    for (size_t k = 0; k < count; k++) all[k] = options[k];
    all[count++] = text_option("target", &spec, "where to run, such as native:threads=2 or ptx");

    bool has_file = false;
    for (int i = 1; i < argc; i++) {
        const char *argument = argv[i], *equals = strchr(argument, '=');
        if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0) {
            show_help(about, all, count);
            exit(0);
        }
        const option *o = all;
        while (o < all + count && !matches(o, argument)) o++;
        if (o == all + count || (o->kind == POSITIONAL && has_file)) {
            die("unexpected argument \"%s\"; try %s --help", argument, program_invocation_name);
        }
        has_file |= o->kind == POSITIONAL;
        const char *value = o->kind == POSITIONAL ? argument : equals ? equals + 1 : argv[++i];
        if (!value) die("%s needs a value", argument);
        set(o, value);
    }
    check(acc_target_create(spec, &target, &error));
    atexit(release_target);
    return target;
}
