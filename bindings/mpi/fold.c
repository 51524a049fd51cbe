// Folds and scans across ranks. MPI does the communication, with an Accel program as its operation.

#include "internal.h"
#include <limits.h>
#include <stdlib.h>
#include <string.h>

// A packet is the byte at `HAS_VALUE`, and then the value's fields, each aligned for the largest element.
enum { HAS_VALUE = 0, ALIGNMENT = 16 };
enum { LEFT, RIGHT };

typedef struct {
    const acc_program *combine;
    size_t count, bytes;
    // The program's operands. Its result replaces the right one.
    char *packets[2];
    // Views of the fields of the left packet, and then of the right.
    acc_array **fields;
    outcome *so_far;
} folder;

// MPI passes an operation no context.
static _Thread_local folder *current;

static size_t room_for(const acc_array *field) {
    return (acc_array_bytes(field) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

// Returns the signature of the value's types and shapes.
static uint64_t prepare(folder *f, uint64_t signature, acc_array *const *results) {
    size_t inputs = acc_program_input_count(f->combine), outputs = acc_program_output_count(f->combine);
    require(f->so_far, f->combine, ACC_ERR_ARGUMENT, "`combine` is NULL");
    require(f->so_far, results, ACC_ERR_ARGUMENT, "`results` is NULL");
    require(f->so_far, outputs == f->count && inputs == 2 * outputs, ACC_ERR_ARGUMENT,
            "`combine` has %zu inputs and %zu outputs, but must take two values of %zu arrays and give one", inputs,
            outputs, f->count);
    f->bytes = ALIGNMENT;
    for (size_t i = 0; i < f->count && f->so_far->status == ACC_OK; i++) {
        require(f->so_far, results[i], ACC_ERR_ARGUMENT, "`results[%zu]` is NULL", i);
        signature = sign(sign(signature, acc_array_dtype(results[i])), acc_array_rank(results[i]));
        for (int32_t axis = 0; axis < acc_array_rank(results[i]); axis++) {
            signature = sign(signature, acc_array_shape(results[i])[axis]);
        }
        f->bytes += room_for(results[i]);
        require(f->so_far, f->bytes <= INT_MAX, ACC_ERR_LIMIT, "a value to be combined must be smaller than 2 GiB");
    }

    f->fields = allocate(f->so_far, inputs, sizeof *f->fields);
    for (int side = LEFT; side <= RIGHT; side++) {
        f->packets[side] = allocate(f->so_far, f->bytes, 1);
        size_t at = ALIGNMENT;
        for (size_t i = 0; i < f->count && f->so_far->status == ACC_OK; i++) {
            const acc_array *like = results[i];
            (void)TRY(f->so_far, acc_array_wrap, acc_array_dtype(like), acc_array_rank(like), acc_array_shape(like),
                      NULL, f->packets[side] + at, &f->fields[side * f->count + i]);
            at += room_for(like);
        }
    }
    return signature;
}

static void pack(folder *f, int side, acc_array *const *value, const char *name) {
    for (size_t i = 0; value && i < f->count && f->so_far->status == ACC_OK; i++) {
        acc_array *field = f->fields[side * f->count + i];
        int32_t rank = acc_array_rank(field);
        bool has_shape = value[i] && acc_array_rank(value[i]) == rank &&
                         (!rank || !memcmp(acc_array_shape(value[i]), acc_array_shape(field), rank * sizeof(int64_t)));
        require(f->so_far, value[i], ACC_ERR_ARGUMENT, "`%s[%zu]` is NULL", name, i);
        require(f->so_far, acc_array_dtype(value[i]) == acc_array_dtype(field), ACC_ERR_TYPE,
                "`%s[%zu]` has another element type than its result", name, i);
        require(f->so_far, has_shape, ACC_ERR_SHAPE, "`%s[%zu]` has another shape than its result", name, i);
        (void)TRY(f->so_far, acc_array_read, value[i], acc_array_data(field), acc_array_bytes(field));
    }
    if (f->so_far->status == ACC_OK) f->packets[side][HAS_VALUE] = value != NULL;
}

// After a failure the result is empty, so that no other rank trips over it and reports a second cause.
static void combine_packets(folder *f) {
    char *left = f->packets[LEFT], *right = f->packets[RIGHT];
    if (left[HAS_VALUE] && right[HAS_VALUE]) {
        acc_array **right_fields = f->fields + f->count;
        right[HAS_VALUE] = TRY(f->so_far, acc_run_into, f->combine, f->fields, 2 * f->count, right_fields, f->count);
    } else if (left[HAS_VALUE]) {
        memcpy(right, left, f->bytes);
    }
}

// MPI's own buffers may be misaligned.
static void operation(void *earlier, void *later, int *length, MPI_Datatype *type) {
    (void)type;
    size_t bytes = current->bytes;
    for (size_t at = 0; at < *length * bytes; at += bytes) {
        memcpy(current->packets[LEFT], (char *)earlier + at, bytes);
        memcpy(current->packets[RIGHT], (char *)later + at, bytes);
        combine_packets(current);
        memcpy((char *)later + at, current->packets[RIGHT], bytes);
    }
}

// Replaces the right packet by the combination of all ranks', or of the earlier ranks'.
static void communicate(folder *f, acc_mpi *mpi, enum call call, char *message) {
    MPI_Datatype packet;
    MPI_Op in_order;
    MPI_Type_contiguous((int)f->bytes, MPI_BYTE, &packet);
    MPI_Type_commit(&packet);
    MPI_Op_create(operation, false, &in_order);
    mpi->traffic.reductions++;
    mpi->traffic.reduction_bytes += f->bytes;

    current = f;
    memcpy(message, f->packets[RIGHT], f->bytes);
    if (call == FOLD) {
        require_mpi(f->so_far, MPI_Allreduce(MPI_IN_PLACE, message, 1, packet, in_order, mpi->comm));
    } else {
        require_mpi(f->so_far, MPI_Exscan(MPI_IN_PLACE, message, 1, packet, in_order, mpi->comm));
        // MPI leaves the first rank's result undefined.
        if (mpi->rank == 0) message[HAS_VALUE] = false;
    }
    memcpy(f->packets[RIGHT], message, f->bytes);
    MPI_Op_free(&in_order);
    MPI_Type_free(&packet);
}

static acc_status across_ranks(enum call call, acc_mpi *mpi, const acc_program *combine, acc_array *const *seed,
                               acc_array *const *values, acc_array *const *results, size_t count, acc_error **err) {
    outcome so_far = {0};
    if (!require(&so_far, mpi, ACC_ERR_ARGUMENT, "`mpi` is NULL")) return report(&so_far, err);
    require(&so_far, seed || call == FOLD, ACC_ERR_ARGUMENT, "`seed` is NULL");
    folder f = {.combine = combine, .count = count, .so_far = &so_far};
    uint64_t signature = prepare(&f, sign(call, seed != NULL), results);
    char *message = allocate(&so_far, f.bytes, 1);
    pack(&f, RIGHT, values, "values");

    if (agree(mpi, signature, &so_far)) {
        communicate(&f, mpi, call, message);
        pack(&f, LEFT, seed, "seed");
        combine_packets(&f);
        for (size_t i = 0; i < count && f.packets[RIGHT][HAS_VALUE]; i++) {
            const acc_array *field = f.fields[count + i];
            (void)TRY(&so_far, acc_array_write, results[i], acc_array_data(field), acc_array_bytes(field));
        }
        agree(mpi, signature, &so_far);
        require(&so_far, f.packets[RIGHT][HAS_VALUE], ACC_ERR_SHAPE, "there is no seed, and no rank has a value");
    }
    for (size_t i = 0; f.fields && i < 2 * count; i++) acc_array_release(f.fields[i]);
    free(f.fields);
    free(f.packets[LEFT]);
    free(f.packets[RIGHT]);
    free(message);
    return report(&so_far, err);
}

acc_status acc_mpi_fold(acc_mpi *mpi, const acc_program *combine, acc_array *const *seed, acc_array *const *values,
                        acc_array *const *results, size_t count, acc_error **err) {
    return across_ranks(FOLD, mpi, combine, seed, values, results, count, err);
}

acc_status acc_mpi_scan(acc_mpi *mpi, const acc_program *combine, acc_array *const *seed, acc_array *const *values,
                        acc_array *const *results, size_t count, acc_error **err) {
    return across_ranks(SCAN, mpi, combine, seed, values, results, count, err);
}
