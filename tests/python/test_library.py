"""The standard library agrees with NumPy and SciPy, on $ACCEL_TEST_TARGET."""

import os
import unittest
import warnings
from pathlib import Path

import mpmath
import numpy as np
from scipy import linalg, spatial, special, stats

from benches.accel import Array, Error, Program, Target

SPEC = os.environ.get("ACCEL_TEST_TARGET", "native")
TARGET = Target(SPEC)
# The other targets are slow, and get the least sizes that reach each path.
LONG = 50_021 if SPEC.startswith("native") else 8300
SIDES = [0, 1, 2, 7, 65, *([64, 150] if SPEC.startswith("native") else [])]
KINDS = {"b": "bool", "i": "i{}", "u": "u{}", "f": "f{}", "c": "cf{}"}
random = np.random.default_rng(19)
nan, inf = np.nan, np.inf


def type_of(value):
    name = KINDS[value.dtype.kind].format(value.itemsize * (4 if value.dtype.kind == "c" else 8))
    return f"{name}[{', '.join('_' * value.ndim)}]" if value.ndim else name


class Function:
    """An expression over a, b, c and d, built once for each list of types that it is called with."""

    def __init__(self, body, types=None):
        self.body, self.types, self.programs = body, types, {}

    def __call__(self, *inputs):
        inputs = [np.array(each, order="C") for each in inputs]
        types = self.types or ", ".join(f"{name}: {type_of(each)}" for name, each in zip("abcd", inputs, strict=False))
        if types not in self.programs:
            self.programs[types] = Program(TARGET, f"pub fn f({types}) {{ {self.body} }}", "")
        return [np.asarray(output) for output in self.programs[types].run([Array.wrap(each) for each in inputs])]


def vectors():
    """Empty, short, tied, far from 0, huge, tiny, with NaN and infinities, sorted, periodic and long."""
    noise = random.normal(size=LONG)
    short = [[], [3.0], [2, 1.0], [0.0, -0.0, 0.0], [1, nan, 2], [nan, nan], [1, inf, 2, 3, -4], [5.0] * 9]
    with_nan = np.where(np.arange(LONG) == 777, nan, noise)
    long = [noise, np.sort(noise), np.round(noise), with_nan, np.arange(LONG) % 223.0, np.zeros(LONG)]
    return [np.array(each, float) for each in [*short, noise[:100] * 1e150, noise[:101] * 1e-150, *long]]


def noise(shape, dtype=float):
    z = random.normal(size=shape) + 1j * random.normal(size=shape)
    return (z if np.dtype(dtype).kind == "c" else z.real).astype(dtype)


class Case(unittest.TestCase):
    def agree(self, body, reference, cases, tolerance=1e-12, types=None, absolute=0.0):
        function = Function(body, types)
        for case in cases:
            inputs = case if isinstance(case, tuple) else (case,)
            with warnings.catch_warnings(action="ignore"):
                wanted = reference(*inputs)
            wanted = wanted if isinstance(wanted, tuple) else (wanted,)
            for k, (found, expected) in enumerate(zip(function(*inputs), wanted, strict=True)):
                message = f"result {k} of {body} on {[(np.shape(each), np.ravel(each)[:4]) for each in inputs]}"
                np.testing.assert_allclose(found, expected, tolerance, absolute, err_msg=message, strict=True)

    def fails(self, body, inputs, message):
        with self.assertRaisesRegex(Error, message):
            Function(body)(*inputs)


class Statistics(Case):
    def test_moments(self):
        body = "(mean(a), variance(a), stddev(a))"
        self.agree(body, lambda a: (a.mean(), a.var(), a.std()), [*vectors(), np.array([1e200, -3e200, 1e199])], 1e-10)
        self.agree(body, lambda a: (a.mean(), a.var(), a.std()), [np.full(300, 200, np.uint8), noise(50, complex)])
        self.agree(
            "(mean(a, 0), variance(a, -2))", lambda a: (a.mean(0), a.var(1)), [noise((3, 40, 5)), noise((0, 2, 3))]
        )

    def test_moments_far_from_zero_and_in_low_precision(self):
        cases = [(noise(LONG) + 1e5).astype(np.float32), (noise(LONG) + 100).astype(np.float16), noise(LONG) + 1e12]
        for a, tolerance in zip(cases, [1e-5, 1e-3, 1e-12], strict=True):
            centred = a.astype(float) - float(a[0])
            wanted = a.dtype.type(centred.mean() + float(a[0])), a.dtype.type(centred.var())
            self.agree("(mean(a), variance(a))", lambda _, wanted=wanted: wanted, [a], tolerance)

    def test_median(self):
        self.agree("median(a)", np.median, [*vectors(), random.integers(0, 9, LONG + 1), noise(10, np.float32)], 0)
        self.agree("median(a)", lambda _: 1.6e308, [np.array([1.5e308, 1.7e308])])
        self.agree(
            "(median(a, 0), median(a))", lambda a: (np.median(a, 0), np.median(a, 1)), [noise((6, 31)), noise((0, 2))]
        )

    def test_quantile(self):
        finite = [v for v in vectors() if v.size and not np.isinf(v).any()]
        self.agree("quantile(a, b)", np.quantile, [(v, q) for v in finite for q in (0.0, 0.3, 0.999, 1.0)])
        self.agree("quantile(a, b, 0)", lambda a, q: np.quantile(a, q, 0), [(noise((20, 3)), np.array([0, 0.25, 0.9]))])
        self.agree("quantile(a, 0.5)", lambda _: nan, [np.zeros(0)])
        self.fails("quantile(a, 50)", [np.zeros(3)], "in `quantile`: q must lie between 0 and 1")

    def test_covariance(self):
        cases = [
            noise((3, 50)) + 1e4,
            noise((2, 1)),
            noise((2, 0)),
            noise(9),
            noise((2, 9), complex),
            np.array([[1, nan], [2, 4]]),
        ]
        self.agree("covariance(a)", np.cov, cases, 1e-10, absolute=1e-15)
        self.agree("covariance(a, 0)", lambda a: np.cov(a, rowvar=False), [noise((40, 5))])

    def test_histogram(self):
        finite = [v for v in vectors() if np.isfinite(v).all()]
        self.agree("histogram(a)", lambda a: np.histogram(a)[0], finite)
        self.agree("histogram(a, 7, -1, 2.5)", lambda a: np.histogram(a, 7, (-1, 2.5))[0], vectors())
        self.agree(
            "histogram(a, b)", lambda a, b: np.histogram(a, b)[0], [(v, np.array([-2, 0, 0.5, 3])) for v in vectors()]
        )
        self.fails("histogram(a)", [np.array([1, inf])], "finite")
        self.fails("histogram(a, [2, 1])", [np.zeros(2)], "must not decrease")

    def test_count_and_find(self):
        def reference(a):
            return np.int64(np.count_nonzero(a > 1)), np.int64(np.argmax(a > 1) if (a > 1).any() else -1)

        self.agree("(count(a > 1), find(a > 1))", reference, vectors())
        self.agree(
            "find(a, 0)", lambda _: np.array([1, -1]), [np.array([[False, False], [True, False], [True, False]])]
        )

    def test_softmax_and_logsumexp(self):
        cases = [*vectors(), np.array([-inf, -inf]), np.array([1000.0, 1000, -inf])]
        self.agree("logsumexp(a)", special.logsumexp, cases)
        self.agree("softmax(a)", special.softmax, [v for v in cases if v.size and not (v == inf).any()])
        self.agree("softmax(a, 0)", lambda a: special.softmax(a, 0), [noise((5, 7), np.float32) * 20], 1e-5)


class Searching(Case):
    def test_top_k(self):
        def reference(a, k):
            order = (a.shape[-1] - 1 - np.argsort(a[..., ::-1], kind="stable")[..., ::-1])[..., :k]
            return np.take_along_axis(a, order, -1), order

        cases = [(v, k) for v in vectors() for k in {0, 1, 2, 100, v.size} if k <= v.size]
        self.agree("top_k(b, a)", reference, [*cases, (np.round(noise((5, 300)) * 9), 7)], 0)
        self.agree(
            "top_k(2, a, 0)", lambda a: tuple(x.T for x in reference(a.T, 2)), [random.integers(0, 5, (9, 3))], 0
        )
        self.fails("top_k(4, a)", [np.zeros(3)], "k is 4, but the axis has 3 elements")

    def test_unique(self):
        cases = [*vectors(), random.integers(-5, 5, (7, 9))]
        self.agree("(unique(a), unique_indices(a))", lambda a: np.unique(a, return_index=True), cases, 0)

    def test_searchsorted(self):
        cases = [(np.sort(v), np.array([nan, -inf, 0, 1, 2, 5, inf, *v[:50]])) for v in vectors()]
        body = "(searchsorted(a, b), searchsorted(a, b, true), searchsorted(a, 2))"
        self.agree(body, lambda a, b: (a.searchsorted(b), a.searchsorted(b, "right"), a.searchsorted(2)), cases)

    def test_partition(self):
        self.agree("partition(|x| x < 1, a)", lambda a: (a[a < 1], a[~(a < 1)]), vectors(), 0)

    def test_sort_along_an_axis(self):
        def reference(a):
            return np.sort(a, 0), np.argsort(a, 1, kind="stable"), np.sort(a, 1), -np.sort(a, 1)

        cases = [np.round(noise((4, 30, 3))), np.zeros((0, 2, 1))]
        self.agree("(sort(a, 0), argsort(a, -2), sort_by_key(a, -a, 1))", reference, cases, 0)

    def test_sort_by_is_stable(self):
        cases = [v for v in vectors() if not np.isnan(v).any()] + [noise(n) * 3 for n in (255, 256, 257, 513, 1025)]
        body = "sort_by(|x, y| floor(x) > floor(y), a)"
        self.agree(body, lambda a: a[np.argsort(-np.floor(a), kind="stable")], cases, 0)
        self.agree("sort_by(<, a, 0)", lambda a: np.sort(a, 0), [noise((37, 3))], 0)

    def test_sort_by_survives_a_comparison_that_is_no_order(self):
        (found,) = Function("sort_by(|x, y| random_bits(1, to_bits(x - y)) & 1 == 0, a)")(noise(1000))
        self.assertEqual(found.shape, (1000,))


class Segments(Case):
    def test_one_segment_that_the_threads_share(self):
        a = noise(LONG if SPEC.startswith("native") else 300)
        o = np.array([0, 3, 3, a.size - 40, a.size])

        def reference(a, o):
            parts = np.split(a, o[1:-1])
            kept = [np.sort(v[v > 0]) for v in parts]
            bins = np.array([np.bincount((v > 0).astype(int), v, 2) for v in parts], float)
            return np.array([v @ np.arange(v.size) for v in kept]), bins, np.concatenate(kept)

        body = """
            let segments = 0..size(b) - 1;
            let segment = |i| a[b[i]..b[i + 1]];
            let kept = |i| sort(filter(|x| x > 0, segment(i)));
            let weighted = |v| sum(v * f64(iota(size(v))));
            let bins = |v| permute(+, fill(2, 0.0), i64(v > 0), v);
            (map(|i| weighted(kept(i)), segments), map(|i| bins(segment(i)), segments), flat_map(kept, segments).0)
        """
        self.agree(body, reference, [(a, o)], 1e-10)

    def test_quickhull_by_edges(self):
        source = (Path(__file__).parents[2] / "examples/quickhull/by_edges.acc").read_text()
        points = noise((2, LONG if SPEC.startswith("native") else 300))
        corners = np.transpose(Program(TARGET, source, "").run([Array.wrap(row) for row in points])).tolist()
        wanted = points.T[spatial.ConvexHull(points.T).vertices].tolist()
        first = wanted.index(min(wanted))
        self.assertEqual(corners, wanted[first:] + wanted[:first])


class Algebra(Case):
    def test_products(self):
        shapes = [((5,), (5,)), ((0,), (0,)), ((3, 5), (5,)), ((5,), (5, 2)), ((3, 0), (0,))]
        self.agree("(dot(a, b), matmul(a, b))", lambda a, b: (a @ b, a @ b), [(noise(a), noise(b)) for a, b in shapes])
        shapes = [
            ((2, 3, 5), (2, 5, 4)),
            ((2, 3, 5), (5, 4)),
            ((5,), (2, 5, 4)),
            ((2, 6, 3, 5), (6, 5, 1)),
            ((0, 1, 2), (2,)),
        ]
        self.agree("matmul(a, b)", np.matmul, [(noise(a), noise(b)) for a, b in shapes], 1e-10)
        self.agree(
            "outer(a, b)", np.outer, [(noise(3), noise(4)), (noise(0), noise(1)), (np.array([inf, nan]), np.zeros(1))]
        )
        self.agree(
            "cross(a, b)", np.cross, [(noise(3), noise(3)), (noise((9, 3)), noise(3)), (noise((0, 3)), noise(3))]
        )
        self.fails("dot(a, b)", [noise(2), noise(3)], "inner extents are 2 and 3")
        self.fails("cross(a, a)", [noise(4)], "need 3")

    def test_norm(self):
        scaled = [noise(100) * scale for scale in (1e300, 1e-300, 1e-160, 1e154)] + [np.array([3, 4]) * 5e-324]
        self.agree("norm(a)", lambda a: np.float64(np.hypot.reduce(a, initial=0)), vectors() + scaled)
        singles = [(noise((9, 4)) * scale).astype(np.float32) for scale in (1, 1e30, 1e-30, 1e-20)]
        self.agree("norm(a, 0)", lambda a: np.linalg.norm(a.astype(float), axis=0).astype(np.float32), singles, 1e-6)
        self.agree("norm(a)", lambda a: np.hypot.reduce(abs(a)), [noise(5, complex) * 1e200, noise(5, complex)])

    def test_diagonals(self):
        def reference(a):
            return np.diagonal(a, 0, -2, -1), np.trace(a, 0, -2, -1), np.eye(*a.shape[-2:]), np.eye(2)

        body = "(diagonal(a), trace(a), eye(extent(a, -2), extent(a, -1)), eye(2))"
        self.agree(body, reference, [noise((3, 5)), noise((0, 0)), noise((4, 3, 2))])

    def matrices(self):
        """Lone ones around the block size, a complex one, and batches."""
        return [*(noise((n, n)) for n in SIDES), noise((66, 66), complex), noise((37, 5, 5)), noise((0, 2, 2))]

    def test_solve(self):
        def reference(a, b):
            return np.linalg.solve(a, b[..., None])[..., 0]

        cases = [(a, noise(a.shape[:-1], a.dtype)) for a in self.matrices()]
        cases += [
            (np.array([[1e-20, 1], [1, 1]]), np.array([1.0, 2])),
            (np.array([[0, 1e300], [1e300, 0]]), np.ones(2)),
        ]
        self.agree("solve(a, b)", reference, [*cases, (np.array([[nan, 1], [0, 1]]), np.full(2, nan))], 1e-8)
        self.agree(
            "solve(a, b)", reference, [(noise((99, 4, 4)), noise((99, 4)))], 1e-9, "a: f64[m, 4, 4], b: f64[m, 4]"
        )
        self.agree("solve(a, b)", np.linalg.solve, [(noise((n, n)), noise((n, 3))) for n in SIDES], 1e-8)
        self.fails(
            "solve(a, b)", [np.array([[1.0, 2], [2, 4]]), np.ones(2)], r"^\w+: 1:\d+: in `solve`: the matrix is singular"
        )
        self.fails("solve(a, b)", [np.zeros((3, 2, 2)), np.ones(2)], "the matrix is singular")
        self.fails("solve(a, b)", [np.zeros((3, 2)), np.ones(3)], "must be square")

    def test_inverse_and_determinant(self):
        self.agree("inverse(a)", np.linalg.inv, [noise((n, n)) for n in SIDES] + [noise((9, 3, 3))], 1e-8)
        awkward = [
            np.diag([1e300, 1e300, 1e-300, 1e-290]),
            np.diag([1e300, -1e300]),
            np.ones((3, 3)),
            np.array([[nan]]),
        ]
        self.agree("det(a)", np.linalg.det, [*self.matrices(), *awkward, np.array([[0, 1], [1, 0]])], 1e-10)

    def test_cholesky(self):
        cases = [a @ a.conj().swapaxes(-1, -2) + np.eye(a.shape[-1]) for a in self.matrices()]
        self.agree("cholesky(a)", np.linalg.cholesky, cases, 1e-8, absolute=1e-13)
        self.fails("cholesky(a)", [np.diag([1.0] * 65 + [-1])], "not positive definite, as row 65 shows")

    def test_qr(self):
        cases = [
            *self.matrices(),
            noise((70, 3)),
            noise((3, 70)),
            noise((4, 3)) * 1e200,
            np.zeros((3, 2)),
            noise((5, 4, 2)),
        ]
        self.agree("qr(a)", lambda a: tuple(np.linalg.qr(a)), cases, 1e-8, absolute=1e-12)

    def test_triangular_solves(self):
        def reference(a, b):
            return linalg.solve_triangular(a, b, lower=True), linalg.solve_triangular(a, b)

        cases = [(noise((n, n)) + n * np.eye(n), noise(shape)) for n in SIDES for shape in [n, (n, 2)]]
        self.agree("(solve_lower(a, b), solve_upper(a, b))", reference, cases, 1e-9)
        self.fails("solve_upper(a, b)", [np.diag([1.0, 0]), np.ones(2)], "singular")

    def test_tridiagonal_solve(self):
        def reference(a, b, c, d):
            return np.linalg.solve(np.diag(b) + np.diag(a, -1) + np.diag(c, 1), d) if b.size else d

        cases = [(noise(max(n - 1, 0)), noise(n), noise(max(n - 1, 0)), noise(n)) for n in SIDES]
        cases += [(np.ones(3), np.zeros(4), np.ones(3), noise((4, 2)))]
        self.agree("solve_tridiagonal(a, b, c, d)", reference, cases, 1e-8)
        self.fails("solve_tridiagonal(a, b, a, b)", [np.ones(1), np.ones(2)], "singular")


class ShapesAndSignals(Case):
    def test_linspace(self):
        cases = [(0.0, 1.0, n) for n in (0, 1, 2, 11)] + [(5.0, -3.0, 1000), (2.0, 2.0, 3), (1, 4, 4)]
        self.agree("linspace(a, b, c)", np.linspace, cases, absolute=1e-15)
        self.agree("linspace(-a, a, 5)", lambda a: a * np.linspace(-1, 1, 5), [1.5e308])

    def test_pad_roll_and_diff(self):
        def reference(a):
            return np.pad(a, 1), np.pad(a, [(0, 3), (2, 1)], "reflect"), np.pad(a, (1, 0), constant_values=7)

        self.agree("(pad(a, 1), pad(a, (0, 2), (3, 1), Mirror), pad(a, 1, 0, 7))", reference, [noise((3, 4))], 0)
        cases = [(v, shift) for v in vectors()[:9] for shift in (0, 1, -4, 10**15)]
        self.agree("(roll(a, b), diff(a), pad(a, 2))", lambda a, b: (np.roll(a, b), np.diff(a), np.pad(a, 2)), cases, 0)
        self.agree("(roll(a, 2, 0), diff(a, 0))", lambda a: (np.roll(a, 2, 0), np.diff(a, axis=0)), [noise((5, 3))], 0)
        self.fails("pad(a, -1)", [noise(5)], "negative")

    def test_stack_and_expand_dims(self):
        def reference(a):
            return np.stack([a, -a, a]), np.stack([a, -a], -1), a - np.expand_dims(a.mean(1), 1)

        body = "(stack((a, -a, a)), stack((a, -a), -1), a - expand_dims(mean(a), 1))"
        self.agree(body, reference, [noise((4, 3)), noise((0, 2))])

    def test_convolve(self):
        cases = [(noise(n), noise(k)) for n, k in [(1, 1), (50, 4), (50, 5), (4, 9), (6, 6), (300, 1)]]
        cases.append((np.array([1, 2, nan, 4, 5, 6]), np.array([inf, 1])))
        body = '(convolve(a, b), convolve(a, b, "same"), convolve(a, b, "valid"))'
        self.agree(
            body, lambda a, b: tuple(np.convolve(a, b, mode) for mode in ("full", "same", "valid")), cases, 1e-10
        )
        self.fails("convolve(a, a)", [noise(0)], "empty")

    def test_interp(self):
        tables = [(np.sort(noise(n)), noise(n)) for n in (1, 2, 40)] + [
            (np.array([0.0, 1, 1, 2]), np.array([0.0, 1, 5, 6]))
        ]
        self.agree("interp(a, b, c)", np.interp, [(x, *table) for x in vectors()[:9] for table in tables[1:]], 1e-10)
        self.agree("interp(0.5, a, b)", lambda a, b: np.interp(0.5, a, b), tables)

    def test_real_fourier_transforms(self):
        cases = [noise(n) for n in (1, 2, 7, 64, 90)] + [noise((3, 10))]
        self.agree("(rfft(a), irfft(rfft(a), extent(a, -1)))", lambda a: (np.fft.rfft(a), a), cases, absolute=1e-12)
        cases = [(noise((6, 2), complex), n) for n in (1, 4, 11, 20)]
        body = "(irfft(a, b, 0), irfft(a))"
        self.agree(body, lambda a, n: (np.fft.irfft(a, n, 0), np.fft.irfft(a)), cases, absolute=1e-12)


class Scalars(Case):
    def test_special_values(self):
        x = np.array([0.0, -0.0, 1, 2, 3, 20, -1, -2, -0.5, 0.5, 171.5, 172, 1e300, 1e-300, -1e-300, -200.5, inf, nan])
        references = special.gamma, special.gammaln, special.digamma, special.erfinv
        body = "(gamma(a), lgamma(a), digamma(a), erfinv(a))"
        self.agree(body, lambda a: tuple(f(a) for f in references), [x, x[:0]], 1e-14)
        self.agree(body, lambda a: tuple(f(a) for f in references), [random.random(99, np.float32)], 1e-6)
        self.agree("gamma(a)", lambda a: np.cumprod(np.maximum(a - 1, 1)), [np.arange(1.0, 23)], 0)

    def test_errors_are_within_those_of_the_manual(self):
        count = int(os.environ.get("ACCEL_TEST_COUNT", "150"))
        positive = np.concatenate(
            [random.uniform(0, high, count) for high in (1, 3, 25, 171)] + [10 ** random.uniform(-300, 0, count)]
        )
        near_one = 1 - 10 ** random.uniform(-16, 0, count)
        cases = [
            ("gamma", mpmath.gamma, np.concatenate([positive, -positive[positive < 170]]), 12),
            ("lgamma", mpmath.loggamma, np.concatenate([positive, 1 / positive]), 12),
            ("digamma", mpmath.digamma, np.concatenate([positive, 1 / positive]), 5),
            ("erfinv", mpmath.erfinv, np.concatenate([random.uniform(-1, 1, count), near_one]), 5),
        ]
        for name, reference, x, bound in cases:
            with mpmath.workdps(35):
                pairs = zip(Function(f"{name}(a)")(x)[0], map(reference, x), strict=True)
                worst = max(abs(found - wanted) / np.spacing(abs(float(wanted))) for found, wanted in pairs)
            self.assertLess(worst, bound, name)

    def test_random_numbers(self):
        body = "let i = iota(a); (random_uniform_f32(7, i), random_normal_f32(7, i), random_integer(7, i, -3i8, 4), random_integer(7, i, 0u64, 3 << 62))"
        uniform, normal, small, huge = Function(body)(LONG)
        self.assertEqual([uniform.dtype, normal.dtype, small.dtype], [np.float32, np.float32, np.int8])
        for sample, distribution in [(uniform, stats.uniform), (normal, stats.norm), (huge / (3 << 62), stats.uniform)]:
            self.assertGreater(stats.kstest(sample, distribution.cdf).pvalue, 0.01)
        values, counts = np.unique(small, return_counts=True)
        self.assertEqual(list(values), list(range(-3, 4)))
        self.assertGreater(stats.chisquare(counts).pvalue, 0.01)
        self.fails("random_integer(1, 0, a, a)", [3], "the range is empty")


if __name__ == "__main__":
    unittest.main()
