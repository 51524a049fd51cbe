// Blocks, halos, folds and scans on any number of ranks, and failures on one of them.

#include "ranks.h"

static void scatter_and_gather_with_strides(void) {
    for (int64_t rows = 0; rows <= 7; rows++) {
        int32_t columns[2][7], back[7][3] = {{0}};
        for (int i = 0; i < 14; i++) columns[i % 2][i / 2] = i;
        acc_array *from = view(ACC_I32, 2, DIMS(rows, 2), DIMS(1, 7), columns);
        acc_array *to = view(ACC_I32, 2, DIMS(rows, 2), DIMS(3, 1), back);
        acc_mpi_array *array = split(ACC_I32, 2, DIMS(rows, 2), 1, false);
        OK(acc_mpi_scatter(array, me == ranks - 1 ? from : NULL, ranks - 1, &err));

        int32_t mine[14];
        for (int i = 0; i < 14; i++) mine[i] = 2 * acc_mpi_array_first_row(array) + i;
        CHECK(holds(acc_mpi_array_block(array), mine, 8 * rows_here(array)));
        CHECK(rows_here(array) == rows / ranks + (me < rows % ranks));
        OK(acc_mpi_gather(array, me == 0 ? to : NULL, 0, &err));
        for (int i = 0; me == 0 && i < rows; i++) CHECK(back[i][0] == 2 * i && back[i][1] == 2 * i + 1 && !back[i][2]);
        RELEASE(from, to);
        acc_mpi_array_release(array);
    }
}

static void check_halos(int64_t rows, int64_t halo, bool periodic) {
    acc_mpi_array *array = split(ACC_I64, 1, &rows, halo, periodic);
    int64_t start = acc_mpi_array_first_row(array), padded = rows_here(array) + 2 * halo, before[32], after[32];
    for (int64_t i = 0; i < padded; i++) {
        int64_t row = start - halo + i;
        before[i] = i >= halo && i < padded - halo ? row : -1;
        after[i] = rows_here(array) && (periodic || (row >= 0 && row < rows)) ? (row + 8 * rows) % rows : -1;
    }
    OK(acc_array_write(acc_mpi_array_padded(array), before, 8 * padded, &err));
    OK(acc_mpi_halo_start(array, &err));
    OK(acc_mpi_halo_finish(array, &err));
    CHECK(holds(acc_mpi_array_padded(array), after, 8 * padded));
    acc_mpi_array_release(array);
}

static void halos_of_any_width(void) {
    const int64_t rows[] = {0, 1, 3, 9}, halos[] = {0, 1, 2, 7};
    for (int i = 0; i < 32; i++) check_halos(rows[i % 4], halos[i / 4 % 4], i / 16);
}

// Writes numbers one after another. Each comes with the power of ten that its digits take.
static const char append[] = "pub fn f(a: (i64, i32), b: (i64, i32)) { (a.0 * i64(b.1) + b.0, a.1 * b.1) }";

static void folds_and_scans_keep_rank_order(void) {
    acc_program *program = build(append);
    int64_t nine = 9, digit = me + 1, number;
    int32_t ten = 10, power;
    acc_array *seed[] = {scalar(ACC_I64, &nine), scalar(ACC_I32, &ten)}, *value[] = {scalar(ACC_I64, &digit), seed[1]};
    acc_array *result[] = {scalar(ACC_I64, &number), scalar(ACC_I32, &power)};
    for (int present = 0; present < 1 << ranks; present++) {
        acc_array **mine = present >> me & 1 ? value : NULL;
        int64_t all = 9, earlier = 9;
        for (int rank = 0; rank < ranks; rank++) {
            if (rank == me) earlier = all;
            if (present >> rank & 1) all = 10 * all + rank + 1;
        }
        OK(acc_mpi_scan(mpi, program, seed, mine, result, 2, &err));
        CHECK(number == earlier);
        OK(acc_mpi_fold(mpi, program, seed, mine, result, 2, &err));
        CHECK(number == all);
        if (present == 0) {
            FAILS(acc_mpi_fold(mpi, program, NULL, mine, result, 2, &err), ACC_ERR_SHAPE, "no rank has a value");
        } else {
            OK(acc_mpi_fold(mpi, program, NULL, mine, result, 2, &err));
            CHECK(number == all - 9 * power);
        }
    }
    RELEASE(seed[0], seed[1], value[0], result[0], result[1]);
    acc_program_release(program);
}

static void a_fold_of_arrays_in_place(void) {
    enum { BINS = 50000 };
    static int32_t counts[BINS];
    for (int i = 0; i < BINS; i++) counts[i] = i;
    acc_program *program = build("pub fn f(a: i32[n], b: i32[n]) { a + b }");
    acc_array *histogram = vector(ACC_I32, BINS, counts);
    OK(acc_mpi_fold(mpi, program, NULL, &histogram, &histogram, 1, &err));
    for (int i = 0; i < BINS; i++) CHECK(counts[i] == i * ranks);
    acc_array_release(histogram);
    acc_program_release(program);
}

static void a_failure_on_one_rank_reaches_all(void) {
    bool is_culprit = me == ranks - 1;
    char words[40];
    snprintf(words, sizeof words, "rank %d: ", ranks - 1);
    acc_program *divide = build("pub fn f(a: i64, b: i64) { a / b }");
    int64_t divisor = !is_culprit, quotient;
    acc_array *one = scalar(ACC_I64, &(int64_t){1}), *mine = scalar(ACC_I64, &divisor), *out = scalar(ACC_I64, &quotient);
    acc_mpi_array *array = split(ACC_I64, 2, DIMS(8, 50000), 1, true), *refused;

    // The others go on to whatever is next, here with an exchange under way.
    OK(acc_mpi_halo_start(array, &err));
    acc_status status = acc_run_into(divide, (acc_array *[]){one, mine}, 2, &out, 1, &err);
    if (status == ACC_OK) OK(acc_mpi_halo_finish(array, &err));
    FAILS(status ? acc_mpi_agree(mpi, status, &err) : acc_mpi_halo_start(array, &err), ACC_ERR_ARITHMETIC, words);
    FAILS(acc_mpi_halo_start(array, &err), ACC_ERR_ARGUMENT, "not been finished");
    if (is_culprit) OK(acc_mpi_halo_finish(array, &err));
    FAILS(acc_mpi_halo_finish(array, &err), ACC_ERR_ARGUMENT, "no halo exchange");

    FAILS(acc_mpi_fold(mpi, divide, &one, &mine, &out, 1, &err), ACC_ERR_ARITHMETIC, "rank ");
    FAILS(acc_mpi_fold(mpi, is_culprit ? NULL : divide, NULL, &one, &out, 1, &err), ACC_ERR_ARGUMENT, words);
    FAILS(acc_mpi_fold(mpi, divide, NULL, &one, &out, is_culprit ? 2 : 1, &err), ACC_ERR_ARGUMENT, words);
    FAILS(acc_mpi_scan(mpi, divide, is_culprit ? NULL : &one, &one, &out, 1, &err), ACC_ERR_ARGUMENT, words);
    FAILS(acc_mpi_scatter(array, NULL, ranks - 1, &err), ACC_ERR_ARGUMENT, words);
    FAILS(acc_mpi_gather(array, one, ranks - 1, &err), ACC_ERR_SHAPE, words);
    FAILS(acc_mpi_gather(array, one, ranks, &err), ACC_ERR_ARGUMENT, "`root`");
    const int64_t *shape = DIMS(8, is_culprit ? 1LL << 50 : 1);
    FAILS(acc_mpi_array_create(mpi, ACC_I64, 2, shape, 0, false, &refused, &err), ACC_ERR_MEMORY, words);
    acc_mpi *unmade;
    FAILS(acc_mpi_create(MPI_COMM_WORLD, is_culprit ? "naive" : "interp", &unmade, &err), ACC_ERR_ARGUMENT, "naive");
    CHECK(!refused && !unmade);

    OK(acc_mpi_agree(mpi, ACC_OK, &err));
    OK(acc_mpi_fold(mpi, divide, NULL, &one, &out, 1, &err));
    RELEASE(one, mine, out);
    acc_mpi_array_release(array);
    acc_program_release(divide);
}

static void ranks_that_disagree_or_leave(void) {
    if (ranks == 1) return;
    acc_mpi_array *a = split(ACC_U8, 1, DIMS(9), 1, true), *b = split(ACC_U8, 1, DIMS(9), 1, true), *refused;
    const char *words = "different";
    FAILS(acc_mpi_array_create(mpi, ACC_U8, 1, DIMS(9 + !me), 0, false, &refused, &err), ACC_ERR_ARGUMENT, words);
    FAILS(acc_mpi_halo_start(me ? a : b, &err), ACC_ERR_ARGUMENT, words);
    FAILS(me ? acc_mpi_halo_start(a, &err) : acc_mpi_agree(mpi, ACC_OK, &err), ACC_ERR_ARGUMENT, words);
    if (me == 0) {
        acc_mpi_release(mpi);
        mpi = NULL;
    }
    FAILS(acc_mpi_halo_start(a, &err), ACC_ERR_CANCELLED, "acc_mpi_release");
    FAILS(acc_mpi_halo_start(b, &err), ACC_ERR_CANCELLED, "acc_mpi_release");
    acc_mpi_array_release(a);
    acc_mpi_array_release(b);
}

static void null_handles(void) {
    acc_mpi *unmade;
    acc_mpi_array *array;
    acc_mpi_array_release(NULL);
    CHECK(!acc_mpi_target(NULL) && !acc_mpi_array_first_row(NULL));
    CHECK(!acc_mpi_array_block(NULL) && !acc_mpi_array_padded(NULL));
    FAILS(acc_mpi_traffic_stats(NULL, &(acc_mpi_traffic){0}, 8, &err), ACC_ERR_ARGUMENT, "`mpi` is NULL");
    FAILS(acc_mpi_traffic_stats(mpi, NULL, 8, &err), ACC_ERR_ARGUMENT, "`stats` is NULL");
    FAILS(acc_mpi_create(MPI_COMM_NULL, NULL, &unmade, &err), ACC_ERR_ARGUMENT, "NULL");
    FAILS(acc_mpi_create(MPI_COMM_WORLD, NULL, NULL, &err), ACC_ERR_ARGUMENT, "NULL");
    FAILS(acc_mpi_agree(NULL, ACC_OK, &err), ACC_ERR_ARGUMENT, "NULL");
    FAILS(acc_mpi_array_create(NULL, ACC_U8, 1, DIMS(1), 0, false, &array, &err), ACC_ERR_ARGUMENT, "NULL");
    FAILS(acc_mpi_array_create(mpi, ACC_U8, 1, NULL, 0, false, &array, &err), ACC_ERR_ARGUMENT, "NULL");
    FAILS(acc_mpi_array_create(mpi, ACC_U8, 0, DIMS(1), 0, false, &array, &err), ACC_ERR_ARGUMENT, "`rank`");
    FAILS(acc_mpi_array_create(mpi, ACC_U8, 1, DIMS(1), -1, false, &array, &err), ACC_ERR_ARGUMENT, "`halo`");
    FAILS(acc_mpi_array_create(mpi, ACC_U8, 1, DIMS(1), INT64_MAX, true, &array, &err), ACC_ERR_MEMORY, "too large");
    FAILS(acc_mpi_scatter(NULL, NULL, 0, &err), ACC_ERR_ARGUMENT, "NULL");
    FAILS(acc_mpi_halo_start(NULL, &err), ACC_ERR_ARGUMENT, "NULL");
    FAILS(acc_mpi_halo_finish(NULL, &err), ACC_ERR_ARGUMENT, "NULL");
    FAILS(acc_mpi_fold(NULL, NULL, NULL, NULL, NULL, 0, &err), ACC_ERR_ARGUMENT, "NULL");
}

// The ranks are not bound, so each alone would take every CPU.
static void ranks_share_the_cpus(void) {
    acc_mpi *shared, *told;
    OK(acc_mpi_create(MPI_COMM_WORLD, NULL, &shared, &err));
    OK(acc_mpi_create(MPI_COMM_WORLD, "native:threads=3", &told, &err));
    int mine = acc_target_threads(acc_mpi_target(shared)), alone = acc_target_threads(NULL), total;
    MPI_Allreduce(&mine, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(total == (alone > ranks ? alone : ranks) && acc_target_threads(acc_mpi_target(told)) == 3);
    acc_mpi_release(shared);
    acc_mpi_release(told);
}

TESTS(scatter_and_gather_with_strides, halos_of_any_width, folds_and_scans_keep_rank_order, a_fold_of_arrays_in_place,
      a_failure_on_one_rank_reaches_all, ranks_that_disagree_or_leave, null_handles, ranks_share_the_cpus)
