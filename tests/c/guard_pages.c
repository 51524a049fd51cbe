// Arrays that begin or end at a page that must not be touched. A kernel that strays ends the test with a fault.

#include "check.h"
#include <sys/mman.h>

// No system has larger pages.
enum { PAGE = 64 << 10, ROOM = 16 * PAGE, MOST_ARRAYS = 4 };

// Each has inputs `a` and `b` of one shape, whose elements are all 0, 1 or 2.
static const char *const vector_programs[] = {
    "a * b + a",
    "(sum(a * b), fold(max, 0, a))",
    "argmax(concat(a, fill(1, T(1))))",
    "(scanl(+, 0, a), scanr1(max, b))",
    "reverse(a) + b",
    "stencil(|x| x[-1] + x[2], Clamp, a) + stencil(|x| x[1], 0, b)",
    "gather(min(i64(a), n - 1), b)",
    "generate(n, |i| if i + 1 < n { a[i + 1] } else { b[i] })",
    "(a[0..n by 2], b[0..n by 3])",
    "(a[0..n by 4], sum(b[0..n by 4]))",
    "permute(+, fill(3, T(0)), i64(a), b)",
    "(filter(|x| x > 0, a), sort(b))",
    "fold_seg(+, 0, a, [0, n / 3, n])",
    "map(|x| { var v = x; while v < 5 { v += 2; } v }, a)",
};
static const char *const matrix_programs[] = {
    "(sum(a), sum(b, 0))",
    "(transpose(a), scanl1(+, b, 0))",
    "stencil(|x| x[-1, -1] + x[0, 1] + x[1, 0], Mirror, a)",
    "matmul(a, transpose(b))",
    "generate(m, |i| a[i] - sum(b[i]))",
};

static char *regions[MOST_ARRAYS];

static acc_array *guarded(int index, bool at_end, acc_dtype dtype, int32_t rank, const int64_t *shape) {
    if (!regions[index]) {
        char *mapped = mmap(NULL, ROOM + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(mapped != MAP_FAILED && mprotect(regions[index] = mapped + PAGE, ROOM, PROT_READ | PROT_WRITE) == 0);
    }
    size_t bytes = acc_dtype_size(dtype);
    for (int32_t axis = 0; axis < rank; axis++) bytes *= shape[axis];
    CHECK(bytes <= ROOM);
    return view(dtype, rank, shape, NULL, regions[index] + (at_end ? ROOM - bytes : 0));
}

static void fill(acc_array *array) {
    size_t count = acc_array_bytes(array) / acc_dtype_size(acc_array_dtype(array));
    for (size_t i = 0; i < count; i++) {
        if (acc_array_dtype(array) == ACC_U8) ((uint8_t *)acc_array_data(array))[i] = i * i / 7 % 3;
        if (acc_array_dtype(array) == ACC_F32) ((float *)acc_array_data(array))[i] = i * i / 7 % 3;
        if (acc_array_dtype(array) == ACC_I64) ((int64_t *)acc_array_data(array))[i] = i * i / 7 % 3;
    }
}

// The first run tells the outputs' shapes. The second writes them against guards too, and must give the same.
static void run_guarded(const acc_program *program, bool at_end, int32_t rank, const int64_t *shape) {
    size_t count = acc_program_output_count(program);
    acc_array *inputs[2], *made[2], *outputs[2];
    for (int i = 0; i < 2; i++) fill(inputs[i] = guarded(i, at_end, acc_program_input_dtype(program, i), rank, shape));
    OK(acc_run(program, inputs, 2, made, count, &err));
    for (size_t i = 0; i < count; i++) {
        outputs[i] = guarded(2 + i, at_end, acc_array_dtype(made[i]), acc_array_rank(made[i]), acc_array_shape(made[i]));
    }
    OK(acc_run_into(program, inputs, 2, outputs, count, &err));
    for (size_t i = 0; i < count; i++) CHECK(holds(made[i], acc_array_data(outputs[i]), acc_array_bytes(outputs[i])));
    release_arrays(inputs, 2);
    release_arrays(made, count);
    release_arrays(outputs, count);
}

static acc_program *build_for(const char *type, const char *extents, const char *body) {
    char source[400];
    snprintf(source, sizeof source, "fn T(x) { %s(x) } pub fn f(a: %s[%s], b: %s[%s]) { %s }", type, type, extents,
             type, extents, body);
    return build(source);
}

static const char *const types[] = {"u8", "f32"};

static void vectors_of(const char *type) {
    const int64_t lengths[] = {0, 1, 2, 3, 5, 7, 8, 9, 15, 17, 31, 32, 33, 37, 63, 65, 127, 129, 255, 1025, 70001};
    for (size_t p = 0; p < COUNT(vector_programs); p++) {
        acc_program *program = build_for(type, "n", vector_programs[p]);
        for (size_t i = 0; i < 2 * COUNT(lengths); i++) run_guarded(program, i % 2, 1, &lengths[i / 2]);
        acc_program_release(program);
    }
}

static void vectors(void) {
    for (size_t t = 0; t < COUNT(types); t++) vectors_of(types[t]);
}

// With two lanes, a stride can be longer than a register.
static void narrowest_registers(void) {
#ifdef __x86_64__
    acc_target_release(target);
    OK(acc_target_create("native:isa=sse2", &target, &err));
#endif
    vectors_of("i64");
}

static void matrices(void) {
    const int64_t shapes[][2] = {{0, 5}, {5, 0}, {1, 1}, {1, 37}, {37, 1}, {2, 3}, {9, 7}, {17, 33}, {67, 131}};
    for (size_t p = 0; p < 2 * COUNT(matrix_programs); p++) {
        acc_program *program = build_for(types[p % 2], "m, n", matrix_programs[p / 2]);
        for (size_t i = 0; i < 2 * COUNT(shapes); i++) run_guarded(program, i % 2, 2, shapes[i / 2]);
        acc_program_release(program);
    }
}

TESTS(vectors, narrowest_registers, matrices)
