// Accel across the ranks of an MPI communicator. Link `Accel::mpi`. The conventions of accel.h hold here too.
//
// A function marked "collective" is called by all ranks, in the same order and by one thread at a time. If it fails on
// one rank, or the ranks' calls do not match, it fails on all, with the same status and message.

#ifndef ACCEL_MPI_H
#define ACCEL_MPI_H

#include <accel.h>
#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

// The ranks of a communicator, with a target on each.
typedef struct acc_mpi acc_mpi;

// An array that is split among the ranks, in blocks of rows. A row is one index of the outermost axis.
typedef struct acc_mpi_array acc_mpi_array;

// What one rank has asked of MPI so far.
typedef struct {
    // Messages that it sent to other ranks, for halos, scatters and gathers.
    uint64_t messages;
    // The bytes in those messages.
    uint64_t message_bytes;
    // Reductions and scans over all ranks, including those by which they agree on success.
    uint64_t reductions;
    // The bytes that it put into those.
    uint64_t reduction_bytes;
} acc_mpi_traffic;

// Collective. Duplicates `comm` and makes a target from `spec`, or a native one if that is NULL. Native targets on one
// node divide its CPUs between them, unless `spec` or ACCELERATE_LLVM_NATIVE_THREADS says how many to use.
acc_status acc_mpi_create(MPI_Comm comm, const char *spec, acc_mpi **out, acc_error **err);

// This rank's target. It lives as long as `mpi`.
const acc_target *acc_mpi_target(const acc_mpi *mpi);

// Collective. Gives every rank the failure of the lowest rank that has one. Pass the status of a local call, such as a
// run, and in `err` what that call left there, which is released and replaced.
//
// With a failure it may stand in for any collective call: the other ranks get the error from the one that they make.
acc_status acc_mpi_agree(acc_mpi *mpi, acc_status status, acc_error **err);

// Not collective. Fills `stats`, whose size is `bytes`.
acc_status acc_mpi_traffic_stats(const acc_mpi *mpi, acc_mpi_traffic *stats, size_t bytes, acc_error **err);

// Collective; call it before MPI_Finalize. Ranks that make another collective call instead get an error from it, and
// from every later one.
void acc_mpi_release(acc_mpi *mpi);

// Collective. Makes an array of zeroes, of the whole shape `shape`. The blocks are in rank order and differ by at most
// one row, so some may be empty. Each has `halo` further rows on either side. If `periodic`, the last row of the array
// is followed by its first.
acc_status acc_mpi_array_create(acc_mpi *mpi,
                                acc_dtype dtype,
                                int32_t rank,
                                const int64_t *shape,
                                int64_t halo,
                                bool periodic,
                                acc_mpi_array **out,
                                acc_error **err);

// The index in the whole array of this rank's first row.
int64_t acc_mpi_array_first_row(const acc_mpi_array *array);

// This rank's rows, on its target. The handle lives as long as `array`.
acc_array *acc_mpi_array_block(const acc_mpi_array *array);

// The same rows between their halos.
acc_array *acc_mpi_array_padded(const acc_mpi_array *array);

// Not collective. It waits for an exchange that is under way.
void acc_mpi_array_release(acc_mpi_array *array);

// Collective. Copies `whole` into the blocks. Only rank `root` looks at it, so the others may pass NULL.
acc_status acc_mpi_scatter(acc_mpi_array *array, const acc_array *whole, int root, acc_error **err);

// Collective. Copies the blocks into `whole`, of which the same is true.
acc_status acc_mpi_gather(const acc_mpi_array *array, acc_array *whole, int root, acc_error **err);

// Collective. Starts copying into each halo the rows that it stands for. Until the exchange is finished, do not write
// the block or touch the halos. Halo rows beyond the ends of an array that is not periodic are left as they are, and so
// are those of an empty block.
acc_status acc_mpi_halo_start(acc_mpi_array *array, acc_error **err);

// Not collective. Waits until this rank's halos are filled and its block may be written.
acc_status acc_mpi_halo_finish(acc_mpi_array *array, acc_error **err);

// Collective. Combines `seed` and the `values` of all ranks, in rank order, into every rank's `results`.
//
// Each is a list of `count` arrays, the fields of one value, and has the same types and shapes on all ranks. `combine`
// is an associative program that takes two values and gives one. A rank that has nothing to add passes NULL for
// `values`. `seed` may be NULL too, and need not be neutral; with no seed and no values the status is ACC_ERR_SHAPE.
// `results` may be the same arrays as `seed` or `values`.
acc_status acc_mpi_fold(acc_mpi *mpi,
                        const acc_program *combine,
                        acc_array *const *seed,
                        acc_array *const *values,
                        acc_array *const *results,
                        size_t count,
                        acc_error **err);

// Collective. The same, but each rank gets `seed`, which is required, combined with the values of the ranks before it.
// That is the seed with which to scan its own block.
acc_status acc_mpi_scan(acc_mpi *mpi,
                        const acc_program *combine,
                        acc_array *const *seed,
                        acc_array *const *values,
                        acc_array *const *results,
                        size_t count,
                        acc_error **err);

#ifdef __cplusplus
}
#endif

#endif
