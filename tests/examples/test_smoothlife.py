import numpy as np
from PIL import Image
from scipy import ndimage, special
from support import Example


def step(field: np.ndarray, radius: float) -> np.ndarray:
    """With the neighbourhoods summed directly."""
    reach = np.arange(-int(radius) - 1, int(radius) + 2)
    inner, outer = (np.clip(r + 0.5 - np.hypot(*np.meshgrid(reach, reach)), 0, 1) for r in (radius / 3, radius))
    disc, ring = (ndimage.convolve(field, k / k.sum(), mode="wrap") for k in (inner, outer - inner))
    alive = special.expit(4 * (disc - 0.5) / 0.147)
    low, high = 0.278 + alive * (0.267 - 0.278), 0.365 + alive * (0.445 - 0.365)
    return special.expit(4 * (ring - low) / 0.028) * special.expit(4 * (high - ring) / 0.028)


class SmoothLife(Example):
    name = "smoothlife"

    def test_against_direct_convolution(self) -> None:
        start = np.kron(np.random.default_rng(3).random((6, 8)) < 0.35, np.full((5, 5), 255)).astype(np.uint8)
        Image.fromarray(start).save(self.folder / "start.png")
        wanted = step(step(start / 255, 6), 6)
        self.assertGreater(wanted.std(), 0.2)
        for target in ("native", "ptx"):
            self.succeed("start.png", "--radius", 6, "--steps", 2, "--target", target)
            green = self.frames("smoothlife.gif")[1, :, :, 1]
            np.testing.assert_allclose(green, 16 + 225 * wanted * (2 - wanted), atol=2.5)

    def test_life_goes_on_by_default(self) -> None:
        self.assertTrue(0.02 < self.figure("share alive", self.succeed()) < 0.6)
        frames = self.frames("smoothlife.gif")
        self.assertEqual(frames.shape, (200, 384, 384, 3))
        self.assertGreater((frames[-1] != frames[-11]).mean(), 0.02)
