"""Exports libraries, and links and runs C programs with them, in a folder of each test's own."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

DOT = "pub fn dot(xs: f32[n], ys: f32[n]) { sum(xs * ys) }"
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
SYSTEM_LIBRARIES = ["-lpthread", "-lm", "-ldl"]
PRELUDE = r"""
#define _GNU_SOURCE 1
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
enum { LONG = 1 << 22 };
static inline int thread_count(void) {
    int count = -2;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}
"""


class ExportTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="an export ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def run_here(self, *words, status=0):
        environment = {**os.environ, "ACCELERATE_LLVM_NATIVE_THREADS": "3"}
        run = subprocess.run(
            words, capture_output=True, text=True, cwd=self.folder, env=environment, timeout=300, check=False
        )
        self.assertEqual(run.returncode, status, f"{words}\n{run.stdout}{run.stderr}")
        return run.stdout + run.stderr

    def export(self, name, source, *flags, status=0):
        (self.folder / f"{name}.acc").write_text(source)
        return self.run_here("accel", "export", f"{name}.acc", "--out", "out", *flags, status=status)

    def run_c(self, headers, body, *libraries, before=""):
        includes = "".join(f'#include "{header}.h"\n' for header in headers)
        (self.folder / "main.c").write_text(f"{PRELUDE}{includes}{before}\nint main(void) {{ {body} return 0; }}\n")
        self.run_here("cc", "-std=c11", *WARNINGS, "main.c", "-Iout", *libraries, *SYSTEM_LIBRARIES, "-o", "main")
        return self.run_here("./main")
