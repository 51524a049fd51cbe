#!/usr/bin/env python3
"""Derives the constants of the math library, and writes src/math/coefficients.rs.

Each approximation is a minimax fit by the Remez exchange, weighted so that what it minimises is the relative
error of the function that uses it. With --check, fails unless the file is already what would be written.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from mpmath import mp

Real: TypeAlias = Any  # mpmath's numbers have no static type.
Curve: TypeAlias = Callable[[Real], Real]

ROOT = Path(__file__).resolve().parent.parent
OUTPUT = ROOT / "src/math/coefficients.rs"
SINGLE, DOUBLE = 24, 53
GRID = 400
mp.prec = 200


@dataclass(frozen=True)
class Fit:
    """A polynomial P, or a ratio P / Q with Q(0) = 1, that is close to `target` on `interval`."""

    name: str
    formula: str
    interval: tuple[Real, Real]
    target: Curve
    weight: Curve
    """The relative error in the formula that an error of 1 in the fit would make."""
    terms: int
    denominator_terms: int = 1
    pin: tuple[Real, Real] | None = None
    """A point that P must pass through once its coefficients are rounded."""


def horner(coefficients: Sequence[Real], x: Real) -> Real:
    return mp.polyval(coefficients[::-1], x)


def alternating_peaks(errors: Sequence[Real], count: int) -> list[int]:
    """The places of `count` large errors whose signs alternate."""
    peaks = [0]
    for place, error in enumerate(errors):
        if (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(place)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = place
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(fit: Fit) -> tuple[list[Real], list[Real], Real]:
    """The coefficients of P and of Q, lowest first, and the largest weighted error."""
    low, high = fit.interval
    xs = [low + (high - low) * mp.sin(mp.pi * (k + 0.5) / (2 * GRID)) ** 2 for k in range(GRID)]
    ys, weights = [fit.target(x) for x in xs], [abs(fit.weight(x)) for x in xs]
    count = fit.terms + fit.denominator_terms
    nodes = [round((k + 0.5) * GRID / count) for k in range(count)]
    q = [mp.one]
    for _ in range(60):
        # P - y Q = ±level Q / weight is linear once the Q on the right is taken from the round before.
        for _ in range(1 if fit.denominator_terms == 1 else 3):
            rows = [
                [xs[i] ** power for power in range(fit.terms)]
                + [-ys[i] * xs[i] ** power for power in range(1, fit.denominator_terms)]
                + [(-1) ** k * horner(q, xs[i]) / weights[i]]
                for k, i in enumerate(nodes)
            ]
            *solution, level = mp.lu_solve(rows, [ys[i] for i in nodes])
            p, q = solution[: fit.terms], [mp.one, *solution[fit.terms :]]
        errors = [(horner(p, x) / horner(q, x) - y) * weight for x, y, weight in zip(xs, ys, weights, strict=True)]
        worst = max(map(abs, errors))
        if worst < 1.01 * abs(level):
            return p, q, worst
        nodes = alternating_peaks(errors, count)
    raise ArithmeticError(f"the fit of {fit.name} does not converge")


def rounded(x: Real, bits: int, rounding: str = "n") -> Real:
    return mp.fadd(x, 0, prec=bits, rounding=rounding)


def pieces(x: Real, widths: Sequence[int]) -> list[Real]:
    """Positive numbers of these many bits, whose sum is close to x."""
    result: list[Real] = []
    for width in widths:
        result.append(rounded(x - sum(result), width, "d"))
    return result


def odd_fit(name: str, function: Curve, limit: Real, terms: int) -> Fit:
    """function(x) = x + x³ P(x²), up to `limit`."""
    return Fit(
        name,
        f"`{name.lower()}(x) = x + x³ P(x²)`",
        (0, limit**2),
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        terms,
    )


def exponential_fits(bits: int) -> Iterator[Fit]:
    single = bits == SINGLE
    limit = mp.ln2 / 2 * 1.001
    yield Fit(
        "EXP",
        "`exp(x) = 1 + x P(x)`",
        (-limit, limit),
        lambda x: mp.expm1(x) / x,
        lambda x: x / mp.exp(x),
        5 if single else 10,
    )
    yield Fit(
        "EXP2",
        "`exp2(x) = 1 + x P(x)`",
        (-0.5, 0.5),
        lambda x: (2**x - 1) / x,
        lambda x: x / 2**x,
        5 if single else 10,
    )
    yield Fit(
        "EXPM1",
        "`expm1(x) = x + x² P(x)`",
        (-limit, limit),
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
        5 if single else 10,
    )
    yield odd_fit("SINH", mp.sinh, limit, 2 if single else 5)
    yield Fit(
        "COSH",
        "`cosh(x) = 1 + x² P(x²)`",
        (0, limit**2),
        lambda z: (mp.cosh(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        3 if single else 5,
    )


def logarithm_fits(bits: int) -> Iterator[Fit]:
    single = bits == SINGLE
    low, high = mp.sqrt(0.5), mp.sqrt(2)
    ratios = (0, ((high - 1) / (high + 1)) ** 2)

    def series(z: Real) -> Real:
        return 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    for name, extra in (("LOG_COARSE", 0), ("LOG_FINE", 1)):
        formula = "`log1p(x) = x + x² P(x)` for `f32`, and as `LOG_RATIO` for `f64`"
        if single:
            interval = (low - 1, high - 1)
            yield Fit(
                name, formula, interval, lambda x: (mp.log1p(x) - x) / x**2, lambda x: x**2 / mp.log1p(x), 7 + extra
            )
        else:
            yield Fit(name, formula, ratios, series, lambda z: z / 2, 6 + extra)
    if single:
        yield Fit("LOG_RATIO", "`log((1 + x) / (1 - x)) = 2x + x³ P(x²)`", ratios, series, lambda z: z / 2, 4)
    yield Fit(
        "LOG_RATIO_TAIL",
        "`log((1 + x) / (1 - x)) = 2x + ⅔ x³ + x⁵ P(x²)`",
        ratios,
        lambda z: (series(z) - mp.mpf(2) / 3) / z,
        lambda z: z**2 / 2,
        3 if single else 7,
    )
    yield Fit("CBRT", "`cbrt(x) = P(x)`", (low, high), mp.cbrt, lambda x: 1 / mp.cbrt(x), 3 if single else 6)


def trigonometric_fits(bits: int) -> Iterator[Fit]:
    single = bits == SINGLE
    # The multiple of π that is taken away comes from a rounded quotient, so a little more than half may be left.
    slack = 1.01 if single else 1.001
    # The peak is a little high, so that cos(0) is not rounded to less than 1.
    peak, height = mp.pi / 2, 1 + mp.ldexp(0.3, -bits)
    yield replace(odd_fit("SIN", mp.sin, peak * slack, 4 if single else 8), pin=(peak**2, (height - peak) / peak**3))
    yield Fit(
        "COT",
        "`x cot(x) = 1 + x² P(x²)`",
        (0, (mp.pi / 4 * slack**2) ** 2),
        lambda z: (mp.sqrt(z) * mp.cot(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        4 if single else 9,
    )
    yield odd_fit("ASIN", mp.asin, mp.mpf(0.5), 5 if single else 12)
    yield odd_fit("ATAN", mp.atan, mp.one, 8 if single else 19)


def error_function_fits(bits: int) -> Iterator[Fit]:
    single = bits == SINGLE
    yield Fit(
        "ERF",
        "`erf(x) = 1 - exp(-x - x P(x))`",
        (0, 4 if single else 6),
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        # The floor keeps the exponent close where it hardly matters, so that erf does reach 1.
        lambda x: x * (mp.erfc(x) + mp.ldexp(16, -bits)) / mp.erf(x),
        8 if single else 23,
    )

    def scaled(x: Real) -> Real:
        return mp.erfc(x) * mp.exp(x * x)

    slope = rounded(mp.sqrt(mp.pi), bits)
    yield Fit(
        "ERFC",
        "`erfc(x) = exp(-x²) / (1 + √π x - x P(x) / Q(x))`",
        (0, 10.5 if single else 27.5),
        lambda x: slope - (1 / scaled(x) - 1) / x,
        lambda x: x * scaled(x),
        *((4, 5) if single else (10, 11)),
    )


def tables(bits: int) -> Iterator[tuple[str, str, list[Real], Real | None]]:
    """The name, description, numbers and error of each table for one format."""
    for family in (exponential_fits, logarithm_fits, trigonometric_fits, error_function_fits):
        for fit in family(bits):
            p, q, error = remez(fit)
            if fit.pin:
                x, y = fit.pin
                p = [rounded(coefficient, bits) for coefficient in p]
                p[-1] += (y - horner(p, x)) / x ** (len(p) - 1)
            yield fit.name, f"P in {fit.formula}.", p, error
            if len(q) > 1:
                yield f"{fit.name}_DENOMINATOR", f"Q in {fit.formula}.", q, None
    short = bits - (8 if bits == SINGLE else 11)
    exact = "in two pieces. The first times an exponent is exact."
    yield "LN_2_PIECES", f"log(2) {exact}", pieces(mp.ln2, [short, bits]), None
    yield "LOG10_2_PIECES", f"log10(2) {exact}", pieces(mp.log10(2), [short, bits]), None
    yield "TWO_THIRDS_PIECES", "⅔ in two pieces.", pieces(mp.mpf(2) / 3, [bits, bits]), None
    yield "PI_PIECES", "π in three positive pieces.", pieces(mp.pi, [bits] * 3), None
    if bits == DOUBLE:
        description = "π in four positive pieces. The first three times a number of 20 bits are exact."
        yield "PI_SHORT_PIECES", description, pieces(mp.pi, [33, 33, 33, bits]), None
    yield "SQRT_PI", "√π, as the fit of `ERFC` takes it.", [mp.sqrt(mp.pi)], None


def inverse_pi_digits(width: int, count: int) -> list[int]:
    with mp.workprec(width * count + 64):
        whole = int(mp.ldexp(1 / mp.pi, width * count))
    return [(whole >> (width * place)) % 2**width for place in reversed(range(count))]


def source() -> str:
    descriptions: dict[str, str] = {}
    numbers: dict[tuple[str, int], str] = {}
    errors: dict[str, list[str]] = {}
    for bits, name_of_type, narrow in ((SINGLE, "f32", np.float32), (DOUBLE, "f64", np.float64)):
        for name, description, values, error in tables(bits):
            descriptions[name] = description
            numbers[name, bits] = ", ".join(str(narrow(float(rounded(value, bits)))) for value in values)
            if error is not None:
                errors.setdefault(name, []).append(f"2^{float(mp.log(error, 2)):.1f} for `{name_of_type}`")
    lines = [
        "//! Generated by `scripts/math_coefficients.py`. Polynomials list their lowest coefficient first.",
        "#![allow(clippy::approx_constant)]\n",
        "use super::expr::Table;",
    ]
    for name, description in descriptions.items():
        accuracy = f"\n/// Relative error: {', '.join(errors[name])}." if name in errors else ""
        single, double = (numbers.get((name, bits), "") for bits in (SINGLE, DOUBLE))
        lines.append(f"\n/// {description}{accuracy}")
        lines.append(f"pub const {name}: Table = Table {{ single: &[{single}], double: &[{double}] }};")
    width, count = 26, 45
    lines.append(f"\npub const DIGIT_BITS: i64 = {width};")
    lines.append("\n/// The digits of 1/π after the point, of `DIGIT_BITS` bits each.")
    lines.append(f"pub const INVERSE_PI_DIGITS: [u32; {count}] = {inverse_pi_digits(width, count)};")
    text = "\n".join(lines)
    return subprocess.run(
        ["rustfmt"], input=text, stdout=subprocess.PIPE, encoding="utf-8", check=True, cwd=ROOT
    ).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    if not parser.parse_args().check:
        OUTPUT.write_text(source(), encoding="utf-8")
    elif OUTPUT.read_text(encoding="utf-8") != source():
        sys.exit(f"{OUTPUT} is out of date: run {sys.argv[0]}")


if __name__ == "__main__":
    main()
