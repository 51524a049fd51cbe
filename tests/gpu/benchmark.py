"""Times the GPU back end, and the native one on 1 to all threads, and prints Markdown.

Each time is the least of several whole calls, on arrays that are already on the device. `bandwidth` is the bytes that
an operation must read and write per second, as a share of what a copy within the device achieves.
"""

import argparse
import importlib
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_int32, c_size_t, c_uint64
from pathlib import Path
from typing import Any

import numpy as np
from binding import AccelError, Array, Program, Target, accel, cuda, handles, is_simulated, primary_context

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


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds * 1e3:.3f}"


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
    outputs = program.run(inputs)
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
    peers = {"CUB": time_cub(x, k, starts)} if with_peers else {}
    peers |= {peer: time_peer(peer, x, k, starts) for peer in ["cupy", "torch"] if with_peers}
    print(f"{n} elements of 4 bytes. A copy moves {copy / 1e9:.0f} GB/s.\n")
    print_heading("Primitive", "ms", "Bandwidth", "Aim", *(f"{peer}, ms" for peer in peers), "Results")
    for name, (body, size, aim) in PRIMITIVES.items():
        source = f"pub fn main(x: f32[n], k: i32[n], starts: i32[_]) {{ {body} }}"
        seconds, outputs = time_program(Program(target, source), inputs)
        is_right = agree(outputs, Program(native, source)(x, k, starts), 1e-3, 0)
        are_right &= is_right
        shares = [f"{size * n / seconds / copy:.0%}", f"{aim:.0%}"] if aim else ["", ""]
        theirs = (milliseconds(times.get(name)) for times in peers.values())
        print_row(name, milliseconds(seconds), *shares, *theirs, "right" if is_right else "WRONG")
    return are_right


def compare(workload: Workload, gpu: Target, natives: list[Target]) -> bool:
    case, source, options = workload.case(), workload.source(), f"entry={workload.entry}"
    on_device = [gpu.create(array) if array.ndim else Array.wrap(array) for array in case.inputs]
    seconds, outputs = time_program(Program(gpu, source, options), on_device)
    on_host = [Array.wrap(array) for array in case.inputs]
    on_cores = [time_program(Program(native, source, options), on_host) for native in natives]
    is_right = agree(outputs, on_cores[-1][1], workload.float_tolerance, workload.integer_tolerance)
    times = map(milliseconds, [seconds, *(timed[0] for timed in on_cores)])
    print_row(workload.name, workload.group, "right" if is_right else "WRONG", *times)
    return is_right


def workloads(gpu: Target) -> bool:
    most = accel.acc_target_threads(None)
    counts = sorted({min(1 << power, most) for power in range(most.bit_length() + 1)})
    natives, are_right = [Target(f"native:threads={count}") for count in counts], True
    print_heading("Workload", "Group", "Results", "GPU, ms", *(f"{count} threads, ms" for count in counts))
    for workload in WORKLOADS.values():
        try:
            if is_simulated():
                Program(gpu, workload.source(), f"entry={workload.entry}")
                print_row(workload.name, workload.group, "only built")
            else:
                are_right &= compare(workload, gpu, natives)
        except AccelError as error:
            are_right = False
            print_row(workload.name, workload.group, f"FAILED: {str(error).splitlines()[0]}")
    return are_right


def machine(gpu: Target) -> bool:
    version, z = c_int32(), np.random.default_rng(1).normal(size=(6, 40, 9)).astype(np.complex128)
    cuda("cuDriverGetVersion", byref(version))
    program = Program(gpu, "pub fn main(z: cf64[_, _, _]) { fft(z, 1) }")
    is_right = np.allclose(program(z)[0], np.fft.fft(z, axis=1))
    libraries = set(re.findall(r"libcufft\.so\S*", Path("/proc/self/maps").read_text()))
    maker = f"cuFFT ({min(libraries)})" if libraries else "Accel's own kernels, since there is no cuFFT"
    print(f"{gpu.description}, with a driver for CUDA {version.value // 1000}.{version.value % 1000 // 10}.")
    print(f"Fourier transforms are made by {maker}, and are {'right' if is_right else 'WRONG'}.")
    if is_simulated():
        print("**The device is simulated, so the times mean nothing.**")
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["machine", "primitives", "workloads"])
    size = 20_000 if is_simulated() else 1 << 27
    parser.add_argument("--size", type=int, default=size, help="the elements that the primitives get")
    arguments, target = parser.parse_args(), Target()
    if arguments.part == "primitives":
        is_right = primitives(target, arguments.size, not is_simulated())
    else:
        is_right = machine(target) if arguments.part == "machine" else workloads(target)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
