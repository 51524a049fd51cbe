"""As much of accel.h as the benchmarks, tests and scripts need, through ctypes. The library is $ACCEL_LIB.

Wherever an array is wanted, a NumPy array or a number will do. It is wrapped, and not copied.
"""

import ctypes
import functools
import os
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

# In the order of acc_dtype, which counts from 1.
DTYPES = [np.dtype(name) for name in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]]
# The values of acc_explain_form.
PLAN, IR, LLVM_IR, ASSEMBLY = range(4)
CANCELLED = 11
MEMORY_STATISTICS = ["in_use", "peak", "cached", "limit", "requests", "allocations"]


class Error(Exception):
    """Reads `ACC_ERR_KIND: message`."""


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(os.environ["ACCEL_LIB"])
    loaded.acc_array_data.restype = c_void_p
    loaded.acc_array_shape.restype = POINTER(c_int64)
    loaded.acc_error_message.restype = c_char_p
    loaded.acc_program_output_count.restype = c_size_t
    loaded.acc_status_name.restype = c_char_p
    loaded.acc_target_description.restype = c_char_p
    loaded.acc_task_wait.restype = c_bool
    return loaded


def call(name: str, *arguments: object, within: ctypes.CDLL | None = None) -> None:
    """Calls a function that takes an `acc_error **` last."""
    error = c_void_p()
    status = getattr(within or library(), name)(*arguments, byref(error))
    if status:
        message = f"{library().acc_status_name(status).decode()}: {library().acc_error_message(error).decode()}"
        library().acc_error_release(error)
        raise Error(message)


def make(name: str, *arguments: object) -> c_void_p:
    """The same for one that gives a pointer."""
    handle = c_void_p()
    call(name, *arguments, byref(handle))
    return handle


def layout_of(view: np.ndarray) -> tuple[int, int, object, object]:
    """The type, the rank, the shape and the strides, as the functions on arrays take them."""
    axes = c_int64 * view.ndim
    strides = [stride // view.itemsize for stride in view.strides]
    return DTYPES.index(view.dtype) + 1, view.ndim, axes(*view.shape), axes(*strides)


class Handle:
    kind = ""
    handle = c_void_p()

    def __del__(self) -> None:
        getattr(library(), f"acc_{self.kind}_release")(self.handle)


class Array(Handle):
    kind = "array"

    def __init__(self, handle: c_void_p, owner: object = None) -> None:
        self.handle = handle
        self.owner = owner

    @staticmethod
    def wrap(value: Any) -> "Array":
        if isinstance(value, Array):
            return value
        view = np.asarray(value)
        return Array(make("acc_array_wrap", *layout_of(view), c_void_p(view.ctypes.data)), view)

    @property
    def address(self) -> int:
        return library().acc_array_data(self.handle)

    def read(self) -> np.ndarray:
        shape = library().acc_array_shape(self.handle)[: library().acc_array_rank(self.handle)]
        copy = np.empty(shape, DTYPES[library().acc_array_dtype(self.handle) - 1])
        call("acc_array_read", self.handle, c_void_p(copy.ctypes.data), c_size_t(copy.nbytes))
        return copy

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return self.read()


def wrap_all(values: Sequence[Any]) -> list[Array]:
    return [Array.wrap(value) for value in values]


def handles(arrays: Sequence[Array]) -> tuple[Any, c_size_t]:
    return (c_void_p * len(arrays))(*(array.handle for array in arrays)), c_size_t(len(arrays))


class Target(Handle):
    kind = "target"

    def __init__(self, spec: str = "native", stream: c_void_p | None = None) -> None:
        if stream is None:
            self.handle = make("acc_target_create", spec.encode())
        else:
            self.handle = make("acc_target_create_on_stream", spec.encode(), stream)

    @property
    def description(self) -> str:
        return library().acc_target_description(self.handle).decode()

    def threads(self) -> int:
        return library().acc_target_threads(self.handle)

    def memory(self) -> dict[str, int]:
        values = (c_uint64 * len(MEMORY_STATISTICS))()
        call("acc_target_memory_stats", self.handle, values, c_size_t(ctypes.sizeof(values)))
        return dict(zip(MEMORY_STATISTICS, values))

    def peak_bytes(self) -> int:
        return self.memory()["peak"]

    def create(self, value: np.ndarray) -> Array:
        """A copy in the target's memory."""
        dense = np.array(value, order="C")
        dtype, rank, shape, _ = layout_of(dense)
        return Array(make("acc_array_create", self.handle, dtype, rank, shape, c_void_p(dense.ctypes.data)))

    def wrap(self, like: np.ndarray, address: int, owner: object = None) -> Array:
        """The target's memory at `address`, laid out as `like` is."""
        return Array(make("acc_array_wrap_device", self.handle, *layout_of(like), c_void_p(address)), owner)


class Program(Handle):
    kind = "program"

    def __init__(self, target: Target, source: str, options: str = "") -> None:
        self.handle = make("acc_program_build", target.handle, source.encode(), options.encode())

    def outputs_of(self, name: str, *arguments: object) -> list[Array]:
        """Calls a function that gives this program's outputs."""
        outputs = (c_void_p * library().acc_program_output_count(self.handle))()
        call(name, *arguments, outputs, c_size_t(len(outputs)))
        return [Array(c_void_p(output)) for output in outputs]

    def run(self, inputs: Sequence[Any]) -> list[Array]:
        arrays = wrap_all(inputs)
        return self.outputs_of("acc_run", self.handle, *handles(arrays))

    def run_into(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        sources, destinations = wrap_all(inputs), wrap_all(outputs)
        call("acc_run_into", self.handle, *handles(sources), *handles(destinations))

    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        return [output.read() for output in self.run(inputs)]

    def explain(self, form: int) -> str:
        text = make("acc_program_explain", self.handle, form)
        explanation = ctypes.string_at(text).decode()
        library().acc_string_release(text)
        return explanation


class Task(Handle):
    kind = "task"

    def __init__(self, program: Program, inputs: Sequence[Any]) -> None:
        self.program = program
        self.inputs = wrap_all(inputs)
        self.handle = make("acc_run_async", program.handle, *handles(self.inputs))

    def wait(self, seconds: float) -> bool:
        return library().acc_task_wait(self.handle, c_double(seconds))

    def cancel(self) -> None:
        library().acc_task_cancel(self.handle)

    def was_cancelled(self) -> bool:
        """Waits for the run to end."""
        return library().acc_task_result(self.handle, None, c_size_t(0), None) == CANCELLED

    def result(self) -> list[Array]:
        return self.program.outputs_of("acc_task_result", self.handle)
