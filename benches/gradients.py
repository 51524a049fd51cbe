"""Gradients of the tasks of GradBench: beside the functions themselves, and beside JAX's and Futhark's."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.random import Generator

from . import accel, futhark
from .contestants import Contestant, Entrant
from .race import Failure, Record, Runner, disagreement, speedup
from .workloads import ROOT, Case, Workload

SOURCE = ROOT / "benches/gradients.acc"
FUTHARK_SOURCE = ROOT / "benches/peers/gradients.fut"
TASKS: dict[str, Workload] = {}


@dataclass
class Gradient:
    name: str
    description: str
    seconds: float
    # The time of the gradient over that of the function, and of each peer's gradient over Accel's.
    overhead: float
    speedups: dict[str, float]


def task(make: Callable[[Generator], Case]) -> None:
    TASKS[make.__name__] = Workload(make.__name__, "gradients", make.__doc__ or "", make, make.__name__, 1e-7, 0, False)


def case(variables: list[np.ndarray], *constants: np.ndarray) -> Case:
    return Case([], [*variables, *constants], [(variable.shape, np.float64) for variable in variables])


@task
def lse(random: Generator) -> Case:
    """Log-sum-exp of 1,280,000"""
    return case([random.random(1_280_000)])


@task
def llsq(random: Generator) -> Case:
    """Least squares, 128 coefficients, 16,392 points"""
    return case([random.standard_normal(128)], np.linspace(-1, 1, 16_392))


@task
def gmm(random: Generator) -> Case:
    """25 Gaussians in 32 dimensions, 5,000 points"""
    variables = [random.standard_normal(25), random.random((25, 32)), 0.1 * random.standard_normal((25, 32, 32))]
    return case(variables, random.standard_normal((5000, 32)))


@task
def kmeans(random: Generator) -> Case:
    """k-means, 100 centres in 16 dimensions, 50,000 points"""
    return case([random.random((100, 16))], random.random((50_000, 16)))


@task
def ba(random: Generator) -> Case:
    """Bundle adjustment, 225,911 observations"""
    cameras, points, count = 257, 65_132, 225_911
    variables = [random.random((cameras, 11)), 4 + random.random((points, 3)), random.random(count)]
    indices = (random.integers(0, limit, count, np.int32) for limit in (cameras, points))
    return case(variables, *indices, random.random((count, 2)))


@task
def lstm(random: Generator) -> Case:
    """LSTM, 4 layers of 14, 4,096 steps"""
    variables = [random.random((4, 4, 14)), random.random((4, 4, 14)), random.random((3, 14))]
    return case(variables, random.integers(0, 2, (4096, 14)).astype(np.float64))


@task
def ode(random: Generator) -> Case:
    """10,000 equations, 100 Runge-Kutta steps"""
    return case([random.random(10_000)], np.array(100))


@task
def det(random: Generator) -> Case:
    """Determinant of 128 by 128"""
    return case([np.eye(128) + random.standard_normal((128, 128)) / 128])


def with_accel(suffix: str, workload: Workload, case: Case, outputs: list[np.ndarray]) -> Entrant:
    target = accel.Target()
    program = accel.Program(target, SOURCE.read_text(), f"entry={workload.name}{suffix}")
    inputs = [accel.Array.wrap(array) for array in case.inputs]
    return Entrant(functools.partial(program.run, inputs), target.peak_bytes)


def with_jax(workload: Workload, case: Case, outputs: list[np.ndarray]) -> Entrant:
    from . import gradients_jax

    return Entrant(gradients_jax.gradient(workload.name, case.inputs, len(outputs)))


def build_futhark(name: str) -> bool:
    """Compiles that entry point alone, so that one which Futhark fails at spares the others."""
    source = FUTHARK_SOURCE.read_text().replace("\nentry ", "\ndef ").replace(f"def {name} ", f"entry {name} ")
    return futhark.build(f"gradient_{name}", source)


def with_futhark(workload: Workload, case: Case, outputs: list[np.ndarray]) -> Entrant:
    result_types = [output.dtype for output in outputs]
    return Entrant(futhark.Call(f"gradient_{workload.name}", workload.name, case.inputs, result_types).run)


def peers(workload: Workload) -> dict[str, Contestant]:
    found: dict[str, Contestant] = {}
    if importlib.util.find_spec("jax"):
        found["JAX"] = with_jax
    if futhark.is_installed() and build_futhark(workload.name):
        found["Futhark"] = with_futhark
    return found


def ready(workload: Workload, rivals: dict[str, Contestant], stack: ExitStack) -> list[Runner]:
    """The function, the gradient and the rivals, whose results must agree with that."""
    ours = {"function": functools.partial(with_accel, ""), "gradient": functools.partial(with_accel, "_gradient")}
    case = workload.case()
    runners = [Runner(name, contestant, workload, case, stack) for name, contestant in (ours | rivals).items()]
    for runner in runners[2:]:
        if fault := disagreement(workload, runners[1].results(), runner.results()):
            raise Failure(f"the gradient of {workload.name} disagrees with {runner.name}'s: {fault}")
    return runners


def race(workload: Workload, runners: list[Runner], rounds: int) -> Gradient:
    for finished in range(rounds):
        for runner in runners[:: -1 if finished % 2 else 1]:
            runner.take_turn()
    records: dict[str, Record] = {runner.name: runner.record for runner in runners}
    function, gradient = records.pop("function"), records.pop("gradient")
    speedups = {name: speedup(gradient, record) for name, record in records.items()}
    return Gradient(
        workload.name, workload.description, median(gradient.seconds), speedup(function, gradient), speedups
    )


def measure(rounds: int) -> Iterator[Gradient]:
    for workload in TASKS.values():
        with ExitStack() as stack:
            yield race(workload, ready(workload, peers(workload), stack), rounds)
