import numpy as np
from support import Example

SPHERES = np.array(
    [[0, 1, 0, 1, 1, 0.2, 0.2, 0.6], [1.6, 0.5, -1, 0.5, 0.1, 0.9, 0.3, 0], [-2, 1.5, 1, 0.8, 1, 1, 1, 1]]
)
SUN = np.array([-2, 3, -1]) / np.sqrt(14)


def distances(origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """For each ray, to each sphere and then to the floor."""
    offsets = origins[:, None] - SPHERES[:, :3]
    b, c = 2 * np.einsum("rsk,rk->rs", offsets, directions), (offsets**2).sum(-1) - SPHERES[:, 3] ** 2
    with np.errstate(all="ignore"):
        found = np.column_stack([(-b - np.sqrt(b * b - 4 * c)) / 2, -origins[:, 1] / directions[:, 1]])
    return np.where(found > 0, found, np.inf)


def trace(origins: np.ndarray, directions: np.ndarray, bounces: int) -> np.ndarray:
    colours = [0.8, 0.85, 0.95] - abs(directions[:, [1]]) * [0.7, 0.55, 0.2]
    found = distances(origins, directions)
    hit = found.min(1) < 60
    which, directions = found[hit].argmin(1), directions[hit]
    points = origins[hit] + found[hit].min(1, keepdims=True) * directions

    rows, is_floor = SPHERES[which % len(SPHERES)], (which == len(SPHERES))[:, None]
    normals = np.where(is_floor, [0, 1, 0], (points - rows[:, :3]) / rows[:, [3]])
    paint = np.where(is_floor, np.where(np.floor(points[:, ::2]).sum(1, keepdims=True) % 2, 0.15, 0.8), rows[:, 4:7])
    mirror = np.where(is_floor, 0.25, rows[:, [7]])
    points += 0.002 * normals
    reflected = directions - 2 * (directions * normals).sum(1, keepdims=True) * normals
    lit = np.isinf(distances(points, np.broadcast_to(SUN, points.shape))).all(1, keepdims=True)
    colours[hit] = (1 - mirror) * paint * (0.15 + 0.85 * lit * (normals @ SUN).clip(0)[:, None])
    colours[hit] += lit * (reflected @ SUN).clip(0)[:, None] ** 80
    if bounces > 0:
        colours[hit] += mirror * trace(points, reflected, bounces - 1)
    return colours


def render(width: int, bounces: int) -> np.ndarray:
    height = width * 3 // 4
    y, x = (np.indices((2 * height, 2 * width)).reshape(2, -1) + 0.5) / 2
    ahead = np.column_stack([x / width - 0.5, (0.3 * height - y) / width, np.ones_like(x)])
    ahead /= np.linalg.norm(ahead, axis=1, keepdims=True)
    samples = trace(np.broadcast_to([0.37, 2.03, -7.11], ahead.shape), ahead, bounces)
    return np.floor(255 * np.sqrt(samples.reshape(height, 2, width, 2, 3).mean((1, 3))).clip(0, 1))


class RayTracer(Example):
    name = "raytracer"

    def check(self, width: int, *arguments: object) -> None:
        np.savetxt(self.folder / "scene.csv", SPHERES, delimiter=",", header="x,y,z,radius,r,g,b,mirror", comments="")
        self.succeed("scene.csv", "--width", width, "--bounces", 3, *arguments)
        # Rounding may put a ray on the other side of an edge.
        wrong = (abs(self.picture("raytracer.png") - render(width, 3)) > 1).any(-1)
        self.assertLess(wrong.mean(), 0.002)

    def test_native(self) -> None:
        self.check(201)

    def test_simulated_gpu(self) -> None:
        self.check(33, "--target", "ptx")

    def test_own_scene(self) -> None:
        self.succeed()
        self.assertEqual(self.picture("raytracer.png").shape, (960, 1280, 3))
