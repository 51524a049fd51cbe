"""Arrays go to and from NumPy through DLPack without a copy, and each deleter runs once."""

import ctypes
import os
import sys
import unittest
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p, py_object
from typing import Any

import numpy as np

from benches.accel import DTYPES, Error, call, library, make

accel = library()
python = ctypes.pythonapi
python.PyCapsule_GetPointer.restype = c_void_p
python.PyCapsule_New.restype = py_object

# A capsule keeps the pointer to its name.
FRESH, USED = b"dltensor_versioned", b"used_dltensor_versioned"
ACC_F64 = 12


def tensor_in(capsule: object) -> c_void_p:
    return c_void_p(python.PyCapsule_GetPointer(py_object(capsule), FRESH))


class Array:
    def __init__(self, handle: c_void_p) -> None:
        self.handle = handle

    @classmethod
    def of(cls, value: np.ndarray) -> "Array":
        capsule = value.__dlpack__(max_version=(1, 0))
        array = cls(make("acc_array_from_dlpack", None, tensor_in(capsule)))
        python.PyCapsule_SetName(py_object(capsule), USED)
        return array

    def __dlpack__(self, **_: object) -> Any:
        return python.PyCapsule_New(make("acc_array_to_dlpack", self.handle), FRESH, None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0

    def __del__(self) -> None:
        accel.acc_array_release(self.handle)


class DLPackTest(unittest.TestCase):
    def setUp(self) -> None:
        self.target = make("acc_target_create", os.environ.get("ACCEL_TEST_TARGET", "native").encode())
        self.addCleanup(accel.acc_target_release, self.target)

    def bytes_in_use(self) -> int:
        in_use = c_uint64()
        call("acc_target_memory_stats", self.target, byref(in_use), c_size_t(8))
        return in_use.value

    def test_every_type_and_layout_comes_back_as_the_same_memory(self) -> None:
        for number, dtype in enumerate(DTYPES, 1):
            whole = np.arange(24).astype(dtype).reshape(2, 3, 4)
            for view in [whole, whole.T, whole[::-1, 1:, ::2], whole[1, 2, 3, ...], np.broadcast_to(whole[0], (5, 3, 4))]:
                array = Array.of(view)
                self.assertEqual(accel.acc_array_dtype(array.handle), number)
                dense = np.empty(view.shape, dtype)
                call("acc_array_read", array.handle, c_void_p(dense.ctypes.data), c_size_t(dense.nbytes))
                np.testing.assert_array_equal(dense, view, strict=True)
                back = np.from_dlpack(array)
                self.assertEqual(back.__array_interface__, view.__array_interface__)

    def test_an_empty_array_keeps_its_shape(self) -> None:
        self.assertEqual(np.from_dlpack(Array.of(np.empty((3, 0, 2)))).shape, (3, 0, 2))

    def test_numpys_deleter_runs_once_after_the_last_view(self) -> None:
        value = np.arange(6.0)
        references = sys.getrefcount(value)
        array = Array.of(value)
        part = Array(make("acc_array_slice", array.handle, byref(c_int64(2)), byref(c_int64(3))))
        back = np.from_dlpack(part)
        del array, part
        self.assertEqual((sys.getrefcount(value), back.tolist()), (references + 1, [2, 3, 4]))
        del back
        self.assertEqual(sys.getrefcount(value), references)

    def test_our_deleter_frees_the_storage(self) -> None:
        array = Array(make("acc_array_create", self.target, ACC_F64, 1, byref(c_int64(1000)), None))
        first, second = np.from_dlpack(array), np.from_dlpack(array)
        first[7] = 1
        del array, first
        self.assertEqual(second.sum(), 1)
        self.assertGreaterEqual(self.bytes_in_use(), 8000)
        del second
        self.assertEqual(self.bytes_in_use(), 0)

    def test_a_program_writes_into_numpy_unless_that_is_read_only(self) -> None:
        program = make("acc_program_build", self.target, b"pub fn f(xs: f64[n]) { xs * xs }", None)
        self.addCleanup(accel.acc_program_release, program)
        value = np.arange(4.0)

        def square() -> None:
            array = Array.of(value)
            call("acc_run_into", program, byref(array.handle), c_size_t(1), byref(array.handle), c_size_t(1))

        square()
        value.flags.writeable = False
        self.assertRaisesRegex(Error, "read-only", square)
        self.assertEqual(value.tolist(), [0, 1, 4, 9])

    def test_a_refused_tensor_stays_the_callers(self) -> None:
        value = np.arange(6.0)
        references = sys.getrefcount(value)
        damages: list[tuple[int, Any, str]] = [
            (0, c_uint32(2), "version 2"),
            (32, c_void_p(), "NULL"),
            (40, c_int32(4), "device type 4"),
            (48, c_int32(-1), "rank is -1"),
            (52, c_uint8(4), "code 4"),
            (54, c_uint8(2), "2 lanes"),
            (56, c_void_p(), "shape is NULL"),
            (72, c_uint64(3), "aligned"),
        ]
        for offset, damage, words in damages:
            capsule = value.__dlpack__(max_version=(1, 0))
            tensor = tensor_in(capsule)
            ctypes.memmove((tensor.value or 0) + offset, byref(damage), ctypes.sizeof(damage))
            self.assertRaisesRegex(Error, words, make, "acc_array_from_dlpack", None, tensor)
            self.assertEqual(sys.getrefcount(value), references + 1)
            del capsule
