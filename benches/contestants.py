"""Accel and its peers, each as a function that readies a workload for running."""

import ctypes
import functools
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from . import accel, futhark
from .workloads import ROOT, Case, Workload

BUILD = ROOT / "build/benches"
OPENMP = ["gcc", "clang", "gcc512", "clang512"]
ISPC = ["ispc", "ispc512"]
PEERS = [*OPENMP, *ISPC, "tbb", "numpy", "futhark"]
# Who can be fastest at a workload, where that is not just OpenMP. Futhark joins wherever it has a program.
RIVALS = {
    "dot": [*OPENMP, "tbb"],
    "blackscholes": [*OPENMP, *ISPC],
    "mandelbrot": [*OPENMP, *ISPC],
    "nbody": [*OPENMP, *ISPC],
    "scan": [*OPENMP, "tbb"],
    "matmul": ["numpy"],
    "sort": ["gcc", "clang", "tbb", "numpy"],
}


@dataclass
class Entrant:
    run: Callable[[], Sequence[ArrayLike]]
    # The most bytes that it has taken from Accel's pool.
    pool_peak: Callable[[], int] = field(default=lambda: 0)


Contestant = Callable[[Workload, Case, list[np.ndarray]], Entrant]


def with_accel(spec: str = "native", options: str = "") -> Contestant:
    def prepare(workload: Workload, case: Case, outputs: list[np.ndarray]) -> Entrant:
        target = accel.Target(spec)
        program = accel.Program(target, workload.source(), ",".join(filter(None, [f"entry={workload.entry}", options])))
        views = case.views(case.inputs, outputs)
        arguments, results = ([accel.Array.wrap(array) for array in arrays] for arrays in views)

        def run() -> Sequence[ArrayLike]:
            if workload.is_length_unknown:
                return program.run(arguments)
            program.run_into(arguments, results)
            return outputs

        return Entrant(run, target.peak_bytes)

    return prepare


def with_numpy(workload: Workload, case: Case, outputs: list[np.ndarray]) -> Entrant:
    def sort() -> Sequence[ArrayLike]:
        outputs[0][:] = case.inputs[0]
        outputs[0].sort()
        return outputs

    def matmul() -> Sequence[ArrayLike]:
        return [np.matmul(case.inputs[0], case.inputs[1], out=outputs[0])]

    return Entrant({"sort": sort, "matmul": matmul}[workload.name])


def with_futhark(workload: Workload, case: Case, outputs: list[np.ndarray]) -> Entrant:
    return Entrant(futhark.Call("workloads", workload.name, case.inputs, [output.dtype for output in outputs]).run)


def load(peer: str, pinned: bool = True) -> ctypes.CDLL:
    # Unpinned, two OpenMP threads can end up spinning on one core. But pinning also confines the calling thread.
    os.environ["OMP_PROC_BIND"] = str(pinned)
    return ctypes.CDLL(str(BUILD / f"{peer}.so"))


def c_arguments(case: Case, outputs: list[np.ndarray]) -> list[object]:
    arguments: list[object] = [ctypes.c_long(size) for size in case.sizes]
    arguments += [ctypes.c_void_p(a.ctypes.data) if a.ndim else np.ctypeslib.as_ctypes(a) for a in case.inputs]
    return arguments + [ctypes.c_void_p(a.ctypes.data) for a in outputs]


def with_library(peer: str, workload: Workload, case: Case, outputs: list[np.ndarray]) -> Entrant:
    function, arguments = getattr(load(peer), workload.name), c_arguments(case, outputs)
    function.restype = ctypes.c_long

    def run() -> Sequence[ArrayLike]:
        length = function(*arguments)
        return [output[:length] for output in outputs] if workload.is_length_unknown else outputs

    return Entrant(run)


@functools.cache
def is_available(peer: str) -> bool:
    """Builds the peer, or says why it is skipped."""
    if peer == "numpy":
        return True
    if peer == "futhark":
        if not futhark.is_installed():
            print("skipping futhark, which is not installed", file=sys.stderr)
            return False
        return futhark.build("workloads", (ROOT / "benches/peers/workloads.fut").read_text())
    if peer.endswith("512") and "avx512bw" not in Path("/proc/cpuinfo").read_text():
        return False
    command = ["make", "-s", "-C", str(ROOT / "benches/peers"), f"OUT={BUILD}", str(BUILD / f"{peer}.so")]
    made = subprocess.run(command, capture_output=True, text=True, check=False)
    if made.returncode:
        reason = next((line for line in made.stderr.splitlines() if "error" in line), made.stderr.partition("\n")[0])
        print(f"skipping {peer}, which is not installed or does not build: {reason}", file=sys.stderr)
    return made.returncode == 0


def rivals(workload: Workload, allowed: Sequence[str]) -> dict[str, Contestant]:
    peers = [peer for peer in RIVALS.get(workload.name, OPENMP) if peer in allowed and is_available(peer)]
    found: dict[str, Contestant] = {}
    for peer in peers:
        found[peer] = with_numpy if peer == "numpy" else functools.partial(with_library, peer)
    if "futhark" in allowed and is_available("futhark") and workload.name in futhark.entry_points("workloads"):
        found["futhark"] = with_futhark
    return found
