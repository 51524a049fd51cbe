"""What an exported dot product costs an application, and how fast it runs beside the same program in the library."""

import ctypes
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from . import accel
from .race import Failure

SOURCE = "pub fn dot(xs: f32[n], ys: f32[n]) { sum(xs * ys) }"
EMPTY = "int main(void) { return 0; }"
APPLICATION = """#include "dot.h"
int main(void) { float xs[1000] = {1, 2, 3}, sum; return dot_dot(xs, xs, 1000, &sum, 0) || sum != 14; }
"""
# Each of the two sides is timed this often in a round, and they take turns.
TURNS = 60
# It fits in the last cache, and takes long enough to hide a call from Python.
LENGTH = 1 << 21


@dataclass
class Export:
    stripped_bytes: int
    # Seconds from starting a process until it has ended.
    first_result: float
    empty_process: float
    # Of a long dot product, over that of `libaccel.so`.
    speedup: float


def process_seconds(executable: Path) -> float:
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(executable, [executable.name], {}), 0)
    if status != 0:
        raise Failure(f"{executable.name} ended with status {status}")
    return time.perf_counter() - start


def speedup_over_library(library: Path, turns: int) -> float:
    xs, result = np.ones(LENGTH, np.float32), np.zeros((), np.float32)
    program, inputs, outputs = accel.Program(accel.Target(), SOURCE), accel.wrap_all([xs, xs]), accel.wrap_all([result])
    dot, data, total = (
        ctypes.CDLL(str(library)).dot_dot,
        *(ctypes.c_void_p(array.ctypes.data) for array in (xs, result)),
    )
    sides = [lambda: program.run_into(inputs, outputs), lambda: dot(data, data, ctypes.c_int64(LENGTH), total, None)]
    ratios = []
    for _ in range(turns):
        seconds = []
        for run in sides:
            # The workers of the other side go on spinning for a while.
            time.sleep(0.005)
            run()
            start = time.perf_counter()
            for _ in range(20):
                run()
            seconds.append(time.perf_counter() - start)
        ratios.append(seconds[0] / seconds[1])
    return median(ratios)


def measure(rounds: int) -> Export:
    command = Path(os.environ["ACCEL_LIB"]).with_name("accel")
    if not command.is_file():
        raise Failure("there is no `accel` beside the library")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in {"dot.acc": SOURCE, "empty.c": EMPTY, "application.c": APPLICATION}.items():
            (folder / file).write_text(text)
        for words in (
            [str(command), "export", "dot.acc", "--out", "."],
            [str(command), "export", "dot.acc", "--out", ".", "--shared"],
            ["cc", "-O2", "-s", "-o", "empty", "empty.c"],
            ["cc", "-O2", "-s", "-o", "application", "application.c", "libdot.a", "-lpthread", "-lm", "-ldl"],
        ):
            subprocess.run(words, cwd=folder, check=True)
        application, empty = folder / "application", folder / "empty"
        pairs = [(process_seconds(application), process_seconds(empty)) for _ in range(TURNS * rounds)]
        first_result, empty_process = (median(side) for side in zip(*pairs, strict=True))
        speedup = speedup_over_library(folder / "libdot.so", TURNS)
        return Export(application.stat().st_size, first_result, empty_process, speedup)
