"""Times the GPU back end, and the native one on 1 to all threads.

Each time is the least of several whole calls, on arrays that are already on the device. `bandwidth` is the bytes that
an operation must read and write per second, as a share of what a copy within the device achieves.
"""

import argparse
import importlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from ctypes import c_size_t, c_uint64
from pathlib import Path
from typing import Any

import numpy as np
from binding import Array, Program, Target, accel, cuda, handles, is_simulated, primary_context

sys.path.append(str(Path(__file__).resolve().parents[2]))
from benches.workloads import WORKLOADS, Workload, skewed_offsets

SECONDS_PER_TIMING = 0.2

# The program, the bytes moved per element, and the share of a copy's bandwidth that is aimed at.
PRIMITIVES = {
    "map": ("2.5 * x + 1", 8, 0.9),
    "fold": ("sum(x)", 4, 0.9),
    "scan": ("scanl1(+, k)", 8, 0.7),
    "filter": ("filter(|v| v > 0, x)", 6, 0.7),
    "segmented": ("fold_seg(+, 0, x, starts)", 4.5, 0.7),
    "histogram": ("permute(+, fill(256, 0i32), k, 1)", 4, 0.5),
    "sort": ("sort(x)", 8, None),
}


def least_time(action: Callable[[], object], wait: Callable[[], object] = lambda: None) -> float:
    action()
    wait()
    times: list[float] = []
    end = time.perf_counter() + SECONDS_PER_TIMING
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        action()
        wait()
        times.append(time.perf_counter() - start)
    return min(times)


def time_program(program: Program, inputs: list[Array]) -> tuple[float, list[np.ndarray]]:
    outputs = program.run(*inputs)
    arguments = program.handle, *handles(inputs), *handles(outputs), None

    def run() -> None:
        if accel.acc_run_into(*arguments):
            program.run_into(inputs, outputs)

    return least_time(run), [output.read() for output in outputs]


def copy_bandwidth(source: Array, room: Array, size: int) -> float:
    def copy() -> None:
        cuda("cuMemcpyDtoDAsync_v2", c_uint64(room.address), c_uint64(source.address), c_size_t(size), None)
        cuda("cuStreamSynchronize", None)

    with primary_context():
        return 2 * size / least_time(copy)


def peer_actions(name: str, x: Any, k: Any, starts: Any) -> Iterator[tuple[dict[str, Callable], Callable]]:
    """What that library would be asked, and how to wait for it. Nothing, if it is not installed."""
    try:
        library = importlib.import_module(name)
    except ImportError:
        return
    if name == "cupy":
        x, k, starts = map(library.asarray, (x, k, starts))
        line = library.ElementwiseKernel("float32 x", "float32 y", "y = 2.5f * x + 1")
        own = {"map": lambda: line(x), "segmented": lambda: library.add.reduceat(x, starts[:-1])}
        wait = library.cuda.Device().synchronize
    else:
        x, k, starts = (library.from_numpy(array).cuda() for array in (x, k, starts))
        one = library.ones((), device="cuda")
        own = {
            "map": lambda: library.add(one, x, alpha=2.5),
            "segmented": lambda: library.segment_reduce(x, "sum", offsets=starts, unsafe=True),
        }
        wait = library.cuda.synchronize
    common = {
        "fold": x.sum,
        "scan": lambda: library.cumsum(k, 0, dtype=library.int32),
        "filter": lambda: x[x > 0],
        "histogram": lambda: library.bincount(k, minlength=256),
        "sort": lambda: library.sort(x),
    }
    yield common | own, wait


def time_peer(name: str, *arrays: np.ndarray) -> dict[str, float]:
    times = {}
    try:
        for actions, wait in peer_actions(name, *arrays):
            for primitive, action in actions.items():
                times[primitive] = least_time(action, wait)
    except Exception as error:  # noqa: BLE001 (a broken peer is no failure of ours)
        print(f"{name} failed: {error!r}")
    return times


def time_cub(x: np.ndarray, k: np.ndarray, starts: np.ndarray) -> dict[str, float]:
    if not shutil.which("nvcc"):
        return {}
    with tempfile.TemporaryDirectory() as folder:
        for name, array in {"x": x, "k": k, "starts": starts}.items():
            array.tofile(Path(folder, name))
        build = [
            "nvcc",
            "-O3",
            "-std=c++17",
            "-arch=native",
            "-o",
            "cub",
            str(Path(__file__).resolve().with_name("cub.cu")),
        ]
        for command in [build, ["./cub"]]:
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if result.returncode:
                print(f"CUB failed: {result.stderr[-500:]}")
                return {}
    return {name: float(seconds) for name, seconds in map(str.split, result.stdout.splitlines())}


def agree(got: list[np.ndarray], wanted: list[np.ndarray], floats: float, integers: float) -> bool:
    def close(a: np.ndarray, b: np.ndarray) -> bool:
        if a.shape != b.shape or a.size == 0:
            return a.shape == b.shape
        return bool(
            np.abs(a - b).max() <= floats * np.abs(b).max() if a.dtype.kind == "f" else np.mean(a != b) <= integers
        )

    return all(map(close, got, wanted))


def primitives(target: Target, n: int, with_peers: bool) -> bool:
    random = np.random.default_rng(1)
    x, k = random.random(n, np.float32) - 0.5, random.integers(0, 256, n, np.int32)
    starts = skewed_offsets(random, n // 14)
    starts = np.append(starts[starts < n], n).astype(np.int32)
    inputs, native, are_right = [target.create(array) for array in (x, k, starts)], Target("native"), True
    copy = copy_bandwidth(inputs[0], target.create(x), x.nbytes)
    print(f"{n} elements of 4 bytes; a copy moves {copy / 1e9:.0f} GB/s")
    for name, (body, size, aim) in PRIMITIVES.items():
        source = f"pub fn main(x: f32[n], k: i32[n], starts: i32[_]) {{ {body} }}"
        seconds, outputs = time_program(Program(target, source), inputs)
        is_right = agree(outputs, Program(native, source)(x, k, starts), 1e-3, 0)
        are_right &= is_right
        share = f"bandwidth {size * n / seconds / copy:.0%}, aim {aim:.0%}" if aim else ""
        print(f"{name:10} {seconds * 1e3:9.3f} ms  {share}{'' if is_right else '  WRONG'}", flush=True)
    for peer in ["CUB", "cupy", "torch"] if with_peers else []:
        times = time_cub(x, k, starts) if peer == "CUB" else time_peer(peer, x, k, starts)
        print(
            f"{peer}, in ms:",
            ", ".join(f"{name} {time * 1e3:.3f}" for name, time in times.items()) or "absent",
            flush=True,
        )
    return are_right


def compare(workload: Workload, gpu: Target, natives: list[Target]) -> bool:
    case, source, options = workload.case(), workload.source(), f"entry={workload.entry}"
    on_device = [gpu.create(array) if array.ndim else Array.of(array) for array in case.inputs]
    seconds, outputs = time_program(Program(gpu, source, options), on_device)
    on_cores = [time_program(Program(native, source, options), list(map(Array.of, case.inputs))) for native in natives]
    is_right = agree(outputs, on_cores[-1][1], workload.float_tolerance, workload.integer_tolerance)
    times = "".join(f"{time * 1e3:10.3f}" for time in [seconds, *(timed[0] for timed in on_cores)])
    print(f"{workload.name:12}{times}{'' if is_right else '  WRONG'}", flush=True)
    return is_right


def workloads(gpu: Target) -> bool:
    most = accel.acc_target_threads(None)
    counts = sorted({min(1 << power, most) for power in range(most.bit_length() + 1)})
    natives = [Target(f"native:threads={count}") for count in counts]
    print(f"{'ms':12}{'GPU':>10}" + "".join(f"{f'{count} thr.':>10}" for count in counts))
    return all(compare(workload, gpu, natives) for workload in WORKLOADS.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["primitives", "workloads"])
    parser.add_argument("--size", type=int, default=1 << 27, help="the elements that the primitives get")
    arguments, target = parser.parse_args(), Target()
    print(target.description, "(so the times mean nothing)" if is_simulated() else "")
    is_right = (
        workloads(target) if arguments.part == "workloads" else primitives(target, arguments.size, not is_simulated())
    )
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
