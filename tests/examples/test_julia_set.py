import julia_support
import numpy as np

COLOURS = np.array([(0, 5, 30), (30, 80, 170), (235, 245, 255), (255, 165, 0), (110, 10, 30)])


class JuliaSet(julia_support.JuliaExample):
    name = "julia_set"

    def compare(self, width: int, height: int, c: complex, limit: int, every: int) -> None:
        picture = self.picture("julia_set.png")
        self.assertEqual(picture.shape, (height, width, 3))
        row, column = np.mgrid[:height:every, :width:every]
        z = (column - (width - 1) / 2 + 1j * ((height - 1) / 2 - row)) * 3.2 / width
        steps = np.zeros(z.shape)
        for _ in range(limit):
            going = abs(z) < 16
            z[going] = z[going] ** 2 + c
            steps += going
        smooth = steps + 3 - np.log2(np.log2(np.maximum(abs(z), 16) ** 2))
        shade = np.where(steps < limit, np.sqrt(np.clip(smooth / limit, 0, 1)), 1)
        expected = np.stack([np.interp(4 * shade, range(5), channel) for channel in COLOURS.T], axis=-1)
        # The longest orbits are chaotic.
        self.assertGreater(np.mean(abs(picture[::every, ::every] - expected) < 3), 0.99)

    def test_no_arguments(self) -> None:
        self.succeed()
        self.compare(1600, 1000, -0.8 + 0.156j, 600, every=13)

    def test_simulated_gpu(self) -> None:
        self.succeed("--width=21", "--height=13", "--real=-0.1", "--imaginary=0.75", "--limit=30", "--target=ptx")
        self.compare(21, 13, -0.1 + 0.75j, 30, every=1)
