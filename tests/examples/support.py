"""Runs the examples, which `scripts/test examples` has built in $ACCEL_EXAMPLES, with a simulated GPU as `ptx`."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence


class Example(unittest.TestCase):
    """Each test works in an empty folder."""

    name: str

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def command(self) -> list[str]:
        return [str(Path(os.environ["ACCEL_EXAMPLES"], self.name))]

    def launch(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [*self.command(), *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=300, check=False)

    def succeed(self, *arguments: object) -> str:
        """What it prints."""
        run = self.launch(*arguments)
        self.assertEqual((run.returncode, run.stderr), (0, ""), run.stdout)
        return run.stdout

    def refuse(self, words: str, *arguments: object) -> None:
        run = self.launch(*arguments)
        self.assertEqual(run.returncode, 1, run.stderr)
        self.assertIn(words, run.stderr)

    def figure(self, label: str, output: str) -> float:
        """The number that follows `label` and a colon."""
        found = re.search(rf"{re.escape(label)}: (\S+)", output)
        assert found, f"there is no {label} in:\n{output}"
        return float(found[1])

    def table(self, name: str) -> np.ndarray:
        return np.loadtxt(self.folder / name, ndmin=2)

    def picture(self, name: str) -> np.ndarray:
        with Image.open(self.folder / name) as image:
            return np.asarray(image)

    def frames(self, name: str) -> np.ndarray:
        """Of an animation, in RGB."""
        with Image.open(self.folder / name) as image:
            return np.stack([np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)])
