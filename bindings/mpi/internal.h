// What the files of libaccel_mpi share.
//
// A collective function has three steps: prepare all that can fail, `agree`, and only then communicate. Since every
// agreement is the same MPI call, ranks in different functions still meet, and no rank waits for one that gave up.

#ifndef ACCEL_MPI_INTERNAL_H
#define ACCEL_MPI_INTERNAL_H

#pragma GCC visibility push(default)
#include "accel_mpi.h"
#pragma GCC visibility pop

#include <stdatomic.h>

enum { MAX_RANK = 8 };

struct acc_mpi {
    // The caller's, and one for each array.
    atomic_int references;
    MPI_Comm comm;
    int rank, size;
    // Some rank has released its handle, and will come to no more agreements.
    bool is_deserted;
    acc_target *target;
    uint64_t arrays_made;
    acc_mpi_traffic traffic;
};

void drop_reference(acc_mpi *mpi);

// outcome.c

// How a call has gone so far on this rank. It keeps the first failure.
typedef struct {
    acc_status status;
    acc_error *error;
} outcome;

// Calls a function of accel.h, whose last argument is left out, unless there has been a failure. True if all is well.
#define TRY(so_far, function, ...) \
    ((so_far)->status == ACC_OK && ((so_far)->status = function(__VA_ARGS__, &(so_far)->error)) == ACC_OK)

// Fails if `condition` is false. True if all is well.
__attribute__((format(printf, 4, 5))) bool require(outcome *so_far, bool condition, acc_status status,
                                                   const char *format, ...);
// The same for what an MPI function returned.
bool require_mpi(outcome *so_far, int code);
// Zeroed memory, or NULL after any failure.
void *allocate(outcome *so_far, size_t count, size_t size);
// Hands the outcome to the library's caller.
acc_status report(outcome *so_far, acc_error **err);

// agree.c

// A signature is a hash of a call and of the arguments that must be the same on all ranks. It starts as one of these.
enum call { AGREE = 1, CREATE, RELEASE, CREATE_ARRAY, SCATTER, GATHER, HALO, FOLD, SCAN };
uint64_t sign(uint64_t signature, int64_t argument);
// Makes the outcome the same on all ranks. True if all is well.
bool agree(acc_mpi *mpi, uint64_t signature, outcome *so_far);

// cores.c

// Collective. How many threads this rank can run without taking CPUs from the others on its node, or 0 if
// the ranks have agreed on a failure.
int share_of_cpus(acc_mpi *mpi, bool is_wanted, outcome *so_far);

// exchange.c

enum direction { SEND, RECEIVE };

// Rows that go to or come from one rank.
typedef struct {
    enum direction direction;
    int peer;
    acc_array *rows;
    // A dense copy on the host, unless MPI can use the rows where they are.
    char *staging;
} transfer;

// Transfers that happen together, and can be repeated. Two ranks must list those between them in the same order.
typedef struct {
    transfer *transfers;
    size_t count;
    MPI_Request *requests;
    size_t request_count;
    bool is_under_way;
} exchange;

acc_array *slice_rows(const acc_array *array, int64_t first, int64_t count, outcome *so_far);
// Takes over `rows`.
void exchange_add(exchange *plan, enum direction direction, int peer, acc_array *rows, outcome *so_far);
// Collective.
void exchange_start(exchange *plan, acc_mpi *mpi, uint64_t signature, outcome *so_far);
void exchange_finish(exchange *plan, outcome *so_far);
void exchange_free(exchange *plan);

#endif
