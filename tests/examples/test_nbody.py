import julia_support
import numpy as np
from scipy.integrate import solve_ivp
from scipy.spatial.distance import pdist

SOFTENING = 0.05


def energy(bodies: np.ndarray) -> float:
    masses = bodies[:, 6]
    products = np.outer(masses, masses)[np.triu_indices(len(masses), 1)]
    binding = np.sum(products / np.hypot(pdist(bodies[:, :3]), SOFTENING))
    return float(masses @ np.sum(bodies[:, 3:6] ** 2, axis=1) / 2 - binding)


class NBody(julia_support.JuliaExample):
    name = "nbody"

    def test_galaxies_keep_their_energy(self) -> None:
        output = self.succeed("--bodies", 400, "--save", "bodies.txt")
        after = self.figure("energy after", output)
        self.assertAlmostEqual(after / energy(self.table("bodies.txt")), 1, delta=1e-10)
        self.assertAlmostEqual(after / self.figure("energy before", output), 1, delta=1e-3)
        self.assertGreater(np.sum(self.picture("nbody.png")[..., 2] > 200), 200)

    def test_orbits(self) -> None:
        bodies = np.random.default_rng(1).uniform(0.1, 2, size=(5, 7))
        np.savetxt(self.folder / "start.csv", bodies, delimiter=",", newline="\r\n", header="x y z vx vy vz mass")

        def rates(_: float, state: np.ndarray) -> np.ndarray:
            positions, velocities = state.reshape(2, -1, 3)
            offsets = positions - positions[:, None]
            pulls = bodies[:, 6] / (np.sum(offsets**2, axis=2) + SOFTENING**2) ** 1.5
            return np.append(velocities, np.einsum("ij,ijk->ik", pulls, offsets))

        end = solve_ivp(rates, (0, 0.05), np.append(bodies[:, :3], bodies[:, 3:6]), rtol=1e-10, atol=1e-12).y[:, -1]
        for target in ("native", "ptx"):
            self.succeed("start.csv", "--steps=25", "--dt=0.002", "--side=20", "--save=end.txt", "--target", target)
            np.testing.assert_allclose(self.table("end.txt")[:, :6], np.hstack(end.reshape(2, -1, 3)), atol=1e-4)

    def test_bad_file(self) -> None:
        (self.folder / "short.txt").write_text("1 2 3\n")
        self.refuse("a body needs 7 numbers", "short.txt")
        self.refuse("No such file", "missing.txt")
