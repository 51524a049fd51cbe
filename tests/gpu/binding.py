"""The project's Python binding as the GPU tests use it, and the calls that they make of the driver themselves."""

import contextlib
import ctypes
import re
import sys
from collections.abc import Iterator
from ctypes import byref, c_int32, c_void_p
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[2]))

from benches import accel as core
from benches.accel import ASSEMBLY, LLVM_IR, PLAN, Array, Program, Task, call, handles, make
from benches.accel import Error as AccelError

__all__ = ["ASSEMBLY", "LLVM_IR", "PLAN", "AccelError", "Array", "Program", "Task", "call", "handles", "make"]

accel = core.library()


class Target(core.Target):
    """A GPU, unless the spec says otherwise."""

    def __init__(self, spec: str = "ptx", stream: c_void_p | None = None) -> None:
        super().__init__(spec, stream)

    @property
    def multiprocessors(self) -> int:
        return int(re.findall(r"(\d+) multiprocessors", self.description)[0])


def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def is_simulated() -> bool:
    return hasattr(driver(), "simulated_gpu_inject")


def cuda(name: str, *arguments: Any) -> None:
    if status := getattr(driver(), name)(*arguments):
        raise RuntimeError(f"{name} gave CUDA error {status}")


@contextlib.contextmanager
def primary_context(ordinal: int = 0) -> Iterator[None]:
    """Uses a GPU as another library would."""
    device, context = c_int32(), c_void_p()
    cuda("cuInit", 0)
    cuda("cuDeviceGet", byref(device), ordinal)
    cuda("cuDevicePrimaryCtxRetain", byref(context), device)
    cuda("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        cuda("cuCtxPopCurrent_v2", byref(context))
        cuda("cuDevicePrimaryCtxRelease_v2", device)
