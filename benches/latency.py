"""How long a caller waits: for a small run, for a build, and for a cancelled run to end."""

import functools
import importlib.util
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from ctypes import c_long
from dataclasses import dataclass, replace
from statistics import median
from typing import TypeVar

import numpy as np

from . import accel
from .contestants import OPENMP, Entrant, c_arguments, is_available, load
from .race import Failure, race, speedup
from .workloads import WORKLOADS, Case, Workload, uniform

T = TypeVar("T")
# Bodies of `f(n: i64)` that take far longer than they are given, when n is 2^26.
LONG_RUNS = {
    "An endless `while` in a map": "map(|x| { var v = x | 1; while v != 0 { v = 3 * v + 2; } v }, iota(n / 64))",
    "An endless loop over arrays": "var a = iota(n / 64); while a[0] >= 0 { a = reverse(a); } a",
    "A fold of 2^52 elements": "sum(sin(f32(iota(n * n))))",
    "A scan of costly elements": "scanl1(+, map(|i| sum(sin(f32(iota(100) + i))), iota(n)))",
    "Sorts of 2^26 `u32`": "var a = u32(iota(n)); while n > 0 { a = sort(a * 2654435761); } a",
    "Products of 4096^2 `f32`": "var a = fill((n >> 14, n >> 14), 0f32); while n > 0 { a = matmul(a, a); } a",
}


@dataclass
class Call:
    """Seconds for one dot product, and how many times as fast as the better of the other two Accel is."""

    length: int
    accel: float
    serial: float
    openmp: float
    speedup: float


@dataclass
class Build:
    """Seconds to build a program: first in its process, after another program, and from the disk cache."""

    name: str
    first: float
    later: float
    cached: float
    jax: float | None


@dataclass
class Cancellation:
    run: str
    median: float
    longest: float


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def batch_size(length: int) -> int:
    return max(1, 10**7 // (length + 1000))


def dot_case(length: int, rng: np.random.Generator) -> Case:
    return Case([length], [uniform(rng, length), uniform(rng, length)], [((), np.float32)])


def accel_batch(peer: str, workload: Workload, case: Case, outputs: list[np.ndarray]) -> Entrant:
    program = accel.Program(accel.Target(), workload.source(), "entry=dot")
    inputs, results = ([accel.Array.wrap(array) for array in arrays] for arrays in (case.inputs, outputs))
    loop, calls = load(peer, pinned=False), c_long(batch_size(case.sizes[0]))

    def run() -> list[np.ndarray]:
        arguments = (program.handle, *accel.handles(inputs), *accel.handles(results))
        accel.call("repeat_run_into", calls, accel.library().acc_run_into, *arguments, within=loop)
        return outputs

    return Entrant(run)


def c_batch(peer: str, function: str, _: Workload, case: Case, outputs: list[np.ndarray]) -> Entrant:
    library, arguments = load(peer), c_arguments(case, outputs)

    def run() -> list[np.ndarray]:
        library.repeat_dot(c_long(batch_size(case.sizes[0])), getattr(library, function), *arguments)
        return outputs

    return Entrant(run)


def calls(allowed: Sequence[str], rounds: int) -> Iterator[Call]:
    peers = [peer for peer in OPENMP if peer in allowed and is_available(peer)]
    if not peers:
        raise Failure("no compiler with OpenMP is available")
    loops = {f"{f} {peer}": functools.partial(c_batch, peer, f) for f in ("serial_dot", "dot") for peer in peers}
    for length in (10**power for power in range(2, 9)):
        workload = replace(WORKLOADS["dot"], make=functools.partial(dot_case, length), float_tolerance=1e-2)
        records = race(workload, {**loops, "accel": functools.partial(accel_batch, peers[0])}, {}, rounds)
        each = {name: median(record.seconds) / batch_size(length) for name, record in records.items()}
        serial, openmp = (min(each[f"{f} {peer}"] for peer in peers) for f in ("serial_dot", "dot"))
        yield Call(length, each["accel"], serial, openmp, min(speedup(records["accel"], records[n]) for n in loops))


def layers(count: int) -> str:
    """A network whose layers differ only in their weights."""
    steps = "".join(f"x = tanh(matmul(x, weights[{k}]) + biases[{k}]); " for k in range(count))
    return f"pub fn layers(input: f32[b, n], weights: f32[d, n, n], biases: f32[d, n]) {{ var x = input; {steps} x }}"


def build_seconds(source: str, entry: str, cache: str, after_another: bool) -> float:
    os.environ["ACCEL_CACHE_DIR"] = cache
    target = accel.Target()
    if after_another:
        accel.Program(target, "pub fn f(x: i32[n]) { x + 1 }", "entry=f")
    start = time.perf_counter()
    accel.Program(target, source, f"entry={entry}")
    return time.perf_counter() - start


def jax_seconds(name: str) -> float:
    from . import jax_builds

    return jax_builds.seconds(name)


def builds(rounds: int) -> Iterator[Build]:
    has_jax = importlib.util.find_spec("jax") is not None
    if not has_jax:
        print("skipping JAX, which is not installed")
    applications = [name for name, workload in WORKLOADS.items() if workload.group == "applications"]
    names = ["dot", "blackscholes", "saxpy", "stencil", "softmax", "matmul", *applications]
    programs = {name: (WORKLOADS[name].source(), WORKLOADS[name].entry) for name in names}
    programs |= {"1 layer": (layers(1), "layers"), "100 layers": (layers(100), "layers")}
    for name, program in programs.items():
        first, later, cached, jax = [], [], [], []
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as cache:
                first.append(in_new_process(build_seconds, *program, cache, False))
                cached.append(in_new_process(build_seconds, *program, cache, False))
            with tempfile.TemporaryDirectory() as cache:
                later.append(in_new_process(build_seconds, *program, cache, True))
            if has_jax and name in ("dot", "blackscholes"):
                jax.append(in_new_process(jax_seconds, name))
        yield Build(name, median(first), median(later), median(cached), median(jax) if jax else None)


def cancel_seconds(body: str) -> list[float]:
    program = accel.Program(accel.Target(), f"pub fn f(n: i64) {{ {body} }}", "entry=f")
    inputs, times = [accel.Array.wrap(np.array(1 << 26))], []
    for trial in range(10):
        task = accel.Task(program, inputs)
        time.sleep(0.02 + 0.03 * trial)
        start = time.perf_counter()
        task.cancel()
        if not task.was_cancelled():
            raise Failure(f"`{body}` ended before it was cancelled")
        times.append(time.perf_counter() - start)
    return times


def cancellations() -> Iterator[Cancellation]:
    for run, body in LONG_RUNS.items():
        times = in_new_process(cancel_seconds, body)
        yield Cancellation(run, median(times), max(times))
