import numpy as np
from PIL import Image
from scipy import ndimage
from support import Example


class HighPass(Example):
    name = "highpass"

    def compare(self, name: str, sigma: float, gain: float) -> None:
        """With the picture less its blur, which SciPy sums directly."""
        image = self.picture(name).astype(float)
        detail = image - ndimage.gaussian_filter(image, (sigma, sigma, 0), mode="mirror", truncate=6)
        np.testing.assert_allclose(self.picture("highpass.png"), np.clip(128 + gain * detail, 0, 255), atol=0.6)

    def test_the_test_card(self) -> None:
        self.succeed()
        self.compare("highpass-input.png", 8, 6)

    def test_a_picture_of_odd_size(self) -> None:
        Image.fromarray(np.random.default_rng(4).integers(0, 256, (13, 21, 3), np.uint8)).save(self.folder / "in.png")
        for target in ("native", "ptx"):
            self.succeed("in.png", "--sigma", 2, "--gain", 1.5, "--target", target)
            self.compare("in.png", 2, 1.5)
