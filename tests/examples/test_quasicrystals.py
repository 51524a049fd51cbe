import subprocess

import julia_support
import numpy as np

COLOURS = np.array([(10, 10, 60), (20, 120, 160), (250, 220, 120), (255, 255, 255)])


class Quasicrystals(julia_support.JuliaExample):
    name = "quasicrystals"

    def compare(self, side: int, waves: int, count: int) -> None:
        frames = self.frames("quasicrystals.gif")
        self.assertEqual(frames.shape, (count, side, side, 3))
        y, x = (np.mgrid[:side, :side] - (side - 1) / 2) * 2 * np.pi / 24
        for k in (0, count - 1):
            angles, phase = np.pi * np.arange(waves) / waves, 2 * np.pi * k / count
            height = sum(1 + np.cos(x * np.cos(a) + y * np.sin(a) + phase) for a in angles) / 2
            shade = 1 - abs(height % 2 - 1)
            expected = np.stack([np.interp(3 * shade, range(4), channel) for channel in COLOURS.T], axis=-1)
            np.testing.assert_allclose(frames[k], expected, atol=2.5)

    def test_no_arguments(self) -> None:
        self.succeed()
        self.compare(400, 7, 40)

    def test_simulated_gpu(self) -> None:
        self.succeed("--side", 15, "--waves", 5, "--frames", 3, "--target=ptx")
        self.compare(15, 5, 3)

    def test_command_line(self) -> None:
        self.assertRegex(self.succeed("--help"), r"--waves +how many waves \[7\]\n")
        self.refuse('unexpected argument "--sid"', "--sid", 8)
        self.refuse("--side needs a value", "--side")
        self.refuse("native", "--target", "abacus")
        self.refuse('"missing/out.gif": No such file', "--output", "missing/out.gif")

    def test_as_a_script(self) -> None:
        command = [*julia_support.JULIA, str(self.script()), "--side=8.5"]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual((run.returncode, run.stderr), (1, '--side takes an integer from 1 to 8192, not "8.5"\n'))
