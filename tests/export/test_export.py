"""Exported libraries as a user makes, links and calls them."""

import os
import re

from support import DOT, WARNINGS, ExportTest

SPECTRUM = "pub fn peak(xs: f64[n]) { maximum(abs(fft(cf64(xs)))) }"


class CpuTest(ExportTest):
    def prototypes(self, name):
        header = (self.folder / f"out/{name}.h").read_text()
        return dict(re.findall(rf"^acc_status {name}_(\w+)\((.*), acc_error \*\*err\);", header, re.MULTILINE))

    def test_a_dot_product_is_small_needs_only_libc_and_starts_no_thread(self):
        self.export("dot", DOT)
        self.assertEqual(sorted(os.listdir(self.folder / "out")), ["dot.h", "libdot.a"])
        body = "float x[] = {1, 2, 3}, sum; assert(!dot_dot(x, x, 3, &sum, NULL) && sum == 14 && thread_count() == 1);"
        self.run_c(["dot"], body, "out/libdot.a")
        needed = re.findall(r"\(NEEDED\).*\[(.*)\]", self.run_here("readelf", "--dynamic", "main"))
        self.assertEqual([name for name in needed if not name.startswith("ld-linux")], ["libc.so.6"])
        defined = self.run_here(
            "nm", "--defined-only", "--extern-only", "--format=just-symbols", "out/libdot.a"
        ).split()
        self.assertEqual([name for name in defined if not name.startswith(("dot_", "acc_", "accel_runtime_"))], [])
        if os.environ.get("ACCEL_PROFILE") != "dev":
            self.run_here("strip", "main")
            self.assertLess((self.folder / "main").stat().st_size, 1_500_000)

    def test_libraries_share_one_gang_whatever_their_editions_and_order(self):
        self.export("dot", DOT)
        self.export("spectrum", SPECTRUM)
        body = """
            float *xs = calloc(LONG, sizeof *xs), sum;
            double *ys = calloc(LONG, sizeof *ys), peak;
            ys[5] = 2;
            assert(!dot_dot(xs, xs, LONG, &sum, NULL) && thread_count() == 3);
            assert(!spectrum_peak(ys, LONG / 16, &peak, NULL) && peak > 1.999 && peak < 2.001 && thread_count() == 3);
            assert(!dot_use_target("native:threads=2", NULL) && !dot_dot(xs, xs, LONG, &sum, NULL) && thread_count() == 4);
        """
        for order in (["out/libdot.a", "out/libspectrum.a"], ["out/libspectrum.a", "out/libdot.a"]):
            self.run_c(["dot", "spectrum"], body, *order)

    def test_errors_pass_between_an_exported_library_and_libaccel(self):
        self.export("pick", "pub fn at(xs: i32[n], k: i64) {\n  xs[k]\n}")
        body = """
            int32_t xs[] = {7}, x;
            acc_error *error;
            acc_program *program;
            assert(pick_at(xs, 1, 1, &x, &error) == ACC_ERR_BOUNDS && acc_error_line(error) == 2);
            assert(!strcmp(acc_error_file(error), "pick.acc"));
            acc_error_release(error);
            assert(acc_program_build(NULL, "fn", NULL, &program, &error) == ACC_ERR_SYNTAX && *acc_error_message(error));
            acc_error_release(error);
            assert(!pick_at(xs, 0, 1, &x, &error) && !error && x == 7);
        """
        self.run_c(["pick", "accel"], body, "out/libpick.a", "-laccel")
        self.run_c(["accel", "pick"], body, "-laccel", "out/libpick.a")

    def test_the_form_of_an_output_follows_from_its_shape(self):
        source = """
            pub fn scale(a: f32[m, 3], k: f32) { k * a }
            pub fn count(n: i64) { iota(n) }
            pub fn steps(xs: u8[n]) { xs[1..] - xs[..n - 1] }
            pub fn keep(xs: cf32[_]) { (filter(|x| abs(x) > 1, xs), abs(xs)) }
            pub fn declared(xs: f16[n]) -> f16[n] { filter(|x| x == x, xs) }
            pub fn words(new: bool, err: i8, int64_t: u64[double]) { int64_t }
            pub fn macros(SIZE_MAX: f32[N]) { SIZE_MAX }
            pub fn generic(x) { x }
        """
        self.export("forms", source)
        expected = {
            "scale": "const float *a, float k, int64_t m, float *result",
            "count": "int64_t n, int64_t *result",
            "steps": "const uint8_t *xs, int64_t n, uint8_t *result, int64_t result_length",
            "keep": "const float *xs, int64_t xs_length, float **result_0, int64_t *result_0_length, float *result_1",
            "declared": "const uint16_t *xs, int64_t n, uint16_t *result",
            "words": "bool new_, int8_t err_2, const uint64_t *int64_t_, int64_t double_, uint64_t *result",
            "macros": "const float *SIZE_MAX_, int64_t N, float *result",
            "use_target": "const char *spec",
        }
        self.assertEqual(self.prototypes("forms"), expected)
        self.run_here("c++", "-std=c++11", *WARNINGS, "-fsyntax-only", "-x", "c++", "out/forms.h")
        self.run_here("cc", "-std=c99", *WARNINGS, "-fsyntax-only", "out/forms.h")
        body = r"""
            uint8_t bytes[] = {1, 3, 9, 10}, steps[4];
            float pairs[] = {3, 4, 0, 1}, *kept = pairs, sizes[2];
            int64_t count = 7;
            acc_error *error;
            #define SHOW(call) { acc_status s = call; printf("%s %s\n", acc_status_name(s), acc_error_message(error)); }
            SHOW(forms_steps(bytes, 4, steps, 4, &error))
            SHOW(forms_steps(NULL, 4, steps, 3, &error))
            SHOW(forms_steps(bytes, -4, steps, 3, &error))
            SHOW(forms_count(-1, NULL, &error))
            SHOW(forms_keep(pairs, 2, NULL, &count, sizes, &error))
            SHOW(forms_use_target("interp", &error))
            SHOW(forms_use_target("native:thread=2", &error))
            assert(!forms_steps(bytes, 4, bytes + 1, 3, NULL) && bytes[1] == 2 && bytes[2] == 6 && bytes[3] == 1);
            assert(forms_keep(pairs, 2, &kept, &count, NULL, NULL) == ACC_ERR_ARGUMENT && !kept && count == 0);
            assert(!forms_keep(pairs + 2, 1, &kept, &count, sizes, NULL) && !kept && count == 0);
            assert(!forms_keep(pairs, 2, &kept, &count, sizes, NULL) && count == 1 && kept[1] == 4 && sizes[0] == 5);
            forms_release_result(kept);
            forms_release_result(NULL);
            assert(!forms_use_target("native:memory=1M", NULL));
            for (int k = 0; k < 100000; k++) {
                assert(!forms_keep(pairs, 2, &kept, &count, sizes, NULL));
                forms_release_result(kept);
            }
        """
        patterns = [
            r"ACC_ERR_SHAPE output 0 has shape \[4\], but the result has shape \[3\]",
            r"ACC_ERR_ARGUMENT input 0 \(`xs`\): .*u8\[4\] array is NULL",
            r"ACC_ERR_SHAPE .*negative",
            r"ACC_ERR_SHAPE forms.acc:3:.*-1",
            r"ACC_ERR_ARGUMENT .*output 0 is NULL",
            r"ACC_ERR_UNSUPPORTED .*`interp`",
            r"ACC_ERR_ARGUMENT unknown setting `thread`",
        ]
        for line, pattern in zip(self.run_c(["forms"], body, "out/libforms.a").splitlines(), patterns, strict=True):
            self.assertRegex(line, pattern)

    def test_the_header_says_what_each_extent_must_be(self):
        source = """
            pub fn twice(n: i64, xs: f32[n]) { 2 * xs }
            pub fn gaps(offsets: i64[m + 1]) { size(offsets) }
            pub fn flat(a: f32[m, n]) { flatten(a) }
        """
        self.export("sized", source)
        prototypes = self.prototypes("sized")
        self.assertEqual(prototypes["twice"], "int64_t n, const float *xs, float *result")
        self.assertEqual(prototypes["gaps"], "const int64_t *offsets, int64_t offsets_length, int64_t *result")
        formulas = re.findall(r"^// where (.*)", (self.folder / "out/sized.h").read_text(), re.MULTILINE)
        self.assertEqual(formulas, ["offsets_length is m + 1", "result_length is m * n"])
        body = """
            float xs[] = {1, 2};
            assert(!sized_twice(2, xs, xs, NULL) && xs[1] == 4 && sized_twice(-1, xs, xs, NULL) == ACC_ERR_SHAPE);
        """
        self.run_c(["sized"], body, "out/libsized.a")

    def test_outputs_beside_allocated_ones_are_checked(self):
        self.export("parts", "pub fn split(xs: i32[n]) { (filter(|x| x > 0, xs), filter(|x| x < 0, xs), xs, -xs) }")
        body = """
            int32_t xs[] = {1, -2}, same[2], negated[2], *above = xs, *below = xs;
            int64_t above_count = 7, below_count = 7;
            acc_error *error;
            assert(parts_split(xs, 2, NULL, &above_count, &below, &below_count, same, negated, NULL));
            assert(!below && !above_count && !below_count);
            assert(parts_split(xs, 2, &above, &above_count, &below, &below_count, same, same, &error) && !above);
            printf("%s", acc_error_message(error));
        """
        self.assertEqual(self.run_c(["parts"], body, "out/libparts.a"), "output 2 and output 3 overlap in memory")

    def test_the_application_defines_foreign_functions(self):
        source = """
            extern fn twice(x: f64[n]) -> f64[n];
            extern fn half(x: f64[n]) -> f64[n] { x / 2 }
            pub fn both(x: f64[n]) { half(twice(x)) + 1 }
        """
        twice = """
            acc_status calls_extern_twice(void *user_data, const acc_foreign_call *call, acc_error **err) {
                const double *x = call->inputs[0].data;
                assert(!user_data && !call->stream);
                if (x[0] < 0) return *err = acc_error_create("it is negative"), ACC_ERR_ARITHMETIC;
                *(double *)call->outputs[0].data = 2 * x[0];
                return ACC_OK;
            }
        """
        body = """
            double x = 4, y;
            acc_error *error;
            assert(!calls_both(&x, 1, &y, NULL));
            x = -1;
            assert(calls_both(&x, 1, &x, &error) == ACC_ERR_ARITHMETIC);
            printf("%g %s", y, acc_error_message(error));
        """
        self.export("calls", source)
        self.assertRegex(
            self.run_c(["calls"], body, "out/libcalls.a", before=twice), "^5 .*`twice` failed: it is negative"
        )
        self.export("calls", source, "--foreign", "half")
        functions = twice + twice.replace("twice", "half")
        self.assertRegex(self.run_c(["calls"], body, "out/libcalls.a", before=functions), "^17 ")
        self.assertIn("`third`", self.export("calls", source, "--foreign", "third", status=2))

    def test_a_shared_library_survives_fork_and_dlclose(self):
        self.export("dot", DOT, "--shared")
        body = """
            float *xs = calloc(LONG, sizeof *xs), sum;
            void *library = dlopen("out/libdot.so", RTLD_NOW);
            acc_status (*dot)(const float *, const float *, int64_t, float *, acc_error **);
            *(void **)&dot = dlsym(library, "dot_dot");
            xs[LONG - 1] = 3;
            assert(!dot(xs, xs, LONG, &sum, NULL) && sum == 9);
            if (!fork()) _exit(dot(xs, xs, LONG, &sum, NULL) || sum != 9 || thread_count() != 3);
            int status;
            assert(wait(&status) > 0 && status == 0);
            dlclose(library);
            assert(dlopen("out/libdot.so", RTLD_NOW | RTLD_NOLOAD));
        """
        self.run_c(["dot"], body)

    def test_make_exports_again_when_a_module_changes_or_goes(self):
        (self.folder / "Makefile").write_text("out/libarea.a out/area.h: area.acc\n\t@echo stale\n-include area.d\n")
        module = self.folder / "shapes.acc"
        module.write_text("pub fn square(x) { x * x }")
        self.export("area", "use shapes; pub fn of(x: f32) { shapes::square(x) }", "--depfile", "area.d")
        self.assertNotIn("stale", self.run_here("make"))
        later = (self.folder / "out/libarea.a").stat().st_mtime + 1
        os.utime(module, (later, later))
        self.assertIn("stale", self.run_here("make"))
        self.assertIn("stale", self.run_here("make", "out/area.h"))
        module.unlink()
        self.assertIn("stale", self.run_here("make"))

    def test_exporting_twice_gives_the_same_files(self):
        self.export("dot", DOT)
        first = (self.folder / "out/libdot.a").read_bytes()
        self.export("dot", DOT)
        self.assertTrue(first == (self.folder / "out/libdot.a").read_bytes())

    def test_a_failure_names_its_cause_and_keeps_the_earlier_library(self):
        self.export("dot", DOT)
        before = {path: path.read_bytes() for path in (self.folder / "out").iterdir()}
        (self.folder / "other.c").write_text("int other;")
        for source, flags, status, cause in [
            ("pub fn dot(x: f32) { y }", [], 1, "dot.acc:1:22"),
            ("fn dot(x: f32) { x }", [], 2, "no entry point"),
            (DOT, ["--entry", "cross"], 2, "no `pub fn cross`"),
            (DOT, ["--name", "2d"], 2, "cannot be called `2d`"),
            (DOT, ["--name", "math"], 2, "would hide <math.h>"),
            (DOT, ["--name", "m"], 2, "would hide -lm"),
            (DOT, ["--name", 'a"; b'], 2, "cannot be called"),
            ("pub fn use_target(x: f32) { x }", [], 2, "`dot_use_target`"),
            (DOT, ["--cc", "no-such-compiler"], 1, "`no-such-compiler` cannot be run"),
            (DOT, ["--runtime", "missing.a"], 2, "missing.a"),
            (DOT, ["--runtime", "other.c"], 1, "other.c is not the runtime"),
        ]:
            with self.subTest(cause):
                self.assertIn(cause, self.export("dot", source, *flags, status=status))
        self.assertTrue(before == {path: path.read_bytes() for path in (self.folder / "out").iterdir()})

    def test_a_cpp_lambda_is_exported(self):
        (self.folder / "make.cpp").write_text("""
            #include <accel.hpp>
            int main() {
                auto dot = acc::compile([](acc::Expr<float, 1> x, acc::Expr<float, 1> y) { return acc::sum(x * y); });
                acc::export_library("blas", {{"dot", dot}, {"next", acc::compile("pub fn f(x: i32) { x + 1 }")}}, "out");
            }
        """)
        self.run_here("c++", "-std=c++17", *WARNINGS, "make.cpp", "-laccel", "-o", "make")
        self.run_here("./make")
        body = """
            float x[] = {1, 2, 3}, sum;
            int32_t next;
            assert(!blas_dot(x, x, 3, 3, &sum, NULL) && sum == 14 && !blas_next(4, &next, NULL) && next == 5);
            assert(blas_dot(x, x, 3, 2, &sum, NULL) == ACC_ERR_SHAPE);
        """
        self.run_c(["blas"], body, "out/libblas.a")

    def test_derivatives_sorts_and_prints_are_exported(self):
        source = """
            pub fn slope(xs: f64[n]) {
                print("{} elements", n);
                sort(grad(|x| sum(x * x), xs))
            }
        """
        self.export("fit", source)
        body = 'double x[] = {3, -1}; assert(!fit_slope(x, 2, x, NULL)); printf("%g %g", x[0], x[1]);'
        self.assertEqual(self.run_c(["fit"], body, "out/libfit.a"), "2 elements\n-2 6")
