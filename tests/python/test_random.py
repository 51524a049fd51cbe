"""Random numbers are the same everywhere, have their distributions, and are vectorised."""

import os
import platform
import re
import unittest

import numpy as np
from scipy import stats

from benches.accel import ASSEMBLY, Array, Program, Target


def draw(spec: str, function: str, seed: int, count: int, stride: int = 1) -> np.ndarray:
    source = f"pub fn f(seed: u64, n: i64) {{ generate(n, |i| {function}(seed, {stride} * i)) }}"
    inputs = [Array.wrap(np.array(seed, np.uint64)), Array.wrap(np.array(count))]
    return np.asarray(Program(Target(spec), source, "").run(inputs)[0])


def philox_bits(seed: int, counters: np.ndarray) -> np.ndarray:
    low, shift, zero = np.uint64(0xFFFFFFFF), np.uint64(32), np.zeros_like(counters)
    a, b, c, d, k0, k1 = counters & low, counters >> shift, zero, zero, seed & 0xFFFFFFFF, seed >> 32
    for _ in range(10):
        p, q = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (q >> shift) ^ b ^ np.uint64(k0), q & low, (p >> shift) ^ d ^ np.uint64(k1), p & low
        k0, k1 = (k0 + 0x9E3779B9) & 0xFFFFFFFF, (k1 + 0xBB67AE85) & 0xFFFFFFFF
    return a | b << shift


class Random(unittest.TestCase):
    def test_every_target_draws_the_same_integers(self) -> None:
        seed, stride = 0xFEDCBA9876543210, 3_000_000_019
        counts = {"interp": 1001, "native:threads=1": 100_003, "native:threads=7": 100_003}
        if platform.machine() == "x86_64":
            counts["native:isa=sse2"] = 1001
        counts[os.environ.get("ACCEL_TEST_TARGET", "native")] = 1001
        for spec, count in counts.items():
            wanted = philox_bits(seed, np.arange(count, dtype=np.uint64) * np.uint64(stride))
            np.testing.assert_array_equal(draw(spec, "random_bits", seed, count, stride), wanted, spec)

    def test_kolmogorov_smirnov(self) -> None:
        for function, distribution in [("random_uniform", stats.uniform), ("random_normal", stats.norm)]:
            for seed in (0, 1, 2**63):
                numbers = draw("native", function, seed, 200_000)
                self.assertGreater(stats.kstest(numbers, distribution.cdf).pvalue, 0.01, (function, seed))

    def test_neighbouring_counters_and_seeds_are_uncorrelated(self) -> None:
        a, b = (draw("native", "random_normal", seed, 200_000) for seed in (7, 8))
        for x, y in [(a[1:], a[:-1]), (a, b)]:
            self.assertLess(abs(np.corrcoef(x, y)[0, 1]), 4 / np.sqrt(len(x)))

    def test_the_multiplies_are_vector_instructions(self) -> None:
        source = "pub fn f(seed: u64, n: i64) { sum(generate(n, |i| random_normal(seed, i))) }"
        for isa, register in [("avx2", "ymm"), ("avx512", "zmm")]:
            assembly = Program(Target(f"native:isa={isa}"), source, "").explain(ASSEMBLY)
            self.assertGreaterEqual(len(re.findall(rf"vpmuludq.*{register}", assembly)), 18, isa)
            self.assertIsNone(re.search("vpmullq|vpmovzxdq", assembly), isa)
