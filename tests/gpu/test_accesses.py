"""Kernels read and write several elements at once where addresses allow. The results must not show whether they did."""

import numpy as np
from binding import ASSEMBLY, Array, Program, Target
from support import GpuTest

TYPES = {"u8": np.uint8, "i16": np.int16, "f16": np.float16, "f32": np.float32, "f64": np.float64}


class Accesses(GpuTest):
    def misaligned(self, x: np.ndarray) -> Array:
        """`x` on the device, one element past the start of an allocation."""
        stored = self.target.create(np.append(x.flat[0], x))
        return self.target.wrap(x, stored.address + x.itemsize, stored)

    def check_at_any_alignment(self, source: str, *inputs: np.ndarray, tolerance: float = 1e-5) -> None:
        program = self.build(source)
        aligned = program(*inputs)
        for got, wanted in zip(aligned, Program(Target("interp"), source)(*inputs), strict=True):
            if got.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * np.abs(wanted).max())
            else:
                np.testing.assert_array_equal(got, wanted)
        outputs = [
            self.misaligned(np.zeros_like(output)) if output.ndim else np.zeros_like(output) for output in aligned
        ]
        program.run_into([self.misaligned(x) for x in inputs], outputs)
        for output, wanted in zip(outputs, aligned):
            self.assertEqual(Array.wrap(output).read().tobytes(), wanted.tobytes())

    def noise(self, shape: int | tuple[int, ...], name: str) -> np.ndarray:
        return (self.random.random(shape) * (1 if name[0] == "f" else 100)).astype(TYPES[name])

    def test_maps_folds_scans_and_filters_of_each_width(self) -> None:
        for name in ["u8", "i16", "f32", "f64"]:
            for body in ["(x + x, x > x[0])", "sum(x)", "scanl1(+, x)", "filter(|v| v > x[0], x)"]:
                with self.subTest(name=name, body=body):
                    self.check_at_any_alignment(f"pub fn main(x: {name}[n]) {{ {body} }}", self.noise(9001, name))

    def test_rows(self) -> None:
        for body in ["x - x[0]", "sum(x, 1)", "scanl1(+, x)", "generate(m, |i| x[i] / sum(x[i]))"]:
            for shape in [(9, 300), (3, 1201)]:
                with self.subTest(body=body, shape=shape):
                    source = f"pub fn main(x: f32[m, n]) {{ {body} }}"
                    self.check_at_any_alignment(source, self.noise(shape, "f32"))

    def test_a_scan_that_chooses_the_row_to_read(self) -> None:
        source = """pub fn main(k: i16[n], x: f32[m, n]) {
            let rows = scanl1(+, i64(k)) % m;
            generate(n, |j| x[rows[j], j])
        }"""
        self.check_at_any_alignment(source, self.noise(3000, "i16"), self.noise((3, 3000), "f32"))

    def test_costly_elements_are_prefetched(self) -> None:
        source = "pub fn main(x: f32[n], y: i16[n]) { exp(x) + sin(f32(y)) }"
        self.check_at_any_alignment(source, self.noise(7001 * self.scale, "f32"), self.noise(7001 * self.scale, "i16"))

    def test_histograms_and_sorts(self) -> None:
        for body in ["permute(+, fill(100, 0i32), x, 1)", "sort(x)"]:
            self.check_at_any_alignment(f"pub fn main(x: i16[n]) {{ {body} }}", self.noise(9001, "i16"))

    def test_products(self) -> None:
        for name, body, (m, k, n), tolerance in [
            ("f32", "matmul(a, b)", (70, 40, 72), 1e-5),
            ("f64", "matmul(a, b)", (65, 19, 67), 1e-12),
            ("f16", "matmul(a, b)", (260, 40, 136), 2e-3),
            ("f16", "matmul(f32(a), f32(b))", (30, 301, 27), 1e-5),
            ("f16", "transpose(matmul(transpose(b), transpose(a)))", (40, 72, 32), 2e-3),
        ]:
            with self.subTest(name=name, body=body):
                source = f"pub fn main(a: {name}[m, k], b: {name}[k, n]) {{ {body} }}"
                a, b = self.noise((m * self.scale, k), name), self.noise((k, n), name)
                wanted = a.astype(float) @ b.astype(float)
                program = self.build(source)
                [aligned] = program(a, b)
                np.testing.assert_allclose(aligned, wanted, rtol=tolerance)
                self.check(program, [self.misaligned(a), self.misaligned(b)], aligned)

    def test_fast_math_uses_the_hardware(self) -> None:
        functions = ["exp", "exp2", "log", "log2", "log10", "sin", "cos"]
        program = self.build(
            f"pub fn main(x: f32[n]) {{ ({', '.join(f'{name}(x)' for name in functions)}) }}", "math=fast"
        )
        self.assertIn("ex2.approx", program.explain(ASSEMBLY))
        x = np.linspace(0.01, 80, 300, dtype=np.float32)
        for name, got in zip(functions, program(x), strict=True):
            np.testing.assert_allclose(got, getattr(np, name)(x.astype(float)), rtol=1e-5, atol=2e-6, err_msg=name)
