#!/usr/bin/env python3
"""Measures the worst error of each math function through the C API, and prints the table in docs/math.md.

The f32 functions of one argument get every argument, inside an Accel program that compares them with Accel's own
f64 functions. The rest get seeded samples, against long double where NumPy has the function and the host has the
bits, and otherwise against mpmath. Fails if any error is over 4 ULP.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from math_reference import BINARY, UNARY, Floats, arguments, exact

sys.path.append(str(Path(__file__).resolve().parents[1]))

from benches.accel import Program, Target

TOLERANCE = 4
BATCH = 1 << 18
MPMATH_SHARE = 200
"""mpmath is slow, so it gets one sample in this many."""
NUMPY_NAMES = {"pow": "power"} | {name: f"arc{name[1:]}" for name in UNARY + BINARY if name.startswith("a")}
LONG_DOUBLE = {name: own for name in UNARY + BINARY if hasattr(np, own := NUMPY_NAMES.get(name, name))}
"""NumPy's name for each function that it has."""

# The result is the worst error and its argument, both f32, packed so that one integer maximum finds them.
SWEEP = """
fn ulps(found, exact) {
    let rounded = f32(exact);
    let binade = from_bits(to_bits(exact) & 0x7ff0000000000000u64);
    let distance = f32(abs(f64(found) - exact) / (max(binade, 1.1754943508222875e-38) * 1.1920928955078125e-7));
    let same = to_bits(found) == to_bits(rounded) || (is_nan(found) && is_nan(exact));
    let comparable = is_finite(found) && is_finite(rounded) && exact != 0.0;
    select(comparable, distance, select(same, 0f32, f32(inf)))
}

pub fn worst(stride: u64) {
    maximum(generate(i64(4294967296u64 / stride), |i| {
        let bits = u32(i) * u32(stride);
        let x = from_bits(bits);
        (u64(to_bits(ulps(FUNCTION(x), FUNCTION(f64(x))))) << 32) | u64(bits)
    }))
}
"""


def sweep(target: Target, name: str, stride: int) -> tuple[float, list[float]]:
    """The worst error over the f32 arguments, and where it is."""
    [result] = Program(target, SWEEP.replace("FUNCTION", name))(np.uint64(stride))
    packed = int(result)
    error, x = np.array(divmod(packed, 1 << 32), np.uint32).view(np.float32)
    return float(error), [float(x)]


def errors_by_long_double(name: str, inputs: Sequence[Floats], found: Floats) -> Floats:
    values = getattr(np, LONG_DOUBLE[name])(*(x.astype(np.longdouble) for x in inputs))
    nearest = values.astype(found.dtype)
    return errors(found, nearest, values - nearest)


def errors_by_mpmath(name: str, inputs: Sequence[Floats], found: Floats) -> Floats:
    values = [exact(name, row) for row in zip(*(x.tolist() for x in inputs), strict=True)]
    nearest = np.array([float(value) for value in values]).astype(found.dtype)
    excess = [float(value - near) for value, near in zip(values, nearest.tolist(), strict=True)]
    return errors(found, nearest, np.array(excess))


def errors(found: Floats, nearest: Floats, excess: Floats) -> Floats:
    """In ULP of the exact value, `nearest + excess`. Infinite where only one of the two is NaN or infinite."""
    # The exact value lies in the binade below if it was rounded up to a power of two.
    below = np.where(excess * np.sign(nearest) < 0, np.nextafter(nearest, 0), nearest)
    distance = np.abs(found - nearest - excess) / np.spacing(np.abs(below))
    same = (found == nearest) | (np.isnan(found) & np.isnan(nearest))
    return np.where(np.isfinite(distance), distance, np.where(same, 0, np.inf))


def sample(target: Target, name: str, dtype: type[np.floating[Any]], count: int) -> tuple[float, list[float]]:
    """The worst error over `count` samples, and where it is."""
    random = np.random.default_rng(2)
    parameters = "xy" if name in BINARY else "x"
    declarations = ", ".join(f"{parameter}: f{np.finfo(dtype).bits}[n]" for parameter in parameters)
    program = Program(target, f"pub fn apply({declarations}) {{ {name}({', '.join(parameters)}) }}")
    worst = []
    for start in range(0, count, BATCH):
        inputs = arguments(name, random, dtype, min(BATCH, count - start))
        [found] = program(*inputs)
        if name in LONG_DOUBLE and np.finfo(np.longdouble).nmant > 60:
            measured = errors_by_long_double(name, inputs, found)
        else:
            inputs = [x[::MPMATH_SHARE] for x in inputs]
            measured = errors_by_mpmath(name, inputs, found[::MPMATH_SHARE])
        worst.append((float(measured.max()), [float(x[measured.argmax()]) for x in inputs]))
    return max(worst)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", default=UNARY + BINARY, help="by default, all")
    parser.add_argument("--library", type=Path, default=Path(__file__).parent.parent / "target/release/libaccel.so")
    parser.add_argument("--target", default="native")
    parser.add_argument("--stride", type=int, default=1, help="try only one f32 in this many")
    parser.add_argument("--samples", type=int, default=10_000_000)
    options = parser.parse_args()
    os.environ["ACCEL_LIB"] = str(options.library.resolve())
    target = Target(options.target)
    np.seterr(all="ignore")
    failures = []
    print("| Function | `f32` | `f64` |\n|---|---|---|")
    for name in options.functions:
        single = (
            sample(target, name, np.float32, options.samples) if name in BINARY else sweep(target, name, options.stride)
        )
        double = sample(target, name, np.float64, options.samples)
        print(f"| `{name}` | {single[0]:.2f} | {double[0]:.2f} |", flush=True)
        for scalar, (error, where) in (("f32", single), ("f64", double)):
            if error > TOLERANCE:
                failures.append(f"{name} in {scalar} is {error:.2f} ULP off at {where}")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
