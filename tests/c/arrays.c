// Views, copies, overlap and the lives of handles.

#include "check.h"

static void create_slice_read_and_write(void) {
    acc_array *matrix, *block, *zeros;
    OK(acc_array_create(target, ACC_I16, 2, DIMS(3, 3), (int16_t[]){1, 2, 3, 4, 5, 6, 7, 8, 9}, &matrix, &err));
    OK(acc_array_slice(matrix, DIMS(1, 1), DIMS(2, 2), &block, &err));
    CHECK(acc_array_dtype(block) == ACC_I16 && acc_array_rank(block) == 2 && acc_array_bytes(block) == 8);
    CHECK(acc_array_shape(block)[1] == 2 && acc_array_strides(block)[0] == 3);
    CHECK((char *)acc_array_data(block) == (char *)acc_array_data(matrix) + 8);
    HOLDS(block, int16_t, 5, 6, 8, 9);
    OK(acc_array_write(block, (int16_t[]){-1, -2, -3, -4}, 8, &err));
    HOLDS(matrix, int16_t, 1, 2, 3, 4, -1, -2, 7, -3, -4);
    acc_array_release(matrix);
    HOLDS(block, int16_t, -1, -2, -3, -4);
    acc_array_release(block);

    // It gets the storage that was just freed.
    OK(acc_array_create(target, ACC_I16, 1, DIMS(4), NULL, &zeros, &err));
    HOLDS(zeros, int16_t, 0, 0, 0, 0);
    acc_array_release(zeros);
}

static void strided_inputs_and_outputs(void) {
    acc_program *program = build("pub fn f(a: i32[m, n], b: i32[m, n]) { (a + b, a - b) }");
    int32_t data[] = {1, 2, 3, 4, 5, 6}, row[] = {10, 20}, pairs[12];
    acc_array *inputs[] = {view(ACC_I32, 2, DIMS(3, 2), DIMS(1, 3), data), view(ACC_I32, 2, DIMS(3, 2), DIMS(0, -1), row + 1)};
    acc_array *fields[] = {view(ACC_I32, 2, DIMS(3, 2), DIMS(4, 2), pairs), view(ACC_I32, 2, DIMS(3, 2), DIMS(4, 2), pairs + 1)};
    OK(acc_run_into(program, inputs, 2, fields, 2, &err));
    CHECK(memcmp(pairs, (int32_t[]){21, -19, 14, -6, 22, -18, 15, -5, 23, -17, 16, -4}, sizeof pairs) == 0);

    acc_array *shifted = view(ACC_I32, 2, DIMS(3, 2), NULL, pairs + 5);
    FAILS(acc_run_into(program, inputs, 2, (acc_array *[]){fields[0], shifted}, 2, &err), ACC_ERR_ARGUMENT, "overlap in memory");
    FAILS(acc_run_into(program, inputs, 2, (acc_array *[]){fields[0], inputs[1]}, 2, &err), ACC_ERR_ARGUMENT, "elements overlap");
    RELEASE(inputs[0], inputs[1], fields[0], fields[1], shifted);
    acc_program_release(program);
}

static void outputs_that_overlap_inputs(void) {
    enum { N = 5000 };
    static int32_t data[N + 2];
    acc_program *programs[] = {build("pub fn f(xs: i32[n], k: i32) { xs + k }"),
                               build("pub fn f(xs: i32[n], k: i32) { reverse(xs) + k }")};
    for (int reversed = 0; reversed < 2; reversed++) {
        for (int shift = 0; shift < 3; shift++) {
            for (int i = 0; i < N + 2; i++) data[i] = i;
            acc_array *inputs[] = {vector(ACC_I32, N, data + 1), scalar(ACC_I32, data + 7)};
            acc_array *output = vector(ACC_I32, N, data + shift);
            OK(acc_run_into(programs[reversed], inputs, 2, &output, 1, &err));
            for (int i = 0; i < N; i++) CHECK(data[shift + i] == (reversed ? N - i : i + 1) + 7);
            RELEASE(inputs[0], inputs[1], output);
        }
        acc_program_release(programs[reversed]);
    }
}

static void results_are_new_arrays(void) {
    acc_program *program = build("pub fn f(xs: u8[n]) { (xs, xs) }");
    uint8_t data[] = {1, 2};
    acc_array *input = vector(ACC_U8, 2, data), *results[2] = {input};
    OK(acc_run(program, results, 1, results, 2, &err));
    OK(acc_array_write(results[0], (uint8_t[]){8, 9}, 2, &err));
    HOLDS(results[1], uint8_t, 1, 2);
    HOLDS(input, uint8_t, 1, 2);
    RELEASE(input, results[0], results[1]);
    acc_program_release(program);
}

static void complex_elements(void) {
    acc_program *program = build("pub fn f(zs: cf32[n], w: cf32) { zs * w }");
    float data[] = {0, 1, 2, 3, 4, 0, 1};
    acc_array *inputs[] = {view(ACC_CF32, 1, DIMS(2), DIMS(-1), data + 3), scalar(ACC_CF32, data + 5)}, *result;
    OK(acc_run(program, inputs, 2, &result, 1, &err));
    CHECK(acc_array_dtype(result) == ACC_CF32 && acc_array_rank(result) == 1 && acc_array_shape(result)[0] == 2);
    HOLDS(result, float, -4, 3, -2, 1);
    RELEASE(inputs[0], inputs[1], result);
    acc_program_release(program);
}

static void any_nonzero_byte_is_true(void) {
    acc_program *program = build("pub fn f(a: bool[n], b: bool) { i32(a == b) }");
    uint8_t data[] = {0, 1, 2, 128};
    acc_array *inputs[] = {vector(ACC_BOOL, 4, data), scalar(ACC_BOOL, data + 2)}, *result;
    OK(acc_run(program, inputs, 2, &result, 1, &err));
    HOLDS(result, int32_t, 0, 1, 1, 1);
    RELEASE(inputs[0], inputs[1], result);
    acc_program_release(program);
}

static void empty_arrays(void) {
    acc_program *program = build("pub fn f(a: f64[m, n]) { transpose(a) }");
    acc_array *input = view(ACC_F64, 2, DIMS(0, 5), DIMS(INT64_MAX, INT64_MIN), NULL), *result;
    OK(acc_run(program, &input, 1, &result, 1, &err));
    CHECK(acc_array_shape(result)[0] == 5 && acc_array_shape(result)[1] == 0);
    OK(acc_array_read(result, NULL, 0, &err));
    OK(acc_run_into(program, &result, 1, &input, 1, &err));
    RELEASE(input, result);
    acc_program_release(program);
}

static void handles_keep_alive_what_they_need(void) {
    acc_program *program = build("pub fn f(n: i64) { iota(n) }"), *again = acc_program_retain(program);
    acc_target_release(acc_target_retain(target));
    acc_target_release(target);
    target = NULL;
    acc_program_release(program);
    acc_array *input = scalar(ACC_I64, &(int64_t){3}), *result;
    OK(acc_run(again, &input, 1, &result, 1, &err));
    acc_program_release(again);
    RELEASE(acc_array_retain(result), input);
    HOLDS(result, int64_t, 0, 1, 2);
    acc_array_release(result);
}

TESTS(create_slice_read_and_write, strided_inputs_and_outputs, outputs_that_overlap_inputs, results_are_new_arrays,
      complex_elements, any_nonzero_byte_is_true, empty_arrays, handles_keep_alive_what_they_need)
