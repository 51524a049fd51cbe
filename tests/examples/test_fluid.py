from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from support import Example


def smoke_in_frames(side: int, frames: int) -> Iterator[np.ndarray]:
    cells = np.indices((side, side))
    flow, smoke, pressure = np.zeros((2, side, side)), np.zeros((side, side)), np.zeros((side, side))
    for time in range(6 * frames):
        upstream = cells - flow
        smoke, *moved = (ndimage.map_coordinates(field, upstream, order=1, mode="nearest") for field in (smoke, *flow))
        y, x = cells[0] / side - 0.9, cells[1] / side - 0.5 - 0.03 * np.sin(0.06 * time)
        smoke = np.maximum(0.997 * smoke, np.exp(-900 * (x**2 + y**2)))
        flow = np.array([moved[0] - 0.0004 * side * smoke, moved[1]])
        flow[0, -1] = flow[1, :, -1] = 0
        divergence = np.diff(flow[0], axis=0, prepend=0) + np.diff(flow[1], axis=1, prepend=0)
        for _ in range(30):
            pressure = pressure + (ndimage.laplace(pressure, mode="nearest") - divergence) / 4
        flow[0, :-1] -= np.diff(pressure, axis=0)
        flow[1, :, :-1] -= np.diff(pressure, axis=1)
        if time % 6 == 5:
            yield smoke


class Fluid(Example):
    name = "fluid"

    def check(self, side: int, frames: int, *arguments: object) -> None:
        self.succeed("--side", side, "--frames", frames, *arguments)
        shades = np.floor(255 * np.sqrt(list(smoke_in_frames(side, frames))))
        colours = np.clip(2 * shades[..., None] - [0, 128, 256], 0, 255)
        np.testing.assert_allclose(self.frames("fluid.gif"), colours, atol=2)

    def test_native(self) -> None:
        self.check(75, 10)

    def test_simulated_gpu(self) -> None:
        self.check(20, 2, "--target", "ptx")

    def test_smoke_rises(self) -> None:
        self.succeed()
        first, *_, last = (ndimage.center_of_mass(frame)[0] for frame in self.frames("fluid.gif"))
        self.assertTrue(first > 220 and last < 150, (first, last))
