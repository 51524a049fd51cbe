// Moves rows between ranks, wherever they are and whatever their strides.

#include "internal.h"
#include <stdlib.h>
#include <string.h>

// MPI counts in `int`.
static const size_t MESSAGE_BYTES = (size_t)1 << 30;

acc_array *slice_rows(const acc_array *array, int64_t first, int64_t count, outcome *so_far) {
    int64_t start[MAX_RANK] = {first}, shape[MAX_RANK];
    acc_array *rows = NULL;
    if (so_far->status != ACC_OK) return NULL;
    memcpy(shape, acc_array_shape(array), acc_array_rank(array) * sizeof *shape);
    shape[0] = count;
    (void)TRY(so_far, acc_array_slice, (acc_array *)array, start, shape, &rows);
    return rows;
}

static bool is_dense_on_host(const acc_array *array) {
    int64_t stride = 1;
    for (int32_t axis = acc_array_rank(array) - 1; axis >= 0; axis--) {
        int64_t extent = acc_array_shape(array)[axis];
        if (extent > 1 && acc_array_strides(array)[axis] != stride) return false;
        stride *= extent;
    }
    return acc_array_device(array) == ACC_HOST;
}

// Makes room for `more` items after `count`.
static void *grow(void *items, size_t count, size_t more, size_t size, outcome *so_far) {
    void *grown = realloc(items, (count + more) * size);
    require(so_far, grown, ACC_ERR_MEMORY, "cannot allocate a list of messages");
    return grown ? grown : items;
}

void exchange_add(exchange *plan, enum direction direction, int peer, acc_array *rows, outcome *so_far) {
    size_t bytes = acc_array_bytes(rows), messages = (bytes + MESSAGE_BYTES - 1) / MESSAGE_BYTES;
    if (bytes > 0) {
        plan->transfers = grow(plan->transfers, plan->count, 1, sizeof(transfer), so_far);
        plan->requests = grow(plan->requests, plan->request_count, messages, sizeof(MPI_Request), so_far);
        char *staging = is_dense_on_host(rows) ? NULL : allocate(so_far, bytes, 1);
        if (so_far->status == ACC_OK) {
            plan->transfers[plan->count++] = (transfer){direction, peer, rows, staging};
            while (messages-- > 0) plan->requests[plan->request_count++] = MPI_REQUEST_NULL;
            return;
        }
    }
    acc_array_release(rows);
}

// Returns the request after those that it used.
static MPI_Request *post(const transfer *move, acc_mpi *mpi, MPI_Request *request, outcome *so_far) {
    char *data = move->staging ? move->staging : acc_array_data(move->rows);
    size_t total = acc_array_bytes(move->rows);
    for (size_t done = 0; done < total; done += MESSAGE_BYTES) {
        size_t bytes = total - done < MESSAGE_BYTES ? total - done : MESSAGE_BYTES;
        if (move->direction == RECEIVE) {
            require_mpi(so_far, MPI_Irecv(data + done, (int)bytes, MPI_BYTE, move->peer, 0, mpi->comm, request++));
            continue;
        }
        require_mpi(so_far, MPI_Isend(data + done, (int)bytes, MPI_BYTE, move->peer, 0, mpi->comm, request++));
        if (move->peer != mpi->rank) {
            mpi->traffic.messages++;
            mpi->traffic.message_bytes += bytes;
        }
    }
    return request;
}

static void stage(const exchange *plan, enum direction direction, outcome *so_far) {
    for (size_t i = 0; i < plan->count; i++) {
        const transfer *move = &plan->transfers[i];
        if (!move->staging || move->direction != direction) continue;
        size_t bytes = acc_array_bytes(move->rows);
        if (direction == SEND) {
            (void)TRY(so_far, acc_array_read, move->rows, move->staging, bytes);
        } else {
            (void)TRY(so_far, acc_array_write, move->rows, move->staging, bytes);
        }
    }
}

void exchange_start(exchange *plan, acc_mpi *mpi, uint64_t signature, outcome *so_far) {
    require(so_far, !plan->is_under_way, ACC_ERR_ARGUMENT, "the array's last halo exchange has not been finished");
    stage(plan, SEND, so_far);
    if (!agree(mpi, signature, so_far)) return;
    MPI_Request *request = plan->requests;
    for (size_t i = 0; i < plan->count; i++) request = post(&plan->transfers[i], mpi, request, so_far);
    plan->is_under_way = true;
}

void exchange_finish(exchange *plan, outcome *so_far) {
    if (!plan->is_under_way) return;
    plan->is_under_way = false;
    require_mpi(so_far, MPI_Waitall((int)plan->request_count, plan->requests, MPI_STATUSES_IGNORE));
    stage(plan, RECEIVE, so_far);
}

void exchange_free(exchange *plan) {
    outcome ignored = {0};
    exchange_finish(plan, &ignored);
    report(&ignored, NULL);
    for (size_t i = 0; i < plan->count; i++) {
        acc_array_release(plan->transfers[i].rows);
        free(plan->transfers[i].staging);
    }
    free(plan->transfers);
    free(plan->requests);
}
