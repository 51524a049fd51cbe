// Divides a node's CPUs among its ranks.

#define _GNU_SOURCE
#include "internal.h"
#include <sched.h>
#include <stdlib.h>

// Deals each CPU to the rank that has fewest so far, of those that may use it.
static int deal(const cpu_set_t *masks, int *dealt, int ranks, int me) {
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        int taker = -1;
        for (int rank = 0; rank < ranks; rank++) {
            if (CPU_ISSET(cpu, &masks[rank]) && (taker < 0 || dealt[rank] < dealt[taker])) taker = rank;
        }
        if (taker >= 0) dealt[taker]++;
    }
    return dealt[me];
}

// What a process alone would use, which is less than its mask if a cgroup sets a quota.
static int allowed_alone(outcome *so_far) {
    acc_target *alone = NULL;
    int threads = TRY(so_far, acc_target_create, "native", &alone) ? acc_target_threads(alone) : 1;
    acc_target_release(alone);
    return threads;
}

int share_of_cpus(acc_mpi *mpi, bool is_wanted, outcome *so_far) {
    MPI_Comm node = MPI_COMM_NULL;
    int me = 0, ranks = 1, share = 1;
    if (require_mpi(so_far, MPI_Comm_split_type(mpi->comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node))) {
        MPI_Comm_rank(node, &me);
        MPI_Comm_size(node, &ranks);
    }
    cpu_set_t mine, *masks = allocate(so_far, ranks, sizeof mine);
    int *dealt = allocate(so_far, ranks, sizeof *dealt);
    // The call fails only if the machine has more CPUs than fit.
    bool has_mask = sched_getaffinity(0, sizeof mine, &mine) == 0;
    if (!has_mask) CPU_ZERO(&mine);

    bool is_agreed = agree(mpi, CREATE, so_far);
    if (is_agreed &&
        require_mpi(so_far, MPI_Allgather(&mine, sizeof mine, MPI_BYTE, masks, sizeof mine, MPI_BYTE, node)) &&
        is_wanted) {
        int allowed = allowed_alone(so_far), even = allowed / ranks + (me < allowed % ranks);
        share = deal(masks, dealt, ranks, me);
        if (!has_mask || (allowed < CPU_COUNT(&mine) && even < share)) share = even;
    }
    free(masks);
    free(dealt);
    if (node != MPI_COMM_NULL) MPI_Comm_free(&node);
    if (!is_agreed) return 0;
    return share > 0 ? share : 1;
}
