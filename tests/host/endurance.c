// Many programs, many runs and many elements. ACCEL_TEST_LONG=1 asks for the full numbers, which take minutes.

#include "../c/check.h"
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

static bool is_long(void) {
    return getenv("ACCEL_TEST_LONG");
}

typedef struct {
    long heap, resident, mappings;
} footprint;

static footprint measure(void) {
    struct mallinfo2 heap = mallinfo2();
    footprint now = {heap.uordblks + heap.hblkhd, 0, 0};
    FILE *pages = fopen("/proc/self/statm", "r"), *maps = fopen("/proc/self/maps", "r");
    CHECK(pages && maps && fscanf(pages, "%*d %ld", &now.resident) == 1);
    for (int c; (c = getc(maps)) != EOF;) now.mappings += c == '\n';
    now.resident *= sysconf(_SC_PAGESIZE);
    CHECK(fclose(pages) == 0 && fclose(maps) == 0);
    return now;
}

// The bounds are the same for any number of rounds. The rounds before the measurement let caches fill, and are enough
// for each of the code generators that are kept to have compiled each kind of program.
static void check_flat(const char *what, int rounds, void (*round)(int)) {
    int warm_up = rounds / 10 > 200 ? rounds / 10 : 200;
    for (int i = 0; i < warm_up; i++) round(rounds + i);
    footprint before = measure();
    for (int i = 0; i < rounds; i++) round(i);
    footprint after = measure();
    long heap = after.heap - before.heap, resident = after.resident - before.resident;
    long mappings = after.mappings - before.mappings;
    bool is_flat = heap < 64 << 10 && resident < 8 << 20 && mappings < 20;
    if (is_long() || !is_flat) {
        fprintf(stderr, "%d %s: heap %+ld, resident %+ld bytes, %+ld mappings\n", rounds, what, heap, resident, mappings);
    }
    CHECK(is_flat);
}

static acc_program *current;

static void run_once(int round) {
    acc_array *n = scalar(ACC_I64, &(int64_t){round % 1000 ? round % 50 : 50000}), *result;
    acc_task *task;
    if (round % 50 == 0) {
        OK(acc_run_async(current, &n, 1, &task, &err));
        acc_task_release(task);
    } else if (round % 50 == 1) {
        FAILS(acc_run(current, &n, 1, &result, 1, &err), ACC_ERR_BOUNDS, "");
    } else {
        OK(acc_run(current, &n, 1, &result, 1, &err));
        acc_array_release(result);
    }
    acc_array_release(n);
}

static void build_once(int round) {
    // Most are of a kind that compiles quickly.
    const char *body = round % 20 ? "var s = n; while s % k > 1 { s = s / 2 + s % 2; } s"
                                  : "let a = scanl1(+, iota(n) * k); a - a[1]";
    char source[200];
    snprintf(source, sizeof source, "pub fn f%d(n: i64) { let k = %d; %s }", round, round + 3, body);
    current = build(source);
    run_once(2);
    acc_program_release(current);
}

static void memory_is_flat_over_programs(void) {
    check_flat("programs", is_long() ? 10000 : 200, build_once);
}

static void memory_is_flat_over_runs(void) {
    current = build("pub fn f(n: i64) { let a = scanl1(+, iota(n)); a - a[1] }");
    check_flat("runs", is_long() ? 1000000 : 20000, run_once);
    acc_program_release(current);
}

// Pages that are only read take no memory.
static uint8_t *zeroes(int64_t count) {
    void *bytes = mmap(NULL, count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(bytes != MAP_FAILED);
    madvise(bytes, count, MADV_HUGEPAGE);
    return bytes;
}

static acc_array *run_on(const char *source, acc_array *input) {
    acc_program *program = build(source);
    acc_array *result;
    OK(acc_run(program, &input, 1, &result, 1, &err));
    acc_program_release(program);
    return result;
}

static void check_result(const char *source, acc_array *input, int64_t expected) {
    acc_array *result = run_on(source, input);
    HOLDS(result, int64_t, expected);
    acc_array_release(result);
}

static void more_elements_than_32_bits_count(void) {
    // The interpreter would take hours.
    if (strncmp(acc_target_description(target), "native", 6) != 0) return;
    const int64_t columns = 65537, n = columns * columns;
    uint8_t *bytes = zeroes(n);
    bytes[5] = 1, bytes[n - 2] = 7;
    acc_array *a = vector(ACC_U8, n, bytes), *square = view(ACC_U8, 2, DIMS(columns, columns), NULL, bytes);
    check_result("pub fn f(a: u8[n]) { i64(sum(a)) }", a, 8);
    check_result("pub fn f(a: u8[n]) { sum(i64(gather([n - 2, 5, 6], a))) }", a, 8);
    check_result("pub fn f(a: u8[m, n]) { argmax(a[.., n - 2]) }", square, columns - 1);
    if (is_long()) {
        check_result("pub fn f(a: u8[n]) { argmax(a) }", a, n - 2);
        check_result("pub fn f(a: u8[m, n]) { argmax(sum(a, 0)) }", square, columns - 2);
        check_result("pub fn f(a: u8[n]) { permute(+, fill(8, 0), i64(a), 1)[0] }", a, n - 2);
        check_result("pub fn f(a: u8[n]) { size(filter(|x| x == 0, a)) }", a, n - 2);
        acc_array *sums = run_on("pub fn f(a: u8[n]) { scanl1(+, a) }", a);
        acc_array *reversed = run_on("pub fn f(a: u8[n]) { reverse(a) + 1 }", a);
        const uint8_t *sum = acc_array_data(sums), *back = acc_array_data(reversed);
        CHECK(sum[n - 3] == 1 && sum[n - 1] == 8 && back[1] == 8 && back[n - 6] == 2 && back[n - 1] == 1);
        RELEASE(sums, reversed);
    }
    RELEASE(a, square);
    CHECK(munmap(bytes, n) == 0);
}

TESTS(memory_is_flat_over_programs, memory_is_flat_over_runs, more_elements_than_32_bits_count)
