// Arrays in blocks of rows: who has which, and so who sends what to whom.

#include "internal.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct acc_mpi_array {
    acc_mpi *mpi;
    // The same on all ranks.
    uint64_t number;
    int64_t rows, halo;
    bool is_periodic;
    acc_array *padded, *block;
    exchange halos;
};

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

// The first ranks have the rows that are left over. A block ends where the next one starts.
static int64_t start_of(const acc_mpi_array *array, int rank) {
    return array->rows / array->mpi->size * rank + least(rank, array->rows % array->mpi->size);
}

static int64_t rows_of(const acc_mpi_array *array, int rank) {
    return start_of(array, rank + 1) - start_of(array, rank);
}

static int owner_of(const acc_mpi_array *array, int64_t row) {
    int64_t even = array->rows / array->mpi->size, longer = array->rows % array->mpi->size;
    return (int)(row < longer * (even + 1) ? row / (even + 1) : (row - longer) / even);
}

// Plans this rank's part in filling the halo of `receiver` that stands for the rows from `first` on. A halo may reach
// over several blocks, and around a periodic array more than once.
static void plan_halo(acc_mpi_array *array, int receiver, int64_t first, outcome *so_far) {
    int me = array->mpi->rank;
    int64_t end = first + array->halo;
    if (!array->is_periodic) {
        first = first < 0 ? 0 : first;
        end = least(end, array->rows);
    }
    for (int64_t row = first, count; row < end && so_far->status == ACC_OK; row += count) {
        int64_t source = (row % array->rows + array->rows) % array->rows;
        int owner = owner_of(array, source);
        count = least(end - row, start_of(array, owner + 1) - source);
        if (me == receiver) {
            acc_array *rows = slice_rows(array->padded, row - start_of(array, me) + array->halo, count, so_far);
            exchange_add(&array->halos, RECEIVE, owner, rows, so_far);
        }
        if (me == owner) {
            acc_array *rows = slice_rows(array->block, source - start_of(array, me), count, so_far);
            exchange_add(&array->halos, SEND, receiver, rows, so_far);
        }
    }
}

static void lay_out(acc_mpi_array *array, acc_dtype dtype, int32_t rank, const int64_t *shape, outcome *so_far) {
    acc_mpi *mpi = array->mpi;
    int64_t padded[MAX_RANK];
    memcpy(padded, shape, rank * sizeof *shape);
    padded[0] = rows_of(array, mpi->rank) + 2 * array->halo;
    (void)TRY(so_far, acc_array_create, mpi->target, dtype, rank, padded, NULL, &array->padded);
    array->block = slice_rows(array->padded, array->halo, rows_of(array, mpi->rank), so_far);
    if (acc_array_bytes(array->block) == 0) return;
    for (int receiver = 0; receiver < mpi->size && rows_of(array, receiver) > 0; receiver++) {
        plan_halo(array, receiver, start_of(array, receiver) - array->halo, so_far);
        plan_halo(array, receiver, start_of(array, receiver + 1), so_far);
    }
}

acc_status acc_mpi_array_create(acc_mpi *mpi, acc_dtype dtype, int32_t rank, const int64_t *shape, int64_t halo,
                                bool periodic, acc_mpi_array **out, acc_error **err) {
    outcome so_far = {0};
    if (out) *out = NULL;
    if (!require(&so_far, mpi, ACC_ERR_ARGUMENT, "`mpi` is NULL")) return report(&so_far, err);

    uint64_t signature = sign(sign(sign(sign(CREATE_ARRAY, dtype), rank), halo), periodic);
    require(&so_far, out, ACC_ERR_ARGUMENT, "`out` is NULL");
    require(&so_far, rank >= 1 && rank <= MAX_RANK, ACC_ERR_ARGUMENT, "`rank` is %d, but must be from 1 to 8", rank);
    require(&so_far, halo >= 0, ACC_ERR_ARGUMENT, "`halo` is %" PRId64 ", which is negative", halo);
    if (require(&so_far, shape, ACC_ERR_ARGUMENT, "`shape` is NULL")) {
        require(&so_far, shape[0] >= 0, ACC_ERR_SHAPE, "the number of rows, %" PRId64 ", is negative", shape[0]);
        require(&so_far, shape[0] < INT64_MAX / 4 && halo < INT64_MAX / 4, ACC_ERR_MEMORY, "the array is too large");
        for (int32_t axis = 0; axis < rank; axis++) signature = sign(signature, shape[axis]);
    }
    acc_mpi_array *array = allocate(&so_far, 1, sizeof *array);
    if (array) {
        mpi->references++;
        *array = (acc_mpi_array){.mpi = mpi, .rows = shape[0], .halo = halo, .is_periodic = periodic};
        lay_out(array, dtype, rank, shape, &so_far);
    }
    if (agree(mpi, signature, &so_far)) {
        array->number = mpi->arrays_made++;
        *out = array;
    } else {
        acc_mpi_array_release(array);
    }
    return report(&so_far, err);
}

int64_t acc_mpi_array_first_row(const acc_mpi_array *array) {
    return array ? start_of(array, array->mpi->rank) : 0;
}

acc_array *acc_mpi_array_block(const acc_mpi_array *array) {
    return array ? array->block : NULL;
}

acc_array *acc_mpi_array_padded(const acc_mpi_array *array) {
    return array ? array->padded : NULL;
}

void acc_mpi_array_release(acc_mpi_array *array) {
    if (!array) return;
    exchange_free(&array->halos);
    acc_array_release(array->block);
    acc_array_release(array->padded);
    drop_reference(array->mpi);
    free(array);
}

static bool check_whole(const acc_mpi_array *array, const acc_array *whole, outcome *so_far) {
    int32_t rank = acc_array_rank(array->block);
    require(so_far, whole, ACC_ERR_ARGUMENT, "`whole` is NULL on the root");
    require(so_far, acc_array_dtype(whole) == acc_array_dtype(array->block), ACC_ERR_TYPE,
            "`whole` has another element type than the split array");
    require(so_far, acc_array_rank(whole) == rank, ACC_ERR_SHAPE, "`whole` has %d axes, but the split array has %d",
            acc_array_rank(whole), rank);
    for (int32_t axis = 0; axis < rank && so_far->status == ACC_OK; axis++) {
        int64_t found = acc_array_shape(whole)[axis], wanted = axis ? acc_array_shape(array->block)[axis] : array->rows;
        require(so_far, found == wanted, ACC_ERR_SHAPE,
                "axis %d of `whole` has extent %" PRId64 ", but that of the split array has %" PRId64, axis, found,
                wanted);
    }
    return so_far->status == ACC_OK;
}

// MPI writes behind the library's back, so ask the library first: it refuses even no bytes of a read-only array.
static void check_writable(const acc_array *whole, outcome *so_far) {
    acc_array *nothing = slice_rows(whole, 0, 0, so_far);
    (void)TRY(so_far, acc_array_write, nothing, NULL, 0);
    acc_array_release(nothing);
}

static acc_status move_whole(enum call call, const acc_mpi_array *array, const acc_array *whole, int root,
                             acc_error **err) {
    outcome so_far = {0};
    if (!require(&so_far, array, ACC_ERR_ARGUMENT, "`array` is NULL")) return report(&so_far, err);
    acc_mpi *mpi = array->mpi;
    require(&so_far, root >= 0 && root < mpi->size, ACC_ERR_ARGUMENT, "`root` is %d, of %d ranks", root, mpi->size);
    require(&so_far, !array->halos.is_under_way, ACC_ERR_ARGUMENT, "the array's halo exchange has not been finished");

    exchange plan = {0};
    exchange_add(&plan, call == SCATTER ? RECEIVE : SEND, root, acc_array_retain(array->block), &so_far);
    if (mpi->rank == root && check_whole(array, whole, &so_far)) {
        if (call == GATHER) check_writable(whole, &so_far);
        for (int rank = 0; rank < mpi->size; rank++) {
            acc_array *rows = slice_rows(whole, start_of(array, rank), rows_of(array, rank), &so_far);
            exchange_add(&plan, call == SCATTER ? SEND : RECEIVE, rank, rows, &so_far);
        }
    }
    uint64_t signature = sign(sign(call, array->number), root);
    exchange_start(&plan, mpi, signature, &so_far);
    if (plan.is_under_way) {
        exchange_finish(&plan, &so_far);
        agree(mpi, signature, &so_far);
    }
    exchange_free(&plan);
    return report(&so_far, err);
}

acc_status acc_mpi_scatter(acc_mpi_array *array, const acc_array *whole, int root, acc_error **err) {
    return move_whole(SCATTER, array, whole, root, err);
}

acc_status acc_mpi_gather(const acc_mpi_array *array, acc_array *whole, int root, acc_error **err) {
    return move_whole(GATHER, array, whole, root, err);
}

acc_status acc_mpi_halo_start(acc_mpi_array *array, acc_error **err) {
    outcome so_far = {0};
    if (require(&so_far, array, ACC_ERR_ARGUMENT, "`array` is NULL")) {
        exchange_start(&array->halos, array->mpi, sign(HALO, array->number), &so_far);
    }
    return report(&so_far, err);
}

acc_status acc_mpi_halo_finish(acc_mpi_array *array, acc_error **err) {
    outcome so_far = {0};
    if (require(&so_far, array, ACC_ERR_ARGUMENT, "`array` is NULL") &&
        require(&so_far, array->halos.is_under_way, ACC_ERR_ARGUMENT, "no halo exchange has been started")) {
        exchange_finish(&array->halos, &so_far);
    }
    return report(&so_far, err);
}
