import numpy as np
from support import Example


class Mandelbrot(Example):
    """The example itself compares each pixel with a C loop's."""

    name = "mandelbrot"

    def test_area(self) -> None:
        for target, width in ("native", 800), ("ptx", 60):
            self.succeed("--target", target, "set.png", width)
            area = np.count_nonzero(self.picture("set.png") == 255) * (3.2 / width) ** 2
            self.assertAlmostEqual(area, 1.51, delta=0.06)
