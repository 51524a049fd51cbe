"""Arguments, output and exit statuses."""

import os
import signal
import subprocess
from unittest import mock

import numpy as np
from support import CommandTest

DOT = "pub fn dot(xs: f32[n], ys: f32[n]) { sum(xs * ys) }"
TYPES = {"?": "bool", "i1": "i8", "u2": "u16", "i8": "i64", "f2": "f16", "f4": "f32", "f8": "f64", "c8": "cf32"}


class Run(CommandTest):
    def test_literals_print_as_they_are_read(self):
        source = "pub fn f(a: i8[_, _], b: f32, c: cf64[_], d: bool, e: f64[_]) { (a, b, c, d, e) }"
        words = ["[[1, -2], [3, 4]]", "-0.1", "[(1.0, -inf)]", "true", "[]"]
        self.assertEqual(self.accel("run", "-", *words, source=source).stdout.splitlines(), words)

    def test_negative_numbers_are_not_options(self):
        source = "pub fn f(a: f64, b: f64, c: f64, d: i8) { (a, b, c, d) }"
        run = self.accel("run", "-", "-25e-2", "-.5", "-inf", "-3", "--target", "interp", source=source)
        self.assertEqual(run.stdout.split(), ["-0.25", "-0.5", "-inf", "-3"])

    def test_an_empty_result_keeps_its_axes(self):
        run = self.accel("run", "-", "fill((0, 3), 0)", source="pub fn f(a: i32[_, _]) { a }")
        self.assertEqual(run.stdout, "fill((0, 3), 0)\n")

    def test_out_loses_no_result_and_replaces_no_source(self):
        self.write("f.acc", "pub fn f() { (1, 2) }")
        for second, problem in [("./a.npy", "twice"), ("f.acc", "only .npy"), ("missing/b.npy", "No such file")]:
            self.assertHas(self.accel("run", "f.acc", "-o", "a.npy", "-o", second, status=2).stderr, problem)
        self.assertFalse((self.folder / "a.npy").exists())

    def test_npy_files_of_each_type_order_and_endianness(self):
        for code, name in TYPES.items():
            array = (np.arange(24).reshape(2, 3, 4) % 5 * (1 + 2j if code == "c8" else 1)).astype(code)
            np.save(self.folder / "a.npy", np.asfortranarray(array.astype(array.dtype.newbyteorder(">"))))
            with open(self.folder / "b.npy", "wb") as file:
                np.lib.format.write_array(file, np.array(array[1, 1, 1]), version=(2, 0))
            source = f"pub fn f(a: {name}[_, _, _], b: {name}) {{ (a, b) }}"
            self.accel("run", "-", "a.npy", "b.npy", "--out", "x.npy", "--out", "y.npy", source=source)
            np.testing.assert_array_equal(np.load(self.folder / "x.npy"), array, strict=True)
            np.testing.assert_array_equal(np.load(self.folder / "y.npy"), array[1, 1, 1], strict=True)

    def test_random_arrays_repeat_and_differ_from_each_other(self):
        source = "pub fn f(a: f32[m, 3], b: f32[m, 3]) { (flatten(a), flatten(b)) }"
        words = ["run", "-", "random:f32[1000,3]", "random:f32[1000, 3]", "--target", "interp"]
        printed = self.accel(*words, source=source).stdout
        self.assertEqual(self.accel(*words, source=source).stdout, printed)
        a, b = (np.array(line.strip("[]").split(","), float) for line in printed.splitlines())
        self.assertTrue(a.min() >= 0 and a.max() < 1 and abs(a.mean() - 0.5) < 0.03)
        self.assertLess(abs(np.corrcoef(a, b)[0, 1]), 0.1)

    def test_a_wrong_argument_names_the_parameter_and_both_types(self):
        np.save(self.folder / "wide.npy", np.zeros(3))
        np.save(self.folder / "text.npy", np.array(["a"]))
        self.write("notes.npy", "hello")
        (self.folder / "cut.npy").write_bytes((self.folder / "wide.npy").read_bytes()[:-1])
        for word, problem in [
            ("wide.npy", "is f64[3]"),
            ("2.5", "is f32"),
            ("[true]", "is bool[1]"),
            ("random:i32[3,3]", "is i32[3, 3]"),
            ("random:f32[x]", "does not name a type and a shape"),
            ("[[1], [2, 3]]", "is not a literal"),
            ("[1, , 3]", "is not a literal"),
            ("missing.npy", "No such file"),
            ("notes.npy", "not a .npy file"),
            ("text.npy", "no type like its `<U1`"),
            ("cut.npy", "cut short"),
        ]:
            run = self.accel("run", "-", "[1]", word, "--target", "interp", source=DOT, status=2)
            self.assertHas(run.stderr, "argument 2 (`ys`) must be f32[_]", problem)

    def test_other_mistakes_on_the_command_line(self):
        for words, problem in [
            (["-", "[1]"], "`dot(xs: f32[_], ys: f32[_])` takes 2 arguments, but is given 1"),
            (["-", "[1]", "[1, 2]"], "both are `n`"),
            (["-", "[1]", "[1]", "-o", "a.npy", "-o", "b.npy"], "1 result, but --out is given 2 times"),
            (["-", "--entry", "cross"], "no `pub fn cross`"),
            (["-", "--options", "math=quick"], "`strict`"),
            (["-", "--target", "cuda"], "unknown back end"),
            (["missing.acc"], "cannot read missing.acc"),
        ]:
            self.assertHas(self.accel("run", *words, source=DOT, status=2).stderr, problem)

    def test_ctrl_c_cancels_and_a_closed_pipe_ends_the_run(self):
        self.write("endless.acc", 'pub fn f() { loop { print("on"); } }')
        for stop, status in [(lambda run: run.send_signal(signal.SIGINT), 130), (lambda run: run.stdout.close(), 1)]:
            command = ["accel", "run", "endless.acc"]
            with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
                self.assertEqual(run.stdout.readline(), b"on\n")
                stop(run)
                while not run.stdout.closed and run.stdout.read(1 << 16):
                    pass
                try:
                    self.assertEqual(run.wait(60), status)
                finally:
                    run.kill()


class Others(CommandTest):
    def test_help_and_version(self):
        self.assertHas(self.accel("--help").stdout, "check", "run", "test", "bench", "explain", "devices")
        self.assertRegex(self.accel("--version").stdout, r"accel \d+\.\d+\.\d+")
        self.assertHas(self.accel(status=2).stderr, "Usage")

    def test_test_runs_the_cases_in_a_folder(self):
        self.write("suite/good.acc", "\ufeff// input: [1, 2], [3, 4]\r\n// output: 11\r\n// kernels: 1\r\n" + DOT)
        self.write("suite/deeper/module.acc", "pub fn twice(x) { 2 * x }")
        self.assertEqual(self.accel("test", "suite").stdout, "3 passed, 0 failed\n")
        self.write("suite/bad.acc", "// input: [1], [1]\n// output: 2\n" + DOT)
        run = self.accel("test", "suite", status=1)
        self.assertHas(
            run.stdout, "FAILED suite/bad.acc:2: output 0 has 1.0 at offset 0, not 2.0", "3 passed, 1 failed"
        )

    def test_test_refuses_what_is_nearly_a_directive(self):
        self.write("prose.acc", "// Input: 2 vectors\n// input: [1], [3] // of one element\n// output: 3\n" + DOT)
        self.assertEqual(self.accel("test", "prose.acc").stdout, "1 passed, 0 failed\n")
        for start in "/// input", "// Input":
            self.write("near.acc", f"{start}: [1], [3]\n" + DOT)
            self.assertHas(self.accel("test", "near.acc", status=1).stdout, "line 1", "`// input:`")

    def test_bench_shows_each_kernel_with_its_line(self):
        self.write("two.acc", "pub fn f(a: f32[n]) {\n    let s = sum(a);\n    sort(a / s)\n}")
        for target in "native", "ptx":
            report = self.accel("bench", "two.acc", "random:f32[300]", "--runs", "1", "--target", target).stdout
            self.assertRegex(report, r"fold at two.acc:2:13 +1 .*GB/s .*KiB +let s = sum\(a\);")
            self.assertRegex(report, r"\nsort +1 ")

    def test_explain_has_each_form(self):
        for form, part in ("plan", "kernel 0: fold"), ("ir", "fold("), ("llvm", "define"), ("assembly", ".text"):
            self.assertHas(self.accel("explain", "-", "--form", form, source=DOT).stdout, part)
        self.assertHas(self.accel("explain", "-", "--form", "asm", "--target", "ptx", source=DOT).stdout, ".entry")

    def test_explaining_ptx_needs_no_gpu(self):
        for architecture, version in ("sm_75", "sm_75"), ("sm_89", "sm_80"), ("sm_120", "sm_100"):
            target = f"ptx:architecture={architecture}"
            run = self.accel("explain", "-", "--form", "asm", "--target", target, source=DOT)
            self.assertHas(run.stdout, f".target {version}\n", ".entry fold")
        self.assertHas(self.accel("explain", "-", "--target", target, source=DOT).stdout, "a piece for each block")
        failed = self.accel("run", "-", "[1]", "[2]", "--target", target, source=DOT, status=1)
        self.assertHas(failed.stderr, "has no device")
        with mock.patch.dict(os.environ, SIMULATED_GPU_DEVICES="0", CUDA_VISIBLE_DEVICES=""):
            run = self.accel("explain", "-", "--form", "asm", "--target", "ptx", source=DOT)
        self.assertHas(run.stdout, ".target sm_90\n")
        self.assertHas(run.stderr, "no GPU", "ptx:architecture=sm_90")

    def test_devices(self):
        self.assertRegex(self.accel("devices").stdout, r"native +\d+ thread.*\nptx:device=0 +GPU 0(.*\n)+interp")
