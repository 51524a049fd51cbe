// Accel: data-parallel array programs, compiled at run time for all CPU cores or an NVIDIA GPU.
// SPDX-License-Identifier: BSD-3-Clause
//
// - A call that can fail returns a status. If `err` is not NULL, it gets an error to release, or NULL on success.
//   After a failure, every handle that the call would have returned is NULL.
// - Arguments are borrowed and results are owned. Handles are counted references that keep alive what they need,
//   so they can be released in any order, from any thread. Releasing NULL does nothing.
// - Every pointer must be NULL or valid. Targets, programs and tasks can be used from many threads at once.
// - A struct of statistics may gain fields at its end, so pass its `sizeof`. Fields that the library lacks become 0.

#ifndef ACCEL_H
#define ACCEL_H

// Generated from src/capi and runtime/src/capi by `cargo build`. Do not edit.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Defined in <dlpack/dlpack.h>.
struct DLManagedTensorVersioned;

// The version of this header.
#define ACC_VERSION "0.1.0"
#define ACC_VERSION_MAJOR 0
#define ACC_VERSION_MINOR 1
#define ACC_VERSION_PATCH 0

// The highest rank of an array.
#define ACC_MAX_RANK 8

// What `acc_array_device` returns for host memory.
#define ACC_HOST -1

// Elements of one type with a shape and strides, on the host or on a GPU. A scalar is an array of rank 0.
typedef struct acc_array acc_array;

// Builds one entry point by calls, instead of from source text.
//
// Its first error sticks: from then on calls do nothing and give 0, until `acc_builder_status` or
// `acc_builder_compile` reports the error. Calls with a NULL builder do the same.
typedef struct acc_builder acc_builder;

// Why a call failed.
typedef struct acc_error acc_error;

// One compiled entry point, good for every input size.
typedef struct acc_program acc_program;

// Where programs run: a gang of threads, or a GPU. Wherever one is expected, NULL means the default target.
typedef struct acc_target acc_target;

// A run that goes on in the background.
typedef struct acc_task acc_task;

// `ACC_OK`, or one of the `ACC_ERR_` values.
typedef int32_t acc_status;

// A target's use of memory, for arrays and for the temporaries of its runs.
typedef struct {
    // Bytes in use.
    uint64_t in_use;
    // The most bytes that were in use at once.
    uint64_t peak;
    // Bytes kept for reuse, which `acc_target_trim` gives back.
    uint64_t cached;
    // The `memory=` cap, or else the size of the whole memory.
    uint64_t limit;
    // How many buffers were needed so far.
    uint64_t requests;
    // How many of those were not found in the cache.
    uint64_t allocations;
} acc_memory_stats;

// An element type: one of the values below.
typedef int32_t acc_dtype;

// What `acc_program_explain` shows: one of the `ACC_EXPLAIN_` values.
typedef int32_t acc_explain_form;

// What one kernel has done since `acc_program_set_profiling` started the timing.
typedef struct {
    // As in `acc_program_explain` and in traces. It lives as long as the program.
    const char *name;
    // How often it ran.
    uint64_t launches;
    // The time from its start to its end, summed over the launches.
    double seconds;
    // The sizes of the arrays that it takes and makes, summed over the launches.
    uint64_t bytes;
    // The most that the target's arrays took at a launch, its own results included.
    uint64_t peak_bytes;
} acc_kernel_stats;

// An argument or a result of a foreign function: dense, row-major, and valid only during the call.
typedef struct {
    // A scalar input is on the host. All else is in the target's memory. It may be NULL if there are no elements.
    void *data;
    const int64_t *shape;
    int32_t rank;
    acc_dtype dtype;
} acc_foreign_array;

// One call of a foreign function. Tuples are flattened, as they are for an entry point. It may gain fields at its end.
typedef struct {
    // They must not be changed.
    const acc_foreign_array *inputs;
    size_t input_count;
    // The function writes every element. None of them overlaps another array of the call.
    const acc_foreign_array *outputs;
    size_t output_count;
    // On a GPU, the `CUstream` on which the inputs become ready and the function queues its work. It need not wait for
    // that, and the device's primary context is current. It is NULL only if the target is not a GPU.
    void *stream;
} acc_foreign_call;

// Returns `ACC_OK`, or the status that the run fails with, and may then store an `acc_error_create` in `err`.
// Runs may call it from any thread, and from several at once. It must not throw or jump out.
typedef acc_status (*acc_foreign_function)(void *user_data, const acc_foreign_call *call, acc_error **err);

// Frees a foreign function's user data.
typedef void (*acc_destructor)(void *user_data);

// A value of the program that is being built, or 0 for none. It needs no release. It can be used with its own builder,
// until the closure, the arm of a branch or the loop that it was made in has ended.
typedef uint64_t acc_value;

// What a value is: one of the `ACC_KIND_` values.
typedef int32_t acc_kind;

// Success.
#define ACC_OK 0

// A NULL pointer, a wrong count, an unknown setting, or outputs that overlap.
#define ACC_ERR_ARGUMENT 1

// The source text is malformed.
#define ACC_ERR_SYNTAX 2

// The program is ill-typed or uses an unknown name, or an array has the wrong element type.
#define ACC_ERR_TYPE 3

// A rank or an extent is wrong.
#define ACC_ERR_SHAPE 4

// An index or a range is outside its array.
#define ACC_ERR_BOUNDS 5

// An integer was divided by zero, or a step is zero.
#define ACC_ERR_ARITHMETIC 6

// An `assert` in the program failed.
#define ACC_ERR_ASSERT 7

// There is not enough memory, or the target's cap is reached.
#define ACC_ERR_MEMORY 8

// The request makes sense, but Accel cannot do it.
#define ACC_ERR_UNSUPPORTED 9

// The GPU or its driver is missing or has failed.
#define ACC_ERR_DEVICE 10

// The run was cancelled.
#define ACC_ERR_CANCELLED 11

// The program is too large or too deeply nested.
#define ACC_ERR_LIMIT 12

// A bug in Accel.
#define ACC_ERR_INTERNAL 13

// One byte. Anything but zero is true.
#define ACC_BOOL 1

#define ACC_I8 2

#define ACC_I16 3

#define ACC_I32 4

#define ACC_I64 5

#define ACC_U8 6

#define ACC_U16 7

#define ACC_U32 8

#define ACC_U64 9

// IEEE 754 half precision.
#define ACC_F16 10

#define ACC_F32 11

#define ACC_F64 12

// Two `float`s: the real part, then the imaginary.
#define ACC_CF32 13

// Two `double`s.
#define ACC_CF64 14

// bfloat16: the upper half of a `float`.
#define ACC_BF16 15

// The kernels, the stored arrays and the remaining checks, in terms of the source.
#define ACC_EXPLAIN_PLAN 0

// Accel's intermediate representation, optimised.
#define ACC_EXPLAIN_IR 1

// LLVM's intermediate representation.
#define ACC_EXPLAIN_LLVM_IR 2

// The CPU's assembly language, or PTX.
#define ACC_EXPLAIN_ASSEMBLY 3

// A scalar or an array with an element type.
#define ACC_KIND_TYPED 1

// A constant that takes the type of what it meets.
#define ACC_KIND_UNTYPED 2

// A tuple or a struct. An array of tuples is a tuple of arrays.
#define ACC_KIND_TUPLE 3

// An array that can be read at any index, as `extend` and `stencil` give.
#define ACC_KIND_EXTENDED 4

// A closure or a built-in function.
#define ACC_KIND_FUNCTION 5

// `Clamp`, `Wrap` or `Mirror`.
#define ACC_KIND_BOUNDARY 6

// What `acc_builder_range` gives.
#define ACC_KIND_RANGE 7

// What `acc_builder_text` gives.
#define ACC_KIND_TEXT 8

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The name of a status, such as "ACC_ERR_SHAPE", or "unknown".
const char *acc_status_name(acc_status status);

// What went wrong, in UTF-8. It lives as long as the error, and is empty for NULL.
const char *acc_error_message(const acc_error *error);

// The source file that the error is in, or "" if it is in none. It lives as long as the error.
const char *acc_error_file(const acc_error *error);

// The line of source that the error is in, counted from 1, or 0 if it has none.
uint32_t acc_error_line(const acc_error *error);

// Its column, counted in characters from 1, or 0 if it has none.
uint32_t acc_error_column(const acc_error *error);

// An error with a copy of `message`, for code that extends this API and keeps its conventions. It is NULL for NULL.
acc_error *acc_error_create(const char *message);

// Frees an error.
void acc_error_release(acc_error *error);

// The version of the library that is loaded, such as "0.1.0". `ACC_VERSION` is that of the header.
const char *acc_version(void);

// Makes a target from a back end and optional settings, separated by commas:
//
//     native   threads=4, cpus=0-3+8, schedule=steal|static|sequential, isa=sse2|avx2|avx512|neon, memory=2G
//     ptx      device=1, memory=2G, architecture=sm_90
//     interp   memory=2G
//
// For example, "native:threads=4,memory=2G".
acc_status acc_target_create(const char *spec, acc_target **out, acc_error **err);

// Makes a `ptx` target whose runs and copies all go to the caller's `CUstream` or `cudaStream_t`. Each comes after the
// work that was queued there before the call, and is complete when the call returns or its task ends.
//
// The stream belongs to the device's primary context, and outlives the target and its programs and arrays. NULL is the
// default stream.
acc_status acc_target_create_on_stream(const char *spec, void *stream, acc_target **out, acc_error **err);

// Returns a reference to the default target. It is native, with as many threads as the environment variable
// `ACCELERATE_LLVM_NATIVE_THREADS` says, or else as the affinity mask and the cgroup quota allow.
acc_status acc_target_default(acc_target **out, acc_error **err);

// How many CPU threads work on a run, the caller's included. It is 0 if the default target cannot be made.
int32_t acc_target_threads(const acc_target *target);

// The back end and its hardware, for people. It lives as long as the target.
const char *acc_target_description(const acc_target *target);

// Fills `stats`, whose size is `bytes`.
acc_status acc_target_memory_stats(const acc_target *target, acc_memory_stats *stats, size_t bytes, acc_error **err);

// Gives the memory that the target keeps for reuse back to the system, and returns the number of bytes.
size_t acc_target_trim(const acc_target *target);

// Adds a reference, and returns `target`.
acc_target *acc_target_retain(const acc_target *target);

// Drops a reference. The target's programs and arrays stay usable.
void acc_target_release(acc_target *target);

// The size of one element in bytes, or 0 for an unknown type.
size_t acc_dtype_size(acc_dtype dtype);

// Makes a view of host memory, with no copy. The memory must stay valid while the array or a slice of it is used.
//
// `data` points to the element whose indices are all zero, and is aligned for its type. Strides count elements,
// may be negative or zero, and are NULL for dense row-major. `shape` may be NULL at rank 0.
acc_status acc_array_wrap(acc_dtype dtype,
                          int32_t rank,
                          const int64_t *shape,
                          const int64_t *strides,
                          void *data,
                          acc_array **out,
                          acc_error **err);

// Like `acc_array_wrap`, for memory where `target` keeps its arrays: for `ptx`, a pointer into the primary context
// of its GPU. Work that writes the memory must be complete, or queued on the default stream or the target's.
acc_status acc_array_wrap_device(const acc_target *target,
                                 acc_dtype dtype,
                                 int32_t rank,
                                 const int64_t *shape,
                                 const int64_t *strides,
                                 void *data,
                                 acc_array **out,
                                 acc_error **err);

// Allocates a dense array on `target`, with a copy of the dense host `data`, or zeroed if that is NULL.
acc_status acc_array_create(const acc_target *target,
                            acc_dtype dtype,
                            int32_t rank,
                            const int64_t *shape,
                            const void *data,
                            acc_array **out,
                            acc_error **err);

// The element type, or 0 for NULL.
acc_dtype acc_array_dtype(const acc_array *array);

// The number of axes, or 0 for NULL.
int32_t acc_array_rank(const acc_array *array);

// The extents, outermost first. They live as long as the array.
const int64_t *acc_array_shape(const acc_array *array);

// The strides, in elements. They live as long as the array.
const int64_t *acc_array_strides(const acc_array *array);

// The size of the buffer that `acc_array_read` and `acc_array_write` take.
size_t acc_array_bytes(const acc_array *array);

// The address of the element whose indices are all zero, in the memory that `acc_array_device` names. An empty
// array has no such element, and its address must not be read.
void *acc_array_data(const acc_array *array);

// The ordinal of the CUDA device that holds the elements, or `ACC_HOST`.
int32_t acc_array_device(const acc_array *array);

// Copies the elements to a host buffer, dense and row-major. `bytes` must equal `acc_array_bytes(array)`.
acc_status acc_array_read(const acc_array *array, void *buffer, size_t bytes, acc_error **err);

// Copies the elements from a host buffer, dense and row-major. `bytes` must equal `acc_array_bytes(array)`.
acc_status acc_array_write(acc_array *array, const void *buffer, size_t bytes, acc_error **err);

// Makes a view of the block with extents `shape` that begins at the index `start`. It shares the array's storage,
// and keeps it alive.
acc_status acc_array_slice(acc_array *array,
                           const int64_t *start,
                           const int64_t *shape,
                           acc_array **out,
                           acc_error **err);

// Adds a reference, and returns `array`.
acc_array *acc_array_retain(const acc_array *array);

// Drops a reference.
void acc_array_release(acc_array *array);

// Compiles an entry point of the UTF-8 `source` for `target`. `options` is NULL, or settings separated by commas:
//
//     entry=NAME                 which `pub fn`, if there are several
//     math=MODE                  how far floats may stray from what is written: strict, sums, default or fast
//     checks=off                 do not check indices
//     fusion=off                 store every intermediate array
//     precompile=AMOUNT          what is not left to the first run that needs it: all, usual or none
//     path=FOLDER:FOLDER         where `use` looks for modules; without this, `source` reads no files
//
// While a program lives, building the same source with the same options on its target shares its code.
acc_status acc_program_build(const acc_target *target,
                             const char *source,
                             const char *options,
                             acc_program **out,
                             acc_error **err);

// The same for the source in the file at `path`, whose modules are looked for beside it first.
acc_status acc_program_build_file(const acc_target *target,
                                  const char *path,
                                  const char *options,
                                  acc_program **out,
                                  acc_error **err);

// The name of the entry point. It lives as long as the program.
const char *acc_program_name(const acc_program *program);

// How many arrays a run takes: one for each scalar field of the parameters, depth first.
size_t acc_program_input_count(const acc_program *program);

// The name of an input, or NULL if there is no such input. It lives as long as the program.
const char *acc_program_input_name(const acc_program *program, size_t index);

// The element type of an input, or 0 if there is no such input.
acc_dtype acc_program_input_dtype(const acc_program *program, size_t index);

// The rank of an input, or -1 if there is no such input.
int32_t acc_program_input_rank(const acc_program *program, size_t index);

// How many arrays a run gives: one for each scalar field of the result, depth first.
size_t acc_program_output_count(const acc_program *program);

// The name of an output, or NULL if there is no such output. It lives as long as the program.
const char *acc_program_output_name(const acc_program *program, size_t index);

// The element type of an output, or 0 if there is no such output.
acc_dtype acc_program_output_dtype(const acc_program *program, size_t index);

// The rank of an output, or -1 if there is no such output.
int32_t acc_program_output_rank(const acc_program *program, size_t index);

// Describes what the program was compiled to, as text that the caller frees with `acc_string_release`.
acc_status acc_program_explain(const acc_program *program, acc_explain_form form, char **out, acc_error **err);

// Frees text that the library has returned, which must still have its length.
void acc_string_release(char *string);

// Adds a reference, and returns `program`.
acc_program *acc_program_retain(const acc_program *program);

// Drops a reference. The code is freed with the last.
void acc_program_release(acc_program *program);

// Runs a program to its end, and puts new arrays in `outputs`, which has room for `output_count`. They are on the
// program's target. Inputs may be anywhere and have any strides, and are never changed.
acc_status acc_run(const acc_program *program,
                   acc_array *const *inputs,
                   size_t input_count,
                   acc_array **outputs,
                   size_t output_count,
                   acc_error **err);

// Runs a program to its end, and writes into `outputs`, whose shapes must be those of the results.
//
// An output may overlap an input: the result is as if it did not. Outputs must not overlap themselves or each other.
// After a failure, what they hold is unspecified.
acc_status acc_run_into(const acc_program *program,
                        acc_array *const *inputs,
                        size_t input_count,
                        acc_array *const *outputs,
                        size_t output_count,
                        acc_error **err);

// Starts what `acc_run` does, and returns at once. The task keeps the program and the arrays alive; their elements
// must stay valid and unchanged until it has ended.
acc_status acc_run_async(const acc_program *program,
                         acc_array *const *inputs,
                         size_t input_count,
                         acc_task **out,
                         acc_error **err);

// Starts what `acc_run_into` does, in the same way.
acc_status acc_run_into_async(const acc_program *program,
                              acc_array *const *inputs,
                              size_t input_count,
                              acc_array *const *outputs,
                              size_t output_count,
                              acc_task **out,
                              acc_error **err);

// Whether the run has ended, well or badly. It never blocks, and is true for NULL.
bool acc_task_poll(const acc_task *task);

// Waits until the run has ended or `seconds` have passed, and returns whether it has ended. A negative or infinite
// time means no limit.
bool acc_task_wait(const acc_task *task, double seconds);

// Asks the run to end with `ACC_ERR_CANCELLED`, and returns at once. The run may still finish first.
void acc_task_cancel(acc_task *task);

// Waits for the run to end and returns its status, with new references to its results in `outputs`. Pass NULL and 0
// for the status alone. It can be called again.
acc_status acc_task_result(const acc_task *task, acc_array **outputs, size_t output_count, acc_error **err);

// Frees a task. A run that is still going is cancelled and waited for, so its arrays are then safe to free.
void acc_task_release(acc_task *task);

// Starts timing the program's kernels, from zero, or stops. It applies to every run of the program, through any handle.
void acc_program_set_profiling(const acc_program *program, bool on);

// How many kernels the program was compiled to.
size_t acc_program_kernel_count(const acc_program *program);

// Fills `stats`, whose size is `bytes`, for one of the kernels.
acc_status acc_program_kernel_stats(const acc_program *program,
                                    size_t index,
                                    acc_kernel_stats *stats,
                                    size_t bytes,
                                    acc_error **err);

// Provides the `extern fn` of that name to the programs that are built for `target` from now on. It replaces an
// earlier one, and a NULL `function` only removes that. Programs keep the functions that they were built with.
//
// `destroy`, unless it is NULL, gets `user_data` once neither the target nor a program needs it, even if this fails.
acc_status acc_target_register_foreign(const acc_target *target,
                                       const char *name,
                                       acc_foreign_function function,
                                       void *user_data,
                                       acc_destructor destroy,
                                       acc_error **err);

// Writes `NAME.h` and `libNAME.a` to `folder`: a library that runs `programs` without Accel's compiler.
//
// Its functions are called `NAME_ENTRY`. The entries are the names of the programs, or `entry_names` unless that is NULL.
// Each program keeps its build options. The foreign functions that it was built with are left for the library's user to
// define. `settings` is NULL, or has these, separated by commas:
//
//     cpu=ARCHITECTURE           x86_64 or aarch64, unless it is that of this machine
//     library=shared             write `libNAME.so` instead
//     ptx=on                     add code for NVIDIA GPUs
//     cc=PROGRAM                 the C compiler that links the library
//     runtime=FILE               the runtime's archive, unless it is the one beside this library
acc_status acc_export(const char *name,
                      acc_program *const *programs,
                      const char *const *entry_names,
                      size_t count,
                      const char *folder,
                      const char *settings,
                      acc_error **err);

// Makes an array of a DLPack 1.x tensor on the host or a CUDA device, with no copy.
//
// On success the array owns the tensor, and calls its deleter when the last view is released. On failure the caller
// still owns it. A read-only tensor cannot be an output. `target` may be NULL; a `ptx` target on the tensor's device
// saves opening that device again.
acc_status acc_array_from_dlpack(const acc_target *target,
                                 struct DLManagedTensorVersioned *tensor,
                                 acc_array **out,
                                 acc_error **err);

// Makes a DLPack 1.x tensor that shares the array's elements, and keeps them alive until its deleter is called.
acc_status acc_array_to_dlpack(const acc_array *array, struct DLManagedTensorVersioned **out, acc_error **err);

// Starts an entry point, which has this name in traces and profiles.
acc_status acc_builder_create(const char *name, acc_builder **out, acc_error **err);

// The builder's first error, if it has had one.
acc_status acc_builder_status(const acc_builder *builder, acc_error **err);

// Compiles the entry point that returns `result`, as `acc_program_build` does. The builder does not change, and can
// be compiled again.
acc_status acc_builder_compile(const acc_builder *builder,
                               acc_value result,
                               const acc_target *target,
                               const char *options,
                               acc_program **out,
                               acc_error **err);

// Sets the place that errors name for the following calls, now or in a run. Line 0, as at first, means none.
void acc_builder_set_position(acc_builder *builder, uint32_t line, uint32_t column);

// What `value` is, or 0 after an error. This and the next three also take a value whose region has ended.
acc_kind acc_builder_kind(acc_builder *builder, acc_value value);

// The element type, or 0 if there is not just one. For an untyped constant, the type that it gets by default.
acc_dtype acc_builder_dtype(acc_builder *builder, acc_value value);

// The rank, or -1 after an error. That of a tuple is the highest of its fields'.
int32_t acc_builder_rank(acc_builder *builder, acc_value value);

// How many fields a tuple has. For anything else, 0.
size_t acc_builder_field_count(acc_builder *builder, acc_value value);

// Adds a reference, and returns `builder`.
acc_builder *acc_builder_retain(const acc_builder *builder);

// Drops a reference. Programs do not need their builder.
void acc_builder_release(acc_builder *builder);

// Adds the next input, which can be used in any region. `shape` and `extent_names` are NULL, or have an entry for each
// axis. An extent in `shape` is fixed, unless it is -1. Axes that have the same name, not NULL, must have one extent.
acc_value acc_builder_input(acc_builder *builder,
                            const char *name,
                            acc_dtype dtype,
                            int32_t rank,
                            const int64_t *shape,
                            const char *const *extent_names);

// An untyped integer constant.
acc_value acc_builder_integer(acc_builder *builder, int64_t number);

// The same for numbers up to `UINT64_MAX`.
acc_value acc_builder_unsigned(acc_builder *builder, uint64_t number);

// An untyped float constant.
acc_value acc_builder_float(acc_builder *builder, double number);

// A typed scalar, or a small array, copied from dense `data` into the program.
acc_value acc_builder_constant(acc_builder *builder,
                               acc_dtype dtype,
                               int32_t rank,
                               const int64_t *shape,
                               const void *data);

// The text for an `assert`.
acc_value acc_builder_text(acc_builder *builder, const char *string);

// An operation as a function, such as "+" for a fold, or one of the boundaries "Clamp", "Wrap" and "Mirror".
acc_value acc_builder_builtin(acc_builder *builder, const char *name);

// Applies an operation of the language, such as "sum", "sqrt", "f32" or "assert". Operators go by their spelling, but
// negation is "neg". "&&" and "||" evaluate both sides.
acc_value acc_builder_call(acc_builder *builder, const char *name, const acc_value *arguments, size_t count);

// `[a, b, ...]`: the array with the outer extents `shape` whose `items`, in row-major order, are scalars or arrays.
acc_value acc_builder_array(acc_builder *builder, int32_t rank, const int64_t *shape, const acc_value *items);

// A tuple, which may be empty.
acc_value acc_builder_tuple(acc_builder *builder, const acc_value *fields, size_t count);

// A tuple whose type and fields have names. Outputs are named after the fields.
acc_value acc_builder_struct(acc_builder *builder,
                             const char *name,
                             const char *const *field_names,
                             const acc_value *fields,
                             size_t count);

// A field of a tuple or a struct, counted from 0.
acc_value acc_builder_field(acc_builder *builder, acc_value tuple, size_t index);

// `start..end by step`, where 0 leaves a part out. Outside a subscript or a loop it is a vector.
acc_value acc_builder_range(acc_builder *builder, acc_value start, acc_value end, acc_value step);

// `array[subscripts]`: an element or a view. Each subscript is an integer, a tuple of them, or a range.
acc_value acc_builder_index(acc_builder *builder, acc_value array, const acc_value *subscripts, size_t count);

// What `array` would be after `array[subscripts] = value`.
acc_value acc_builder_update(acc_builder *builder,
                             acc_value array,
                             const acc_value *subscripts,
                             size_t count,
                             acc_value value);

// Begins a closure for the operation `name`, and gives the tuple of its parameters. `arguments` are those that the
// operation will get, with 0 for each closure that is still to be built. This one is for the first 0.
acc_value acc_builder_begin_closure(acc_builder *builder, const char *name, const acc_value *arguments, size_t count);

// Ends the closure, and gives it. It can be passed to any operation that gives it parameters of the same types.
acc_value acc_builder_end_closure(acc_builder *builder, acc_value result);

// Begins the arm of a branch that runs if the scalar `condition` is true.
void acc_builder_begin_if(acc_builder *builder, acc_value condition);

// Ends that arm with its `result`, and begins the other.
void acc_builder_begin_else(acc_builder *builder, acc_value result);

// Ends the second arm with its `result`, and gives the result of the arm that runs.
acc_value acc_builder_end_if(acc_builder *builder, acc_value result);

// Begins a loop that carries a value, often a tuple, from trip to trip. Gives that value as a trip begins: `first` on
// the first trip. The loop needs an `acc_builder_while`.
acc_value acc_builder_begin_loop(acc_builder *builder, acc_value first);

// The same for a loop with a trip for each integer of `range`, which `counter` receives unless it is NULL.
acc_value acc_builder_begin_for(acc_builder *builder, acc_value range, acc_value first, acc_value *counter);

// Unless `condition` is true, leaves the loop with the value that this trip began with. A loop has at most one
// condition, anywhere directly in its body.
void acc_builder_while(acc_builder *builder, acc_value condition);

// Ends the loop with the value that the `next` trip begins with, and gives the value after the last trip.
acc_value acc_builder_end_loop(acc_builder *builder, acc_value next);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ACCEL_H */
