// What the MPI tests share. A failed check ends its rank, and `mpirun` then ends the others.

#include "../c/check.h"
#include <accel_mpi.h>

static acc_mpi *mpi;
static int me, ranks;

static inline acc_mpi_array *split(acc_dtype dtype, int32_t rank, const int64_t *shape, int64_t halo, bool periodic) {
    acc_mpi_array *array;
    OK(acc_mpi_array_create(mpi, dtype, rank, shape, halo, periodic, &array, &err));
    return array;
}

static inline int64_t rows_here(const acc_mpi_array *array) {
    return acc_array_shape(acc_mpi_array_block(array))[0];
}

// The ranks are numbered backwards, to show that it is the user's communicator that counts.
static inline int run_tests(void (*const *tests)(void), size_t count) {
    MPI_Comm comm;
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -me, &comm);
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &ranks);
    for (size_t i = 0; i < count; i++) {
        OK(acc_mpi_create(comm, getenv("ACCEL_TEST_TARGET"), &mpi, &err));
        target = (acc_target *)acc_mpi_target(mpi);
        tests[i]();
        acc_mpi_release(mpi);
    }
    if (me == 0) printf("%zu passed, 0 failed\n", count);
    MPI_Comm_free(&comm);
    return MPI_Finalize();
}

#undef TESTS
#define TESTS(...)                                   \
    int main(void) {                                 \
        void (*const tests[])(void) = {__VA_ARGS__}; \
        return run_tests(tests, COUNT(tests));       \
    }
