"""Fourier transforms agree with NumPy's, on $ACCEL_TEST_TARGET."""

import contextlib
import ctypes
import itertools
import os
import unittest
from collections.abc import Callable

import numpy as np

from benches.accel import PLAN, Array, Program, Target

SPEC = os.environ.get("ACCEL_TEST_TARGET", "native")
ON_NATIVE = SPEC.startswith("native")
PRECISIONS = {"cf32": (np.complex64, 2e-6), "cf64": (np.complex128, 1e-14)}
random = np.random.default_rng(9)


def noise(shape: tuple, element: str) -> np.ndarray:
    return (random.normal(size=shape) + 1j * random.normal(size=shape)).astype(PRECISIONS[element][0])


def run(program: Program, *inputs: np.ndarray) -> list[np.ndarray]:
    return [np.asarray(output) for output in program.run([Array.wrap(each) for each in inputs])]


def has_cufft() -> bool:
    for version in (12, 11, 10):
        with contextlib.suppress(OSError):
            return bool(ctypes.CDLL(f"libcufft.so.{version}"))
    return False


class Fourier(unittest.TestCase):
    target = Target(SPEC)

    def agree(self, element: str, rank: int, body: str, reference: Callable, shapes: list, options: str = "") -> None:
        program = Program(self.target, f"pub fn f(z: {element}[{', '.join('_' * rank)}]) {{ {body} }}", options)
        for shape in shapes:
            z = noise(shape, element)
            before = z.copy()
            for found, wanted in zip(run(program, z), reference(z.astype(np.complex128)), strict=True):
                error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
                self.assertLess(error, PRECISIONS[element][1], f"{body} of {element}{shape}")
            np.testing.assert_array_equal(z, before)

    def test_every_length_to_128(self) -> None:
        for element in PRECISIONS:
            shapes = [(2, n) for n in range(1, 129)]
            self.agree(element, 2, "(fft(z), ifft(z))", lambda z: (np.fft.fft(z), np.fft.ifft(z)), shapes)

    def test_large_primes_and_their_multiples(self) -> None:
        lengths = [1009, 6 * 289, *([10007, 65537, 100003, 2 * 65537] if ON_NATIVE else [])]
        for element in PRECISIONS:
            self.agree(element, 1, "fft(z)", lambda z: [np.fft.fft(z)], [(n,) for n in lengths])

    def test_two_dimensions(self) -> None:
        shapes = [(1, 1), (3, 5), (64, 33), (37, 48), *([(2, 700), (300, 130), (4100, 9)] if ON_NATIVE else [])]
        for element in PRECISIONS:
            body = "(fft(fft(z), 0), ifft(ifft(z + 0, 0)))"
            self.agree(element, 2, body, lambda z: (np.fft.fft2(z), np.fft.ifft2(z)), shapes)

    def test_every_axis(self) -> None:
        for axis in range(3):
            shapes = [(4, 17, 6), (19, 3, 2)]
            self.agree("cf64", 3, f"ifft(z, {axis})", lambda z, axis=axis: [np.fft.ifft(z, axis=axis)], shapes)

    def test_inside_an_element_function(self) -> None:
        shapes = [(5, n) for n in (1, 2, 12, 17, 34, 64, 91)]
        body = "(generate(extent(z, 0), |i| fft(z[i])), generate(extent(z, 0), |i| ifft(z[i] * z[i])[0]))"
        for options in ("", "fusion=off"):
            self.agree("cf64", 2, body, lambda z: (np.fft.fft(z), (z * z).mean(1)), shapes, options)

    def test_a_library_is_used_where_there_is_one(self) -> None:
        plan = Program(self.target, "pub fn f(z: cf32[n]) { fft(z) }", "").explain(PLAN)
        self.assertEqual("library: fft" in plan, ON_NATIVE or SPEC.startswith("ptx") and has_cufft())


class Native(unittest.TestCase):
    def test_lines_longer_than_the_cache(self) -> None:
        target = Target("native")
        source = "pub fn f(z: {}[_, _, _]) {{ (fft(z, 1), sum(ifft(z + 0, 1), 0)) }}"
        for element, shape in [("cf32", (1, 1 << 18, 1)), ("cf64", (2, 5 * 13331, 1)), ("cf64", (1, 300 * 221, 3))]:
            z = noise(shape, element)
            wanted = np.fft.fft(z.astype(complex), axis=1), np.fft.ifft(z.astype(complex), axis=1).sum(0)
            for a, b in zip(run(Program(target, source.format(element), ""), z), wanted, strict=True):
                self.assertLess(np.linalg.norm(a - b) / np.linalg.norm(b), PRECISIONS[element][1])

    def test_long_lines_with_a_large_prime_factor(self) -> None:
        source = "pub fn f(z: {}[_, _, _]) {{ (fft(z, 1), ifft(z + 0, 1)) }}"
        for element, shape in [("cf32", (1, 131101, 1)), ("cf64", (2, 65537, 2)), ("cf64", (1, 4 * 65539, 1))]:
            z, program = noise(shape, element), Program(Target("native"), source.format(element), "")
            wanted = np.fft.fft(z.astype(complex), axis=1), np.fft.ifft(z.astype(complex), axis=1)
            for a, b in zip(run(program, z), wanted, strict=True):
                self.assertLess(np.linalg.norm(a - b) / np.linalg.norm(b), PRECISIONS[element][1])

    def test_the_bits_do_not_depend_on_threads_or_storage(self) -> None:
        source = "pub fn f(z: cf32[_, _]) { fft(ifft(z, 0)) }"
        programs = [Program(Target(f"native:threads={count}"), source, "") for count in (1, 5)]
        for shape in [(301, 250), (1, 1 << 18), (1, 131101)]:
            z = noise(shape, "cf32")
            results = [run(program, z)[0] for program in programs]
            programs[1].run_into([Array.wrap(z)], [Array.wrap(z)])
            for a, b in itertools.pairwise([*results, z]):
                self.assertEqual(a.tobytes(), b.tobytes())

    def test_a_forked_child_plans_afresh(self) -> None:
        program, z = Program(Target("native"), "pub fn f(z: cf64[_, _]) { fft(z) }", ""), noise((64, 512), "cf64")
        wanted = run(program, z)[0]
        if (child := os.fork()) == 0:
            status = 1
            try:
                status = int(not np.array_equal(run(program, z)[0], wanted))
            finally:
                os._exit(status)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
