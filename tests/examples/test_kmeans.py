import julia_support
import numpy as np
from scipy.cluster.vq import kmeans2, vq


class KMeans(julia_support.JuliaExample):
    name = "kmeans"

    def test_blobs_are_found(self) -> None:
        output = self.succeed("--points", 8000)
        self.assertEqual(output.count(": 1000 points"), 8)
        # Each of four coordinates has variance 1.
        self.assertAlmostEqual(self.figure("inertia", output) / 8000, 4, delta=0.1)

    def test_against_scipy(self) -> None:
        for target, count in (("native", 500), ("ptx", 40)):
            points = np.random.default_rng(1).normal(size=(count, 3))
            np.savetxt(self.folder / "points.tsv", points, delimiter="\t", header="x\ty\tz", comments="")
            first = points[:1]
            while len(first) < 4:
                first = np.vstack([first, points[np.argmax(vq(points, first)[1])]])
            centres, labels = kmeans2(points, first, iter=300, minit="matrix")

            output = self.succeed("points.tsv", "--clusters", 4, "--save", "labels.txt", "--target", target)
            np.testing.assert_array_equal(self.table("labels.txt")[:, 0], labels + 1)
            self.assertAlmostEqual(self.figure("inertia", output), np.sum((points - centres[labels]) ** 2))

    def test_bad_files(self) -> None:
        for text, words in (
            ("1 2\n\n3\n", "bad.txt:3: there are 1 numbers, but 2 above"),
            ("1 2\n3 x\n", 'bad.txt:2: "x" is not a finite number'),
            ("# nothing\n", "bad.txt has no data"),
            ("1 2\n", "only 1 points"),
        ):
            (self.folder / "bad.txt").write_text(text)
            self.refuse(words, "bad.txt")
