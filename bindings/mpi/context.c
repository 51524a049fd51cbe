// A communicator and this rank's target.

#define _GNU_SOURCE
#include "internal.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_mpi_running(void) {
    int has_started, has_ended;
    MPI_Initialized(&has_started);
    MPI_Finalized(&has_ended);
    return has_started && !has_ended;
}

static void open_target(acc_mpi *mpi, const char *spec, outcome *so_far) {
    bool is_free = strcasestr(spec, "native") && !strcasestr(spec, "threads") && !strcasestr(spec, "cpus") &&
                   !getenv("ACCELERATE_LLVM_NATIVE_THREADS");
    int threads = share_of_cpus(mpi, is_free, so_far);
    if (threads == 0) return;
    size_t room = strlen(spec) + sizeof ":threads=2147483647";
    char *shared = allocate(so_far, room, 1);
    if (shared) snprintf(shared, room, "%s%cthreads=%d", spec, strchr(spec, ':') ? ',' : ':', threads);
    (void)TRY(so_far, acc_target_create, is_free ? shared : spec, &mpi->target);
    free(shared);
    agree(mpi, CREATE, so_far);
}

acc_status acc_mpi_create(MPI_Comm comm, const char *spec, acc_mpi **out, acc_error **err) {
    outcome so_far = {0};
    acc_mpi made = {.references = 1};
    int is_inter = 0;
    if (out) *out = NULL;
    if (!(require(&so_far, is_mpi_running(), ACC_ERR_ARGUMENT, "MPI is not initialised, or is already finalised") &&
          require(&so_far, comm != MPI_COMM_NULL, ACC_ERR_ARGUMENT, "`comm` is MPI_COMM_NULL") &&
          require_mpi(&so_far, MPI_Comm_test_inter(comm, &is_inter)) &&
          require(&so_far, !is_inter, ACC_ERR_ARGUMENT, "`comm` is an intercommunicator") &&
          require_mpi(&so_far, MPI_Comm_dup(comm, &made.comm)))) {
        return report(&so_far, err);
    }
    MPI_Comm_set_errhandler(made.comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(made.comm, &made.rank);
    MPI_Comm_size(made.comm, &made.size);

    require(&so_far, out, ACC_ERR_ARGUMENT, "`out` is NULL");
    acc_mpi *mpi = allocate(&so_far, 1, sizeof made);
    open_target(&made, spec ? spec : "native", &so_far);
    if (so_far.status == ACC_OK) {
        made.traffic = (acc_mpi_traffic){0};
        *out = memcpy(mpi, &made, sizeof made);
    } else {
        acc_target_release(made.target);
        MPI_Comm_free(&made.comm);
        free(mpi);
    }
    return report(&so_far, err);
}

const acc_target *acc_mpi_target(const acc_mpi *mpi) {
    return mpi ? mpi->target : NULL;
}

acc_status acc_mpi_traffic_stats(const acc_mpi *mpi, acc_mpi_traffic *stats, size_t bytes, acc_error **err) {
    outcome so_far = {0};
    if (require(&so_far, mpi, ACC_ERR_ARGUMENT, "`mpi` is NULL") &&
        require(&so_far, stats, ACC_ERR_ARGUMENT, "`stats` is NULL")) {
        memset(stats, 0, bytes);
        memcpy(stats, &mpi->traffic, bytes < sizeof *stats ? bytes : sizeof *stats);
    }
    return report(&so_far, err);
}

void acc_mpi_release(acc_mpi *mpi) {
    if (!mpi) return;
    if (is_mpi_running()) {
        outcome ignored = {0};
        agree(mpi, RELEASE, &ignored);
        report(&ignored, NULL);
        // MPI keeps it for any exchange that is still under way.
        MPI_Comm_free(&mpi->comm);
    }
    mpi->is_deserted = true;
    drop_reference(mpi);
}

void drop_reference(acc_mpi *mpi) {
    if (--mpi->references == 0) {
        acc_target_release(mpi->target);
        free(mpi);
    }
}
