"""Times contestants on one workload in alternation, so that a machine whose speed drifts still gives true ratios.

Each contestant lives in a forked process, which shares the inputs. It is stopped between its turns, since the idle
threads of OpenMP and OpenBLAS spin.
"""

import ctypes
import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from . import accel
from .contestants import Contestant
from .workloads import Case, Workload, empty

TURN_SECONDS = 0.06
# A peer that takes this many times as long as another in two rounds is out of the race.
HOPELESS = 1.5
# The peers that stay in the race however slow they are, because the report has a column for them.
ALWAYS_REPORTED = ["futhark"]
# A ratio is steady if most of the rounds give it to within this share.
STEADY_WITHIN = 0.05
PR_SET_PDEATHSIG = 1


class Failure(Exception):
    """A contestant refused the workload, died, or gave a wrong result."""


@dataclass
class Record:
    # Bytes of the inputs and results; by which the first run grew the process; and of temporaries in Accel's pool.
    data: int
    growth: int
    temporary: int
    # The median of each round.
    seconds: list[float] = field(default_factory=list)


@dataclass
class Ratio:
    """How many times as fast as another a contestant is: the median, over the rounds, of the ratio within a round."""

    median: float
    is_steady: bool

    @staticmethod
    def of(subject: Record, other: Record) -> "Ratio":
        ratios = [theirs / ours for ours, theirs in zip(subject.seconds, other.seconds, strict=True)]
        middle = median(ratios)
        near = [ratio for ratio in ratios if abs(ratio / middle - 1) <= STEADY_WITHIN]
        return Ratio(middle, is_steady=2 * len(near) > len(ratios))


def status_bytes(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(key))


def serve(contestant: Contestant, workload: Workload, case: Case, result: Path, parent: Connection) -> None:
    """Runs once and saves the result, then takes a turn for each message."""
    # A stopped process would otherwise outlive a benchmark that is killed.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    outputs = [empty(*output) for output in case.outputs]
    if not workload.is_length_unknown:
        for output in outputs:
            output.fill(0)
    for output, contents in zip(outputs, case.initial or [], strict=False):
        output[...] = contents
    try:
        entrant = contestant(workload, case, outputs)
        ctypes.CDLL(None).malloc_trim(0)  # or memory that the parent freed would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = status_bytes("VmRSS")
        first = entrant.run()
    except accel.Error as error:
        parent.send(Failure(str(error)))
        return
    growth = status_bytes("VmHWM") - before
    results = [np.asarray(array) for array in first]
    for index, array in enumerate(results):
        np.save(result / f"{index}.npy", array)
    result_bytes = sum(array.nbytes for array in results)
    temporary = entrant.pool_peak()
    if workload.is_length_unknown:
        # The pool also counts the result, and the room that a filter reserves and never touches.
        temporary = growth = max(0, growth - result_bytes)
    data = sum(array.nbytes for array in case.inputs) + result_bytes
    del first, results
    parent.send(Record(data, growth, temporary))
    while parent.recv():
        times: list[float] = []
        while sum(times) < TURN_SECONDS or (len(times) < 3 and sum(times) < 4 * TURN_SECONDS):
            start = time.perf_counter()
            entrant.run()
            times.append(time.perf_counter() - start)
        parent.send(median(times))


class Runner:
    def __init__(self, name: str, contestant: Contestant, workload: Workload, case: Case, stack: ExitStack) -> None:
        self.name = name
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.pipe, far_end = multiprocessing.Pipe()
        arguments = (contestant, workload, case, self.folder, far_end)
        self.process = multiprocessing.get_context("fork").Process(target=serve, args=arguments)
        self.process.start()
        stack.callback(self.process.join)
        stack.callback(self.process.kill)
        far_end.close()
        self.record: Record = self.answer()

    def signal(self, number: int) -> None:
        assert self.process.pid
        os.kill(self.process.pid, number)

    def answer(self) -> Any:
        try:
            answer = self.pipe.recv()
        except EOFError:
            self.process.join()
            raise Failure(f"{self.name} ended with status {self.process.exitcode}") from None
        if isinstance(answer, Failure):
            raise answer
        self.signal(signal.SIGSTOP)
        return answer

    def results(self) -> list[np.ndarray]:
        return [np.load(path, mmap_mode="r") for path in sorted(self.folder.iterdir())]

    def take_turn(self) -> None:
        self.signal(signal.SIGCONT)
        self.pipe.send(True)
        self.record.seconds.append(self.answer())


def disagreement(workload: Workload, results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> str | None:
    for index, (got, want) in enumerate(zip(results, expected, strict=True)):
        if got.shape != want.shape:
            return f"result {index} has the shape {got.shape}, not {want.shape}"
        if np.array_equal(got, want):
            continue
        if want.dtype.kind == "f":
            error, tolerance = np.abs(got - want).max() / np.abs(want).max(), workload.float_tolerance
        else:
            error, tolerance = np.mean(got != want), workload.integer_tolerance
        if not error <= tolerance:
            return f"result {index} is off by {error:.3g}"
    return None


def without_hopeless(runners: list[Runner], peers: Collection[str]) -> list[Runner]:
    best = {runner.name: min(runner.record.seconds) for runner in runners if runner.name in peers}
    hopeless = [name for name, seconds in best.items() if seconds >= HOPELESS * min(best.values())]
    return [runner for runner in runners if runner.name not in hopeless or runner.name in ALWAYS_REPORTED]


def fastest_peer(subject: Record, records: dict[str, Record], peers: Collection[str]) -> str:
    return min((name for name in records if name in peers), key=lambda name: speedup(subject, records[name]))


def is_settled(subject: Record, records: dict[str, Record], peers: Collection[str]) -> bool:
    return not peers or Ratio.of(subject, records[fastest_peer(subject, records, peers)]).is_steady


def race(
    workload: Workload, subjects: dict[str, Contestant], peers: dict[str, Contestant], rounds: int
) -> dict[str, Record]:
    """The records of those who ran every round. All must agree with the published result, or else with the first.

    While the first subject's speed-up over the fastest peer is not steady, the race goes on for up to twice `rounds`.
    """
    case = workload.case()
    with ExitStack() as stack:
        runners = [Runner(name, contestant, workload, case, stack) for name, contestant in (peers | subjects).items()]
        expected, source = case.published or runners[0].results(), "NAS" if case.published else runners[0].name
        for runner in runners:
            if fault := disagreement(workload, runner.results(), expected):
                raise Failure(f"{runner.name} disagrees with {source}: {fault}")
        for finished in range(2 * rounds):
            if finished == 2:
                runners = without_hopeless(runners, peers)
            records = {runner.name: runner.record for runner in runners}
            if finished >= rounds and is_settled(records[next(iter(subjects))], records, peers):
                break
            for runner in runners[:: -1 if finished % 2 else 1]:
                runner.take_turn()
        return records


def speedup(subject: Record, other: Record) -> float:
    return Ratio.of(subject, other).median
