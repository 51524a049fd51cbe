import numpy as np
from scipy.spatial import ConvexHull
from support import Example


class Quickhull(Example):
    name = "quickhull"

    def hull(self, points: np.ndarray, *arguments: object) -> list[list[float]]:
        np.savetxt(self.folder / "points.csv", points, delimiter=",", newline="\r\n", header="x,y")
        self.succeed("points.csv", "--output", "hull", *arguments)
        return list(self.table("hull").tolist())

    def check(self, points: np.ndarray, *arguments: object) -> None:
        corners = points[ConvexHull(points).vertices].tolist()
        first = corners.index(min(corners))
        self.assertEqual(self.hull(points, *arguments), corners[first:] + corners[:first])

    def test_native(self) -> None:
        points = np.random.default_rng(1).normal(size=(20_000, 2))
        self.check(points)
        self.check(points[:500] / np.hypot(*points[:500].T)[:, None])
        self.check(np.indices((9, 7), float).reshape(2, -1).T)
        self.assertAlmostEqual(self.figure("area", self.succeed()), np.pi, delta=0.002)

    def test_simulated_gpu(self) -> None:
        self.check(np.random.default_rng(1).normal(size=(500, 2)), "--target", "ptx")

    def test_line_and_point(self) -> None:
        self.assertEqual(self.hull(np.array([[1, 2], [3, 6], [0, 0], [3, 6]])), [[0, 0], [3, 6]])
        self.assertEqual(self.hull(np.array([[1, 2], [1, 2]])), [[1, 2]])
