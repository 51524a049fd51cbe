import numpy as np
from scipy import io, sparse
from scipy.sparse.linalg import spsolve
from support import Example


def positive_definite(n: int) -> sparse.csr_array:
    root = sparse.random_array((n, n), density=3 / n, rng=1)
    return sparse.csr_array(root @ root.T + sparse.eye_array(n))


class ConjugateGradients(Example):
    name = "cg"

    def check(self, matrix: sparse.csr_array, *arguments: object) -> None:
        self.succeed("--tolerance", 1e-12, "--output", "x", *arguments)
        np.testing.assert_allclose(self.table("x")[:, 0], spsolve(matrix, np.ones(matrix.shape[0])), atol=1e-9)

    def test_files(self) -> None:
        matrix, file = positive_definite(1000), self.folder / "a.mtx"
        for symmetry in "symmetric", "general":
            io.mmwrite(file, matrix, comment="two lines\nof comment", symmetry=symmetry)
            file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n").replace(b"comment\r\n", b"comment\r\n\r\n"))
            self.check(matrix, file)

    def test_poisson(self) -> None:
        line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(30, 30))
        self.check(sparse.csr_array(sparse.kronsum(line, line)), "--side", 30)
        self.assertLess(self.figure("residual", self.succeed()), 1e-8)

    def test_simulated_gpu(self) -> None:
        io.mmwrite(self.folder / "a.mtx", positive_definite(40))
        self.check(positive_definite(40), "a.mtx", "--target", "ptx")

    def test_failures(self) -> None:
        io.mmwrite(self.folder / "skew.mtx", sparse.coo_array([[2.0, 1], [0, 2]]))
        (self.folder / "cut.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 1\n")
        self.refuse("not symmetric", "skew.mtx")
        self.refuse("cannot load the matrix", "cut.mtx")
        self.refuse("not converged", "--limit", 3)
