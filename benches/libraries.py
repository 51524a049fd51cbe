"""Fourier transforms beside SciPy's, and random numbers beside NumPy's."""

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

import numpy as np
import scipy.fft

from . import accel
from .race import Failure
from .workloads import ROOT

# The shape, and the axes that are transformed.
TRANSFORMS: list[tuple[tuple[int, ...], tuple[int, ...]]] = [
    ((65536, 64), (1,)),
    ((4096, 1024), (1,)),
    ((4096, 1000), (1,)),
    ((1024, 1009), (1,)),
    ((1024, 4096), (0,)),
    ((256, 256), (1, 0)),
    ((1080, 1920), (1, 0)),
    ((2048, 2048), (1, 0)),
    ((128, 128, 128), (2, 1, 0)),
    ((32, 1 << 17), (1,)),
    ((1 << 22,), (0,)),
]
PATHS = 10_000_000


@dataclass
class Comparison:
    work: str
    accel: float
    peer: float
    speedup: float


def compare(work: str, ours: Callable[[], object], theirs: Callable[[], object], rounds: int) -> Comparison:
    def turn(run: Callable[[], object]) -> float:
        times: list[float] = []
        while len(times) < 2 or sum(times) < 0.06:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return median(times)

    pairs = [(turn(ours), turn(theirs)) for _ in range(rounds)]
    return Comparison(work, median(a for a, _ in pairs), median(b for _, b in pairs), median(b / a for a, b in pairs))


def transforms(target: accel.Target, rounds: int) -> Iterator[Comparison]:
    for element, dtype in ("cf32", np.complex64), ("cf64", np.complex128):
        for shape, axes in TRANSFORMS:
            z = np.random.default_rng(1).random((*shape, 2)).view(np.complex128)[..., 0].astype(dtype)
            body = functools.reduce(lambda inner, axis: f"fft({inner}, {axis})", axes, "z")
            program = accel.Program(target, f"pub fn f(z: {element}[{', '.join('_' * len(shape))}]) {{ {body} }}", "")
            ours = functools.partial(program.run, [accel.Array.wrap(z)])
            theirs = functools.partial(scipy.fft.fftn, z, axes=axes, workers=target.threads())
            if np.linalg.norm(np.asarray(ours()[0]) - theirs()) > 1e-4 * np.linalg.norm(theirs()):
                raise Failure(f"{body} of {shape} differs from SciPy's")
            yield compare(f"`{body}` of `{element}{list(shape)}`", ours, theirs, rounds)


def option_price(target: accel.Target, rounds: int) -> Comparison:
    def theirs() -> tuple[float, float]:
        payoffs = np.maximum(100 * np.exp(0.03 + 0.2 * np.random.default_rng(1).standard_normal(PATHS)) - 105, 0)
        return np.exp(-0.05) * payoffs.mean(), np.exp(-0.05) * payoffs.std() / np.sqrt(PATHS)

    program = accel.Program(target, (ROOT / "examples/montecarlo/montecarlo.acc").read_text(), "")
    inputs = [accel.Array.wrap(np.array(each)) for each in (100.0, 105.0, 0.05, 0.2, 1.0, PATHS, np.uint64(1))]
    price, error = theirs()
    if abs(np.asarray(program.run(inputs)[0]) - price) > 6 * error:
        raise Failure("the option's price differs from NumPy's")
    work = f"An option's price from {PATHS:,} paths, on {target.threads()} of the cores"
    return compare(work, lambda: program.run(inputs), theirs, rounds)


def measure(rounds: int) -> list[Comparison]:
    everything, one = accel.Target(), accel.Target("native:threads=1")
    return [*transforms(everything, rounds), option_price(everything, rounds), option_price(one, rounds)]
