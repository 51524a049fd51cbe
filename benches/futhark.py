"""Futhark as a peer: builds a program with its multicore back end, and calls an entry point through its C API."""

import ctypes
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .workloads import ROOT

BUILD = ROOT / "build/benches/futhark"
C_FLAGS = ["-O3", "-march=native", "-ffast-math", "-shared", "-fPIC", "-lm", "-lpthread"]


def is_installed() -> bool:
    return shutil.which("futhark") is not None


def build(name: str, source: str) -> bool:
    """Makes the library `name` unless it is up to date, or says why it is skipped."""
    stem = BUILD / name
    file, library = stem.with_suffix(".fut"), stem.with_suffix(".so")
    if library.exists() and file.read_text() == source:
        return True
    BUILD.mkdir(parents=True, exist_ok=True)
    library.unlink(missing_ok=True)
    file.write_text(source)
    for command in (
        ["futhark", "multicore", "--library", "-o", str(stem), str(file)],
        ["gcc", str(stem.with_suffix(".c")), "-o", str(library), *C_FLAGS],
    ):
        made = subprocess.run(command, capture_output=True, text=True, check=False)
        if made.returncode:
            reason = made.stderr.partition("\n")[0]
            print(f"skipping Futhark's {name}, which does not build: {reason}", file=sys.stderr)
            return False
    return True


def manifest(name: str) -> dict:
    """What Futhark says of the entry points and the array types of a library that has been built."""
    return json.loads((BUILD / name).with_suffix(".json").read_text())


def entry_points(name: str) -> list[str]:
    return list(manifest(name)["entry_points"])


class Call:
    """An entry point with its arguments, which are copied into Futhark's memory once.

    Futhark allocates the results. Those of one run are freed by the next, which so gets to reuse their memory.
    """

    def __init__(self, library: str, entry: str, inputs: Sequence[np.ndarray], result_types: Sequence[np.dtype]):
        self.library = ctypes.CDLL(str((BUILD / library).with_suffix(".so")))
        described = manifest(library)
        self.entry, self.array_types = described["entry_points"][entry], described["types"]
        self.context = self.function("futhark_context_new", self.function("futhark_context_config_new"))
        self.arguments = [
            self.argument(port["type"], array) for port, array in zip(self.entry["inputs"], inputs, strict=True)
        ]
        self.results = [(port["type"], dtype) for port, dtype in zip(self.entry["outputs"], result_types, strict=True)]
        self.live_arrays: list[tuple[str, ctypes.c_void_p]] = []

    def function(self, name: str, *arguments: object) -> ctypes.c_void_p:
        return ctypes.c_void_p(ctypes.CFUNCTYPE(ctypes.c_void_p)((name, self.library))(*arguments))

    def on_array(self, operation: str, type_name: str, *arguments: object) -> ctypes.c_void_p:
        return self.function(self.array_types[type_name]["ops"][operation], self.context, *arguments)

    def argument(self, type_name: str, array: np.ndarray) -> object:
        if array.ndim == 0:
            return np.ctypeslib.as_ctypes(array)
        return self.on_array("new", type_name, ctypes.c_void_p(array.ctypes.data), *map(ctypes.c_int64, array.shape))

    def result(self, type_name: str, dtype: np.dtype, slot: ctypes.c_void_p) -> np.ndarray:
        """`slot` holds a scalar, or the handle of an array. The array is not copied."""
        if type_name not in self.array_types:
            return np.frombuffer(bytes(slot), dtype, count=1).reshape(())
        self.live_arrays.append((type_name, slot))
        extents = ctypes.cast(self.on_array("shape", type_name, slot), ctypes.POINTER(ctypes.c_int64))
        pointer_type = ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype))
        elements = ctypes.cast(self.on_array("values_raw", type_name, slot), pointer_type)
        return np.ctypeslib.as_array(elements, extents[: self.array_types[type_name]["rank"]])

    def run(self) -> Sequence[ArrayLike]:
        while self.live_arrays:
            self.on_array("free", *self.live_arrays.pop())
        slots = [ctypes.c_void_p() for _ in self.results]
        if self.library[self.entry["cfun"]](self.context, *map(ctypes.byref, slots), *self.arguments):
            raise RuntimeError(f"{self.entry['cfun']} failed")
        return [self.result(type_name, dtype, slot) for (type_name, dtype), slot in zip(self.results, slots)]
