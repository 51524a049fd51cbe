// Turns a failure on one rank into the same failure on all.

#include "internal.h"
#include <stdio.h>
#include <string.h>

// 2^64 divided by the golden ratio: the multiplier of Fibonacci hashing.
static const uint64_t HASH_MULTIPLIER = 0x9e3779b97f4a7c15u;
// A longer message is cut when it is passed to the other ranks.
enum { FAILURE_BYTES = 2048 };

uint64_t sign(uint64_t signature, int64_t argument) {
    signature *= HASH_MULTIPLIER;
    return (signature ^ signature >> 32) + (uint64_t)argument;
}

static void adopt_failure(acc_mpi *mpi, int culprit, outcome *so_far) {
    struct {
        acc_status status;
        char message[FAILURE_BYTES - sizeof(acc_status)];
    } failure = {so_far->status, ""};
    snprintf(failure.message, sizeof failure.message, "%s", acc_error_message(so_far->error));
    acc_error_release(so_far->error);
    *so_far = (outcome){0};
    require_mpi(so_far, MPI_Bcast(&failure, sizeof failure, MPI_BYTE, culprit, mpi->comm));
    // A failure that is passed on a second time still names the rank where it began.
    if (strncmp(failure.message, "rank ", strlen("rank ")) == 0) {
        require(so_far, false, failure.status, "%s", failure.message);
    } else {
        require(so_far, false, failure.status, "rank %d: %s", culprit, failure.message);
    }
}

bool agree(acc_mpi *mpi, uint64_t signature, outcome *so_far) {
    const char *deserted = "another rank has called acc_mpi_release";
    if (mpi->is_deserted) return require(so_far, false, ACC_ERR_CANCELLED, "%s", deserted);

    // Each becomes the least over all ranks. The least complement is that of the greatest signature.
    enum { FIRST_FAILED, ALL_STAY, SIGNATURE, COMPLEMENT, VOTES };
    int64_t votes[VOTES] = {
        [FIRST_FAILED] = so_far->status == ACC_OK ? mpi->size : mpi->rank,
        [ALL_STAY] = signature != RELEASE,
        [SIGNATURE] = (int64_t)signature,
        [COMPLEMENT] = (int64_t)~signature,
    };
    mpi->traffic.reductions++;
    mpi->traffic.reduction_bytes += sizeof votes;
    int code = MPI_Allreduce(MPI_IN_PLACE, votes, VOTES, MPI_INT64_T, MPI_MIN, mpi->comm);
    if (code != MPI_SUCCESS) return require_mpi(so_far, code);

    mpi->is_deserted = !votes[ALL_STAY];
    if (votes[FIRST_FAILED] < mpi->size) adopt_failure(mpi, (int)votes[FIRST_FAILED], so_far);
    require(so_far, !mpi->is_deserted || signature == RELEASE, ACC_ERR_CANCELLED, "%s", deserted);
    return require(so_far, votes[SIGNATURE] == ~votes[COMPLEMENT], ACC_ERR_ARGUMENT,
                   "the ranks made different calls, or gave different arrays, shapes, types or roots");
}

acc_status acc_mpi_agree(acc_mpi *mpi, acc_status status, acc_error **err) {
    outcome so_far = {0};
    acc_error *given = err && status != ACC_OK ? *err : NULL;
    require(&so_far, status == ACC_OK, status, "%s", given ? acc_error_message(given) : acc_status_name(status));
    acc_error_release(given);
    require(&so_far, mpi, ACC_ERR_ARGUMENT, "`mpi` is NULL");
    if (mpi) agree(mpi, AGREE, &so_far);
    return report(&so_far, err);
}
