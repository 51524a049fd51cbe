"""Memory, streams, waits and sharing the device with others."""

import ctypes
import os
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np
from binding import (
    ASSEMBLY,
    LLVM_IR,
    PLAN,
    AccelError,
    Array,
    Program,
    Target,
    Task,
    accel,
    call,
    cuda,
    make,
    primary_context,
)
from support import GpuTest, driver_calls

DOUBLE = "pub fn main(x: i32[m, n]) { 2 * x }"
ENDLESS = "pub fn main(x: i64[n]) { sum(map(|x| { var v = x; while v != 1 { v += 2; } v }, x)) }"

CONJUGATE_GRADIENTS = """pub fn main(b: f64[n], steps: i64) {
    var (x, r, p, norm) = (0.0 * b, b, b, sum(b * b));
    var history = fill(steps, 0.0);
    for step in 0..steps {
        let q = stencil(|p| 3 * p[0] - p[-1] - p[1], 0, p);
        let alpha = norm / sum(p * q);
        (x, r) = (x + alpha * p, r - alpha * q);
        let next = sum(r * r);
        (p, norm) = (r + next / norm * p, next);
        history[step] = log(norm) + r[argmax(abs(r))];
    }
    (x, norm, history)
}"""


class Runtime(GpuTest):
    def test_arrays_stay_on_the_device_and_host_arrays_are_read_again(self) -> None:
        program, x = self.build(DOUBLE), self.integers((3, 50))
        view = Array.wrap(x)
        [doubled] = program.run([view])
        self.assertEqual(accel.acc_array_device(doubled.handle), 0)
        with driver_calls() as calls:
            [again] = program.run([doubled])
        self.assertNotIn("cuMemcpyHtoDAsync_v2", calls)
        np.testing.assert_array_equal(again.read(), 4 * x)
        x += 1
        self.check(program, [view], 2 * x)

    def test_a_loop_waits_only_at_its_end_and_reuses_its_buffers(self) -> None:
        program, b = self.build(CONJUGATE_GRADIENTS), self.random.normal(size=300)
        expected = Program(Target("interp"), CONJUGATE_GRADIENTS)(b, 12)
        stored = self.target.create(b)
        program.run([stored, 12])
        allocations = self.target.memory()["allocations"]
        with driver_calls() as calls:
            outputs = program.run([stored, 12])
        self.assertLessEqual(calls.count("cuEventRecord") + calls.count("cuStreamSynchronize"), 1)
        self.assertEqual(self.target.memory()["allocations"], allocations)
        for output, wanted in zip(outputs, expected):
            np.testing.assert_allclose(output.read(), wanted, rtol=1e-6, atol=1e-9)

    def test_long_loops_are_replayed_as_graphs(self) -> None:
        step = "y = scanl1(+, y) % 7; y = reverse(y) + k; y = y - minimum(y) + gather(y % 3, x);"
        x = self.integers(9, 100, np.int64)
        for loop in [
            f"for k in 0..70 {{ {step} }}",
            f"var k = 0; while sum(y) + k < 1000000 && k < 12 {{ {step} k += 1; }}",
        ]:
            source = f"pub fn main(x: i64[n]) {{ var y = x; {loop} y }}"
            with driver_calls() as calls:
                outputs = self.build(source)(x)
            np.testing.assert_array_equal(outputs, Program(Target("interp"), source)(x))
            launches = sum(call.startswith("launch ") for call in calls)
            self.assertLessEqual(calls.count("cuLaunchKernel"), 0.6 * launches)

    def test_a_check_on_the_device_guards_what_follows(self) -> None:
        program = self.build("pub fn main(x: i64[n]) { var y = x; y[sum(x)] = x[x[0]]; (y, y[1]) }")
        self.check(program, [np.array([0, 1, 1])], [0, 1, 0], 1)
        for x in [[0, 1, 10**9], [-(10**9), 10**9, 1]]:
            with self.assertRaisesRegex(AccelError, "ACC_ERR_BOUNDS"):
                program(np.array(x))

    def test_each_of_a_threads_elements_is_checked(self) -> None:
        x = np.arange(10, dtype=np.int32)
        for body in ["gather(at, x)", "sum(gather(at, x))", "scanl1(+, gather(at, x))", "filter(|i| x[i] > 3, at)"]:
            program = self.build(f"pub fn main(at: i32[n], x: i32[m]) {{ {body} }}")
            for place in [0, 1, 2, 3, 256, 1024, 1027, 4096, 4999]:
                at = np.zeros(5000, dtype=np.int32)
                at[place] = 10
                with self.subTest(body=body, place=place), self.assertRaisesRegex(AccelError, r"index \[10\]"):
                    program(at, x)

    def test_strided_device_memory(self) -> None:
        for dtype in [np.uint8, np.float16, np.int32, np.complex64, np.complex128]:
            whole = self.integers((6, 5, 80), 100, dtype)
            for part in [whole.T, whole[::-1, 1:4, ::3], whole[2, 1:, :70], whole[:, 0, 0]]:
                stored = self.target.create(whole)
                view = self.target.wrap(part, stored.address + part.ctypes.data - whole.ctypes.data)
                np.testing.assert_array_equal(view.read(), part)
                part[...] = new = np.ascontiguousarray(part + 1)
                call("acc_array_write", view.handle, c_void_p(new.ctypes.data), c_size_t(new.nbytes))
                np.testing.assert_array_equal(stored.read(), whole)

    def test_long_copies_go_through_page_locked_memory(self) -> None:
        x = self.integers(700_001)
        with driver_calls() as calls:
            np.testing.assert_array_equal(self.target.create(x).read(), x)
        for copy in ["cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2"]:
            self.assertIn(calls.count(copy), [3] if calls else [0])

    def test_several_threads_stage_a_longer_copy(self) -> None:
        x = self.integers(1_100_001, 1 << 60, np.int64)
        np.testing.assert_array_equal(self.target.create(x).read(), x)

    def test_an_element_wise_program_takes_host_arrays_in_chunks(self) -> None:
        x = self.integers((530, 1000), 100, np.int64)
        y, self.target = x.astype(np.uint8), Target("ptx:memory=64M")
        program = self.build("pub fn main(x: i64[m, n], y: u8[m, n], a: i64) { a * x + i64(y) }")
        expected = 3 * x + y
        with driver_calls() as calls:
            program.run_into([x, y, 3], [x])
        np.testing.assert_array_equal(x, expected)
        self.assertIn(calls.count("cuLaunchKernel"), [3] if calls else [0])

    def test_a_program_that_knows_its_place_is_not_cut_into_chunks(self) -> None:
        x = np.zeros(530_000, np.int64)
        for body, last in [("x + n", x.size), ("x + iota(n)", x.size - 1), ("{ assert(n > 500000); x + 1 }", 1)]:
            result = np.empty_like(x)
            self.build(f"pub fn main(x: i64[n]) {{ {body} }}").run_into([x], [result])
            self.assertEqual(result[-1], last)

    def test_dlpack_shares_device_memory(self) -> None:
        x = self.integers((4, 9))
        stored = self.target.create(x)
        tensor = make("acc_array_to_dlpack", stored.handle)
        device_type, ordinal = (ctypes.c_int32 * 2).from_address((tensor.value or 0) + 40)
        self.assertEqual((device_type, ordinal), (2, 0))
        imported = Array(make("acc_array_from_dlpack", None, tensor))
        self.assertEqual(imported.address, stored.address)
        del stored
        self.check(self.build(DOUBLE), [imported], 2 * x)
        self.check(Program(Target("interp"), DOUBLE), [imported], 2 * x)

    def test_runs_follow_the_work_on_a_callers_stream(self) -> None:
        x, stream, address, current = np.zeros((5, 700), np.int32), c_void_p(), c_uint64(), c_void_p()
        with primary_context():
            cuda("cuStreamCreateWithPriority", byref(stream), 1, 0)
            cuda("cuMemAlloc_v2", byref(address), c_size_t(x.nbytes))
            cuda("cuMemsetD8Async", address, 1, c_size_t(x.nbytes), stream)
            target = Target("ptx", stream)
            theirs = target.wrap(x, address.value)
            Program(target, DOUBLE).run_into([theirs], [theirs])
            np.testing.assert_array_equal(theirs.read(), x + 0x02020202)
            del target, theirs
            cuda("cuMemFree_v2", address)
            cuda("cuStreamDestroy_v2", stream)
        cuda("cuCtxGetCurrent", byref(current))
        self.assertIsNone(current.value)
        with self.assertRaisesRegex(AccelError, "ACC_ERR_ARGUMENT.*only a ptx target"):
            Target("native", c_void_p())

    def test_a_background_run_follows_the_callers_per_thread_stream(self) -> None:
        x, per_thread = np.zeros((5, 70), np.int32), c_void_p(2)
        target = Target("ptx", per_thread)
        for program in [Program(target, DOUBLE), Program(Target("interp"), DOUBLE)]:
            stored = target.create(x)
            with primary_context():
                cuda("cuMemsetD8Async", c_uint64(stored.address), 1, c_size_t(x.nbytes), per_thread)
            np.testing.assert_array_equal(Task(program, [stored]).result()[0].read(), x + 0x02020202)

    def test_scalars_from_the_host_outlive_the_call_that_sends_them(self) -> None:
        items = ", ".join(f"a + {k}" for k in range(60))
        source = f"pub fn main(a0: i64, x: i64[n]) {{ var y = x; for a in a0..150 {{ y = gather(y % 60, compute([{items}])) + y; }} y }}"
        x = self.integers(5, 60, np.int64)
        self.check(self.build(source), [0, x], Program(Target("interp"), source)(0, x)[0])

    def test_runs_and_copies_pass_an_endless_run_until_that_is_cancelled(self) -> None:
        endless, double, x = self.build(ENDLESS), self.build(DOUBLE), self.integers((20, 300))
        # The driver may wait for the whole device when it loads or allocates, so that is done first.
        for task in [Task(endless, [np.ones(9, np.int64)]), *(Task(double, [x]) for _ in range(4))]:
            task.result()
        del task
        stuck = Task(endless, [np.zeros(9, np.int64)])
        self.assertFalse(stuck.wait(0.05))
        passing = Task(double, [x])
        passed = passing.wait(5)
        self.assertFalse(stuck.wait(0))
        stuck.cancel()
        with self.assertRaisesRegex(AccelError, "ACC_ERR_CANCELLED"):
            stuck.result()
        self.assertTrue(passed)
        np.testing.assert_array_equal(passing.result()[0].read(), 2 * x)
        self.check(endless, [np.full(9, -5)], 9)

    def test_a_batch_of_runs_gets_the_bits_of_a_lone_one(self) -> None:
        program = self.build("pub fn main(x: f32[n]) { let s = scanl1(+, x); sum(s * reverse(s)) + sort(s) }")
        inputs = [self.random.normal(size=2500 + k).astype(np.float32) for k in range(6)]
        for x, task in [(x, Task(program, [x])) for x in inputs]:
            self.check(program, [x], task.result()[0].read())

    def test_a_memory_cap_is_kept_by_giving_back_and_by_using_fewer_threads(self) -> None:
        target = Target("ptx:memory=4M")
        program = Program(target, "pub fn main(n: i64) { sum(reverse(compute(fill(n, 1u8)))[0..9]) }")
        for n in [900_000, 3_500_000]:
            self.check(program, [n], 9)
        with self.assertRaisesRegex(AccelError, "ACC_ERR_MEMORY"):
            program(5_000_000)
        source = (
            "pub fn main(m: i64, n: i64) { generate(m, |i| { var v = fill(n, i); v[i % n] = 1; v[0] + v[n - 1] }) }"
        )
        i = np.arange(1500)
        expected = np.where((i % 150 == 0) | (i % 150 == 149), i + 1, 2 * i)
        self.check(Program(target, source), [1500, 150], expected)
        with self.assertRaisesRegex(AccelError, "ACC_ERR_MEMORY"):
            Program(target, source)(2, 1 << 40)
        self.assertEqual(target.memory()["in_use"], 0)

    def test_exhausted_device_memory(self) -> None:
        program = self.build("pub fn main(n: i64) { fill(n, 1u8) }")
        with self.assertRaisesRegex(AccelError, "ACC_ERR_MEMORY: cannot allocate .* on GPU 0"):
            program(self.target.memory()["limit"] + 1)
        self.check(program, [2], [1, 1])

    def test_the_callers_rounding_mode_is_not_used(self) -> None:
        program, libm, upward = self.build("pub fn main(x: f64) { x + 1e-30 }"), ctypes.CDLL("libm.so.6"), 0x800
        libm.fesetround(upward)
        [result] = program.run([np.ones(())])
        mode = libm.fegetround()
        libm.fesetround(0)
        self.assertEqual((result.read(), mode), (1, upward))

    def test_a_bad_ordinal(self) -> None:
        with self.assertRaisesRegex(AccelError, "ACC_ERR_DEVICE: there is no GPU 99"):
            Target("ptx:device=99")

    def test_programs_share_modules(self) -> None:
        x = self.integers((2, 3))
        first = self.build(DOUBLE)
        first(x)
        with driver_calls() as calls:
            self.check(self.build("pub fn other(y: i32[a, b]) { (2 * y, a) }"), [x], 2 * x, 2)
        self.assertNotIn("cuModuleLoadDataEx", calls)

    def test_explain(self) -> None:
        program = self.build("pub fn main(x: f32[n]) { scanl1(+, x) }")
        self.assertIn("look-back", program.explain(PLAN))
        self.assertIn("ptx_kernel", program.explain(LLVM_IR))
        self.assertIn(".entry look_back", program.explain(ASSEMBLY))

    def test_a_forked_child_gets_an_error(self) -> None:
        program, x = self.build(DOUBLE), self.integers((2, 3))
        program(x)
        if (child := os.fork()) == 0:
            try:
                program(x)
            except AccelError as error:
                os._exit(0 if "forked child" in str(error) else 2)
            os._exit(1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        self.check(program, [x], 2 * x)
