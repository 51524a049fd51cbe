import numpy as np
from support import Example


class Regression(Example):
    name = "regression"

    def test_the_default_finds_the_sine(self) -> None:
        self.assertEqual(self.figure("calls of OpenBLAS", self.succeed()), 3)
        x, y, deviation = self.table("regression.txt").T
        self.assertLess(np.max(abs(y - np.sin(x)) / deviation), 4)
        self.assertLess(deviation.max(), 0.1)

    def test_the_library_and_the_fallbacks_agree_with_numpy(self) -> None:
        x, y = np.random.default_rng(5).normal(size=(2, 13))
        np.savetxt(self.folder / "points.txt", np.stack([x, y], 1))
        places = np.linspace(x.min(), x.max(), 7)
        own, cross = (np.exp(-0.5 * np.subtract.outer(each, x) ** 2) for each in (x, places))
        weights = np.linalg.solve(own + 0.2**2 * np.eye(len(x)), cross.T).T
        wanted = np.stack([places, weights @ y, np.sqrt(1 - (weights * cross).sum(1))], 1)
        runs = [("native", "openblas", 3), ("interp", "openblas", 3), ("native", "fallback", 0), ("ptx", "openblas", 0)]
        for target, solver, calls in runs:
            output = self.succeed("points.txt", "--places", 7, "--target", target, "--solver", solver)
            self.assertEqual(self.figure("calls of OpenBLAS", output), calls)
            np.testing.assert_allclose(self.table("regression.txt"), wanted, atol=1e-10)

    def test_a_failure_of_lapack_is_reported(self) -> None:
        (self.folder / "twice.txt").write_text("1 2\n1 3\n")
        self.refuse("`cholesky` failed: the matrix is not positive definite", "twice.txt", "--noise", 0)
