import numpy as np
from PIL import Image
from scipy import ndimage
from support import Example


def canny(image: np.ndarray, low: int, high: int) -> np.ndarray:
    binomial = np.array([1, 4, 6, 4, 1])
    blurred = ndimage.correlate(image.astype(np.int64), np.outer(binomial, binomial), mode="nearest") // 16
    dy, dx = (ndimage.sobel(blurred, axis, mode="nearest") for axis in (0, 1))
    strength = dx**2 + dy**2

    is_level, is_steep = 12 * abs(dy) <= 5 * abs(dx), 12 * abs(dx) <= 5 * abs(dy)
    step = np.array([np.where(is_level, 0, 1), np.select([is_level, is_steep], [1, 0], np.sign(dx * dy))])
    behind, ahead = (
        ndimage.map_coordinates(strength, np.indices(image.shape) + side * step, order=0, mode="nearest")
        for side in (-1, 1)
    )
    ridges = np.where((strength > behind) & (strength >= ahead), strength, 0)
    labels, _ = ndimage.label(ridges > (40 * low) ** 2, np.ones((3, 3)))
    return 255 * np.isin(labels, labels[ridges > (40 * high) ** 2])


def clouds(height: int, width: int) -> np.ndarray:
    noise = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(height, width)), 3)
    return np.asarray(128 + 127 * np.tanh(noise / noise.std()), np.uint8)


class Canny(Example):
    name = "canny"

    def check(self, file: str, *arguments: object) -> None:
        self.succeed(file, "--low", 20, "--high", 80, *arguments)
        image = self.picture(file)
        edges = canny(image, 20, 80)
        np.testing.assert_array_equal(self.picture("canny.png"), edges)
        self.assertTrue(canny(image, 80, 80).sum() < edges.sum() < canny(image, 20, 20).sum())

    def test_png_and_jpeg(self) -> None:
        for file in "clouds.png", "clouds.jpg":
            Image.fromarray(clouds(301, 403)).save(self.folder / file)
            self.check(file)

    def test_simulated_gpu(self) -> None:
        Image.fromarray(clouds(40, 50)).save(self.folder / "clouds.png")
        self.check("clouds.png", "--target", "ptx")

    def test_other_pictures(self) -> None:
        halves = np.zeros((8, 10, 4), np.uint8)
        halves[:, :5] = (0, 0, 255, 255)
        Image.fromarray(halves).save(self.folder / "blue and clear.png")
        self.succeed("blue and clear.png")
        self.assertEqual(np.count_nonzero(self.picture("canny.png"), axis=1).tolist(), [1] * 8)
        self.succeed()
        self.assertTrue(0.005 < self.picture("canny.png").mean() / 255 < 0.05)

    def test_bad_files(self) -> None:
        Image.fromarray(clouds(40, 50)).save(self.folder / "whole.png")
        (self.folder / "cut.png").write_bytes((self.folder / "whole.png").read_bytes()[:200])
        (self.folder / "text").write_text("hello")
        self.refuse("cannot read cut.png", "cut.png")
        self.refuse("neither a PNG nor a JPEG", "text")
        self.refuse("No such file", "missing.png")
        self.refuse("cannot write", "whole.png", "--output", "missing/edges.png")
