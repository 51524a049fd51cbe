"""Exported libraries with PTX, on the simulated device."""

import os
import re
from unittest import mock

from support import DOT, ExportTest

HALVES = "pub fn product(a: f16[n, n]) { matmul(a, a) }"


class GpuTest(ExportTest):
    def run_traced(self, *arguments, **keywords):
        """What the program prints, and the entry points that it launches."""
        trace = self.folder / "calls"
        with mock.patch.dict(os.environ, SIMULATED_GPU_TRACE=str(trace)):
            printed = self.run_c(*arguments, **keywords)
        return printed, re.findall(r"^launch (\w+)", trace.read_text(), re.MULTILINE)

    def test_calls_move_between_the_cpu_and_the_gpu(self):
        source = """
            pub fn keep(xs: i32[n]) { (sort(filter(|x| x > 0, xs)), xs + 1) }
            pub fn at(xs: i32[n], ks: i64[m]) { generate(m, |k| xs[ks[k]]) }
            pub fn peak(xs: f64[n]) { maximum(abs(fft(cf64(xs)))) }
        """
        self.export("lib", source, "--ptx")
        body = """
            const char *targets[] = {"ptx:memory=16M", "native", "ptx"};
            for (int k = 0; k < 3; k++) {
                int32_t xs[] = {5, -1, 2}, *kept, picked;
                int64_t count, place = 3;
                double ys[] = {1, 2, 3, 4}, peak;
                acc_error *error;
                assert(!lib_use_target(targets[k], NULL));
                assert(lib_at(xs, &place, 3, 1, &picked, &error) == ACC_ERR_BOUNDS);
                puts(acc_error_message(error));
                acc_error_release(error);
                assert(!lib_keep(xs, 3, &kept, &count, xs, NULL) && count == 2 && kept[0] == 2 && xs[2] == 3);
                lib_release_result(kept);
                assert(!lib_peak(ys, 4, &peak, NULL) && peak == 10);
            }
        """
        printed, launches = self.run_traced(["lib"], body, "out/liblib.a")
        self.assertRegex(printed, r"\A(lib.acc:3:\d+: index \[3\] is out of bounds for shape \[3\]\n)\1\1\Z")
        self.assertEqual([launches.count(entry) for entry in ("compact", "sort_short_rows")], [2, 2])

    def test_an_element_wise_function_runs_in_chunks(self):
        self.export("lib", "pub fn next(xs: i64[n]) { xs + 1 }", "--ptx", "--shared")
        body = """
            enum { COUNT = 1 << 19 };
            int64_t *xs = calloc(COUNT, sizeof *xs);
            assert(!lib_use_target("ptx", NULL) && !lib_next(xs, COUNT, xs, NULL) && xs[0] == 1 && xs[COUNT - 1] == 1);
        """
        self.assertEqual(self.run_traced(["lib"], body, "out/liblib.so", "-Wl,-rpath,out")[1], ["map", "map"])

    def test_each_device_gets_the_best_code_that_it_can_run(self):
        self.export("lib", f"{DOT}\n{HALVES}", "--ptx")
        body = """
            static uint16_t ones[64 * 64], product[64 * 64];
            float sum, xs[] = {3};
            for (int k = 0; k < 64 * 64; k++) ones[k] = 0x3c00;
            assert(!lib_use_target("ptx", NULL) && !lib_dot(xs, xs, 1, &sum, NULL) && sum == 9);
            assert(!lib_product(ones, 64, product, NULL) && product[77] == 0x5400);
        """
        self.run_c(["lib"], body, "out/liblib.a")
        for architecture, tensor_shapes in (
            ("70", set()),
            ("75", {"m16n8k8"}),
            ("89", {"m16n8k16"}),
            ("120", {"m16n8k16"}),
        ):
            (dump := self.folder / architecture).mkdir()
            with mock.patch.dict(os.environ, SIMULATED_GPU_ARCHITECTURE=architecture, SIMULATED_GPU_DUMP=str(dump)):
                self.run_here("./main")
            text = "".join(module.read_text() for module in dump.iterdir())
            self.assertEqual(set(re.findall(r"mma\.sync\.aligned\.(\w+)", text)), tensor_shapes)
            self.assertLessEqual(max(map(int, re.findall(r"\.target sm_(\d+)", text))), int(architecture))

    def test_only_a_library_with_ptx_has_or_uses_the_gpu_runtime(self):
        self.export("order", "pub fn up(xs: i32[n]) { sort(xs) }")
        self.export("cpu", DOT)
        self.export("gpu", DOT, "--ptx")
        for name, has_gpu_runtime in ("order", False), ("cpu", False), ("gpu", True):
            archive = (self.folder / f"out/lib{name}.a").read_bytes()
            for mark in b"cuLaunchKernel", b"strided_copy":
                self.assertEqual(mark in archive, has_gpu_runtime, (name, mark))
        body = """
            float *xs = calloc(LONG, sizeof *xs), sum;
            acc_error *error;
            assert(!cpu_dot(xs, xs, LONG, &sum, NULL) && !gpu_dot(xs, xs, LONG, &sum, NULL));
            assert(!order_up((int32_t *)xs, LONG / 16, (int32_t *)xs, NULL) && thread_count() == 3);
            assert(!gpu_use_target("ptx", NULL));
            assert(cpu_use_target("ptx", &error) == ACC_ERR_UNSUPPORTED && strstr(acc_error_message(error), "--ptx"));
            assert(gpu_use_target("ptx:architecture=sm_90", NULL) == ACC_ERR_UNSUPPORTED);
        """
        for names in ["cpu", "order", "gpu"], ["gpu", "cpu", "order"]:
            self.run_c(names, body, *(f"out/lib{name}.a" for name in names))

    def test_without_a_gpu_the_library_stays_on_the_cpu(self):
        with mock.patch.dict(os.environ, SIMULATED_GPU_DEVICES="0"):
            self.export("dot", DOT, "--ptx")
            body = """
                float x = 3, sum;
                acc_error *error;
                assert(dot_use_target("ptx", &error) == ACC_ERR_DEVICE && !dot_dot(&x, &x, 1, &sum, NULL) && sum == 9);
                puts(acc_error_message(error));
            """
            self.assertIn("finds no GPU", self.run_c(["dot"], body, "out/libdot.a"))
        self.assertNotIn("libcuda", self.run_here("readelf", "--dynamic", "main"))

    def test_a_foreign_function_calls_the_driver_itself(self):
        self.export("lib", "extern fn copy(x: i32[n]) -> i32[n]; pub fn next(x: i32[n]) { copy(x + 1) }", "--ptx")
        copy = """
            int cuInit(unsigned flags);
            int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream);
            acc_status lib_extern_copy(void *user_data, const acc_foreign_call *call, acc_error **err) {
                assert(!user_data && err && call->stream);
                return cuMemcpyDtoDAsync_v2(call->outputs[0].data, call->inputs[0].data, 4, call->stream);
            }
        """
        # The library's own stand-ins for the driver's functions would refuse the first call.
        body = """
            int32_t x = 4;
            assert(!cuInit(0) && !lib_use_target("ptx", NULL) && !lib_next(&x, 1, &x, NULL) && x == 5);
        """
        folders = [f"-L{folder}" for folder in os.environ["LD_LIBRARY_PATH"].split(":") if folder]
        self.run_c(["lib"], body, "out/liblib.a", *folders, "-l:libcuda.so.1", before=copy)
