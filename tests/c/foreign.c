// Foreign functions. On a GPU they reach their arrays through the driver, on the stream of the call.

#include "check.h"
#include <dlfcn.h>

typedef struct {
    int calls, destroyed;
    float factor;
    const void *input, *output;
} state;

static void destroy(void *data) { ((state *)data)->destroyed++; }

static void transfer(const acc_foreign_call *call, const char *copier, void *to, const void *from, size_t bytes) {
    if (bytes == 0) return;
    if (!call->stream) {
        memcpy(to, from, bytes);
        return;
    }
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*copy)(void *, const void *, size_t, void *), (*wait)(void *);
    *(void **)&copy = dlsym(driver, copier);
    *(void **)&wait = dlsym(driver, "cuStreamSynchronize");
    CHECK(copy(to, from, bytes, call->stream) == 0 && wait(call->stream) == 0);
    dlclose(driver);
}

static void fetch(const acc_foreign_call *call, size_t input, void *to, size_t bytes) {
    transfer(call, "cuMemcpyDtoHAsync_v2", to, call->inputs[input].data, bytes);
}

static void deliver(const acc_foreign_call *call, size_t output, const void *from, size_t bytes) {
    transfer(call, "cuMemcpyHtoDAsync_v2", call->outputs[output].data, from, bytes);
}

static acc_status scale(void *data, const acc_foreign_call *call, acc_error **error) {
    state *own = data;
    own->calls++, own->input = call->inputs[0].data, own->output = call->outputs[0].data;
    CHECK(call->input_count == 1 && call->inputs[0].dtype == ACC_F32 && call->inputs[0].rank == 1);
    CHECK(call->output_count == 1 && call->outputs[0].shape[0] == call->inputs[0].shape[0]);
    float elements[8];
    size_t count = (size_t)call->inputs[0].shape[0];
    fetch(call, 0, elements, 4 * count);
    for (size_t i = 0; i < count; i++) {
        if (elements[i] < 0) return *error = acc_error_create("a negative element"), ACC_ERR_ARITHMETIC;
        if (elements[i] == 0) return -7;
        elements[i] *= own->factor;
    }
    deliver(call, 0, elements, 4 * count);
    return ACC_OK;
}

#define SCALE "extern fn scale(x: f32[n]) -> f32[n]"

static void provide(state *own) { OK(acc_target_register_foreign(target, "scale", scale, own, destroy, &err)); }

static void withdraw(void) { OK(acc_target_register_foreign(target, "scale", NULL, NULL, NULL, &err)); }

static void check_gives(const acc_program *program, float first, float second) {
    acc_array *in = vector(ACC_F32, 2, (float[]){1, 2}), *out;
    OK(acc_run(program, &in, 1, &out, 1, &err));
    HOLDS(out, float, first, second);
    RELEASE(in, out);
}

static void runs_in_the_middle_of_a_program(void) {
    state own = {.factor = 2};
    provide(&own);
    acc_program *program = build(SCALE "; pub fn f(x: f32[n]) {"
                                       "var y = x + 1; for _ in 0..3 { y = scale(y); }"
                                       "if x[0] < 0 { scale(-x) } else { y - x } }");
    check_gives(program, 15, 22);
    CHECK(own.calls == 3);
    acc_program_release(program);
    withdraw();
}

static void gets_the_arrays_without_a_copy(void) {
    state own = {.factor = 3};
    provide(&own);
    acc_program *program = build(SCALE "; pub fn f(x: f32[n]) { scale(x) }");
    acc_array *in, *out;
    OK(acc_array_create(target, ACC_F32, 1, DIMS(2), (float[]){1, 2}, &in, &err));
    OK(acc_array_create(target, ACC_F32, 1, DIMS(2), NULL, &out, &err));
    OK(acc_run_into(program, &in, 1, &out, 1, &err));
    HOLDS(out, float, 3, 6);
    bool copies_everything = strstr(acc_target_description(target), "interp");
    CHECK(copies_everything || (own.input == acc_array_data(in) && own.output == acc_array_data(out)));
    OK(acc_run_into(program, &in, 1, &in, 1, &err));
    HOLDS(in, float, 3, 6);
    CHECK(own.input != own.output);
    RELEASE(in, out);
    acc_program_release(program);
    withdraw();
}

static void programs_keep_what_they_were_built_with(void) {
    const char *source = SCALE "{ -x } pub fn f(x: f32[n]) { scale(x) }";
    state twice = {.factor = 2}, thrice = {.factor = 3};
    acc_program *fallback = build(source);
    provide(&twice);
    acc_program *first = build(source);
    provide(&thrice);
    acc_program *second = build(source);
    withdraw();
    check_gives(fallback, -1, -2);
    check_gives(first, 2, 4);
    check_gives(second, 3, 6);
    CHECK(twice.destroyed == 0 && thrice.destroyed == 0);
    acc_program_release(first);
    CHECK(twice.destroyed == 1 && thrice.destroyed == 0);
    acc_program_release(second);
    acc_program_release(fallback);
    CHECK(twice.destroyed == 1 && thrice.destroyed == 1);
}

static void belongs_to_one_target(void) {
    state own = {0};
    acc_target *other = open_target(NULL);
    OK(acc_target_register_foreign(other, "scale", scale, &own, destroy, &err));
    acc_program *program;
    FAILS(acc_program_build(target, SCALE ";\npub fn f(x: f32[n]) { scale(x) }", NULL, &program, &err),
          ACC_ERR_UNSUPPORTED, "2:23: the foreign function `scale` is not registered");
    acc_target_release(other);
    CHECK(own.destroyed == 1);
    FAILS(acc_target_register_foreign(target, NULL, scale, &own, destroy, &err), ACC_ERR_ARGUMENT, "`name`");
    CHECK(own.destroyed == 2);
}

static void can_fail_and_is_not_called_after_a_failure(void) {
    state own = {.factor = 2};
    provide(&own);
    acc_program *program = build(SCALE ";\npub fn f(x: f32[n]) { scale(gather(i64(abs(x)), x)) }");
    float x[] = {-1, -1};
    acc_array *in = vector(ACC_F32, 2, x), *out;
    FAILS(acc_run(program, &in, 1, &out, 1, &err), ACC_ERR_ARITHMETIC,
          "2:23: the foreign function `scale` failed: a negative element");
    x[1] = 0;
    FAILS(acc_run(program, &in, 1, &out, 1, &err), ACC_ERR_ASSERT, "it returned -7");
    x[1] = 9;
    FAILS(acc_run(program, &in, 1, &out, 1, &err), ACC_ERR_BOUNDS, "");
    CHECK(own.calls == 2);
    RELEASE(in);
    acc_program_release(program);
    withdraw();
}

static acc_status mixture(void *data, const acc_foreign_call *call, acc_error **error) {
    (void)data, (void)error;
    const acc_foreign_array *in = call->inputs, *out = call->outputs;
    CHECK(call->input_count == 3 && in[0].dtype == ACC_CF32 && in[0].rank == 0 && in[1].dtype == ACC_I16);
    CHECK(in[2].dtype == ACC_CF64 && in[2].rank == 1 && in[2].shape[0] == 1 && *(int16_t *)in[1].data == 3);
    CHECK(call->output_count == 3 && out[0].rank == 0 && out[1].rank == 0 && out[1].dtype == ACC_CF32);
    CHECK(out[2].dtype == ACC_CF64 && out[2].rank == 2 && out[2].shape[0] == 3 && out[2].shape[1] == 1);
    double z[6] = {0};
    fetch(call, 2, z + 2, 16);
    deliver(call, 0, in[1].data, 2);
    deliver(call, 1, in[0].data, 8);
    deliver(call, 2, z, sizeof z);
    return ACC_OK;
}

static void takes_and_gives_scalars_tuples_and_complex_numbers(void) {
    OK(acc_target_register_foreign(target, "mixture", mixture, NULL, NULL, &err));
    acc_program *program = build("extern fn mixture((w, k): (cf32, i16), z: cf64[n]) -> (i16, cf32, cf64[k, n]);"
                                 "pub fn f(x: f32[n]) {"
                                 "let (k, w, z) = mixture((complex(sum(x), 5), 3), complex([7.0], [8.0]));"
                                 "[f32(k) * real(w) + imag(w), f32(imag(z[1, 0]))] }");
    check_gives(program, 14, 8);
    acc_program_release(program);
}

static void is_called_from_a_builder(void) {
    acc_builder *b;
    OK(acc_builder_create("f", &b, &err));
    acc_value x = acc_builder_input(b, "x", ACC_F32, 1, NULL, NULL), name = acc_builder_text(b, "scale");
    acc_builder_begin_if(b, acc_builder_call(b, "has_foreign", &name, 1));
    acc_builder_begin_else(b, acc_builder_call(b, "foreign", (acc_value[]){name, x, x}, 3));
    acc_value result = acc_builder_end_if(b, acc_builder_call(b, "neg", &x, 1));
    state own = {.factor = 4};
    acc_program *without, *with;
    OK(acc_builder_compile(b, result, target, NULL, &without, &err));
    provide(&own);
    OK(acc_builder_compile(b, result, target, NULL, &with, &err));
    check_gives(without, -1, -2);
    check_gives(with, 4, 8);
    acc_builder_release(b);
    acc_program_release(without);
    acc_program_release(with);
    withdraw();
}

static acc_status note_stream(void *data, const acc_foreign_call *call, acc_error **error) {
    (void)error;
    *(void **)data = call->stream;
    return ACC_ERR_ASSERT;
}

static void has_a_stream_even_on_the_default_one(void) {
    const char *spec = getenv("ACCEL_TEST_TARGET");
    if (!spec || strncmp(spec, "ptx", 3) != 0) return;
    acc_target_release(target);
    OK(acc_target_create_on_stream(spec, NULL, &target, &err));
    void *stream = NULL;
    OK(acc_target_register_foreign(target, "scale", note_stream, &stream, NULL, &err));
    acc_program *program = build(SCALE "; pub fn f() { scale(fill(2, 1f32)) }");
    acc_array *out;
    FAILS(acc_run(program, NULL, 0, &out, 1, &err), ACC_ERR_ASSERT, "scale");
    CHECK(stream != NULL);
    acc_program_release(program);
}

TESTS(runs_in_the_middle_of_a_program, gets_the_arrays_without_a_copy, programs_keep_what_they_were_built_with,
      belongs_to_one_target, can_fail_and_is_not_called_after_a_failure,
      takes_and_gives_scalars_tuples_and_complex_numbers, is_called_from_a_builder,
      has_a_stream_even_on_the_default_one)
