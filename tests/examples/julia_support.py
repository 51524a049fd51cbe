"""Runs the Julia examples, all in one process."""

import atexit
import functools
import os
import shutil
import subprocess
import unittest
from pathlib import Path

import numpy as np
from support import Example

ROOT = Path(__file__).parents[2]
# Their Julia code runs once, and on little data, so that compiling it would only take longer.
FLAGS = ["--startup-file=no", "--compile=min", "--compiled-modules=existing"]
JULIA = ["julia", *FLAGS, f"--project={ROOT}/bindings/julia"]


@functools.cache
def server() -> subprocess.Popen[str]:
    script = Path(__file__).with_name("serve.jl")
    process = subprocess.Popen([*JULIA, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(process.communicate)
    return process


@unittest.skipUnless(shutil.which("julia") or os.environ.get("CI"), "Julia is missing")
class JuliaExample(Example):
    def script(self) -> Path:
        return ROOT / "examples" / self.name / f"{self.name}.jl"

    def launch(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        process, request = server(), [str(part) for part in (self.folder, self.script(), *arguments)]
        print("\0".join(request), file=process.stdin, flush=True)
        assert process.stdout
        status = int(process.stdout.readline())
        printed = [(self.folder / name).read_text() for name in (".stdout", ".stderr")]
        return subprocess.CompletedProcess(request, status, printed[0], printed[1])

    def random_edges(self, nodes: int, count: int) -> np.ndarray:
        """Saves them untidily in edges.txt. They repeat and loop, and every node has some."""
        edges = np.random.default_rng(1).integers(nodes, size=(count, 2))
        edges = np.unique(edges, return_inverse=True)[1].reshape(-1, 2)
        styles = ["{} {}\r\n", "{}\t{}\n", "{}, {}, 0.5\r\n\r\n", '"{}";"{}" # a remark\n']
        lines = [styles[k % len(styles)].format(*edge) for k, edge in enumerate(edges)]
        (self.folder / "edges.txt").write_bytes("".join(["\ufeff% a comment\r\nfrom,to\r\n", *lines]).encode())
        return edges

    def by_node(self, name: str) -> np.ndarray:
        table = self.table(name)
        return table[np.argsort(table[:, 0]), 1]
