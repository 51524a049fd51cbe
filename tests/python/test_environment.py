"""What ACCEL_CACHE_DIR, ACCEL_TRACE and ACCEL_PERF_MAP do. Each case starts processes, which read them."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

# Builds and runs a program for each factor in its arguments, on a strided input, and checks the answers.
USER = r"""
import ctypes as c, os, sys
accel = c.CDLL(os.environ["ACCEL_LIB"])
def make(function, *arguments):
    handle = c.c_void_p()
    assert getattr(accel, function)(*arguments, c.byref(handle), None) == 0, function
    return handle
exec(os.environ.get("FIRST", ""))
target, total, n = make("acc_target_create", b"native:threads=2"), c.c_int64(), 1 << 21
# Column-major, so that each run copies it.
memory, pair = (c.c_int64 * n).from_buffer_copy(n * (1).to_bytes(8, "little")), c.c_int64 * 2
ones = make("acc_array_wrap", 5, 2, pair(2048, 1024), pair(1, 2048), memory)
result = make("acc_array_wrap", 5, 0, None, None, c.byref(total))
def run(factor):
    source = f"pub fn scaled(xs: i64[_, _]) {{ sum(flatten(xs) * {factor}) }}".encode()
    program = make("acc_program_build", target, source, os.environ.get("OPTIONS", "").encode())
    assert accel.acc_run_into(program, c.byref(ones), c.c_size_t(1), c.byref(result), c.c_size_t(1), None) == 0
    assert total.value == n * int(factor)
for factor in sys.argv[1:]:
    run(factor)
exec(os.environ.get("LAST", ""))
"""

# For `LAST`: builds a scan of rows, whose version for few and long ones is deferred. `scan` returns a status.
SCANS = r"""
source = b"pub fn f(n: i64) { scanl1(+, fill((2, n), 1) + n)[1, n - 1] }"
program = make("acc_program_build", target, source, os.environ.get("OPTIONS", "").encode())
def scan(length):
    n = c.c_int64(length)
    argument = make("acc_array_wrap", 5, 0, None, None, c.byref(n))
    status = accel.acc_run_into(program, c.byref(argument), c.c_size_t(1), c.byref(result), c.c_size_t(1), None)
    assert status or total.value == length * (length + 1)
    return status
"""


class Environment(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.cache, self.trace = self.folder / "cache", self.folder / "trace.json"

    def start(self, *factors: int, **variables: object) -> "subprocess.Popen[str]":
        settings = {"ACCEL_CACHE_DIR": self.cache, "ACCEL_TRACE": self.trace, "HOME": self.folder, **variables}
        environment = {**os.environ, "XDG_CACHE_HOME": "", **{name: str(value) for name, value in settings.items()}}
        command = [sys.executable, "-c", USER, *map(str, factors)]
        return subprocess.Popen(command, env=environment, cwd=self.folder, stderr=subprocess.PIPE, text=True)

    def finish(self, process: "subprocess.Popen[str]") -> None:
        self.assertEqual((process.communicate()[1], process.returncode), ("", 0))

    def events(self, category: str, path: Path | None = None) -> list[dict[str, Any]]:
        return [event for event in json.loads((path or self.trace).read_text()) if event["cat"] == category]

    def compilations(self, *factors: int, **variables: object) -> int:
        self.finish(self.start(*factors, **variables))
        return sum(event["name"] == "generate code" for event in self.events("build"))

    def test_a_second_process_compiles_only_what_is_new(self) -> None:
        self.assertEqual(self.compilations(3, 5), 2)
        self.assertEqual(self.compilations(3, 5, 7), 1)
        self.assertEqual(self.compilations(3, OPTIONS="fusion=off"), 1)
        for entry in self.cache.glob("*.accel"):
            entry.write_bytes(entry.read_bytes()[:-100] + bytes(100 * [7]))
        self.assertEqual([self.compilations(3), self.compilations(3)], [1, 0])

    def test_a_second_process_neither_reads_the_source_nor_optimises(self) -> None:
        for expected in {"read the source", "optimise"}, set():
            self.compilations(3)
            names = {event["name"] for event in self.events("build")}
            self.assertEqual(names & {"read the source", "optimise"}, expected)
        # Another source with the same IR finds the code.
        self.assertEqual(self.compilations(LAST="run('3 ')"), 0)

    def test_live_programs_share_their_code_without_the_disk(self) -> None:
        self.assertEqual(self.compilations(3, LAST="run('3 ')", ACCEL_CACHE_DIR="off"), 1)
        self.assertEqual(list(self.folder.iterdir()), [self.trace])

    def test_a_version_for_unusual_sizes_is_compiled_once_when_a_run_needs_it(self) -> None:
        short, long = SCANS + "assert scan(9) == 0", SCANS + "assert scan(99999) == scan(88888) == 0"
        self.assertEqual(self.compilations(LAST=short), 1)
        # The three steps of an ordered job.
        self.assertEqual([self.compilations(LAST=long), self.compilations(LAST=long)], [3, 0])
        self.assertEqual(self.compilations(LAST=long, OPTIONS="precompile=all"), 1)
        self.assertNotIn("build deferred code", [event["name"] for event in self.events("build")])

    def test_a_forked_child_compiles_what_its_parent_has_not(self) -> None:
        both = "pid = os.fork(); assert scan(99999) == 0; os._exit(os.wait()[1] != 0 if pid else 0)"
        self.compilations(LAST=SCANS + both, OPTIONS="precompile=none", PYTHONWARNINGS="ignore", ACCEL_CACHE_DIR="off")

    def test_a_failure_to_compile_ends_only_the_run_that_met_it(self) -> None:
        # The compiler's stack does not fit in the room that is left.
        steps = """
from resource import RLIM_INFINITY, RLIMIT_AS, getpagesize, setrlimit
used = int(open("/proc/self/statm").read().split()[0]) * getpagesize()
setrlimit(RLIMIT_AS, (used + (16 << 20), RLIM_INFINITY))
ACC_ERR_MEMORY = 8
assert [scan(9), scan(99999), scan(9)] == [0, ACC_ERR_MEMORY, 0]
setrlimit(RLIMIT_AS, (RLIM_INFINITY, RLIM_INFINITY))
assert scan(99999) == 0
"""
        self.assertEqual(self.compilations(LAST=SCANS + steps, GLIBC_TUNABLES="glibc.pthread.stack_cache_size=0"), 4)

    def test_a_cached_program_can_be_explained_and_compiled_for_strides(self) -> None:
        steps = """
source = b"pub fn f(xs: i64[_]) { sum(xs) }"
program = make("acc_program_build", target, source, b"")
if os.environ["STEP"] == "explain":
    assert b"fold" in c.string_at(make("acc_program_explain", program, 0))
if os.environ["STEP"] == "strides":
    spaced = make("acc_array_wrap", 5, 1, pair(1000), pair(3), memory)
    assert accel.acc_run_into(program, c.byref(spaced), c.c_size_t(1), c.byref(result), c.c_size_t(1), None) == 0
    assert total.value == 1000
"""
        order = ["build", "explain", "strides", "strides"]
        self.assertEqual([self.compilations(LAST=steps, STEP=step) for step in order], [1, 0, 1, 0])

    def test_the_default_folder_follows_xdg(self) -> None:
        self.compilations(3, ACCEL_CACHE_DIR="")
        self.compilations(3, ACCEL_CACHE_DIR="", XDG_CACHE_HOME=self.folder / "xdg")
        folders = {entry.parent for entry in self.folder.rglob("*.accel")}
        self.assertEqual(folders, {self.folder / ".cache/accel", self.folder / "xdg/accel"})

    def test_a_disk_that_fills_up_in_the_middle_of_an_entry(self) -> None:
        limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
        self.finish(self.start(3, FIRST=limit, ACCEL_TRACE=""))
        self.assertEqual([path.name for path in self.cache.iterdir()], ["accel.tally"])

    def test_eight_processes_race_on_a_small_cache_and_half_are_killed(self) -> None:
        racers = [self.start(*range(3, 15), ACCEL_CACHE_SIZE="64K", ACCEL_TRACE="") for _ in range(8)]
        for victim in racers[:4]:
            # As soon as one more file is seen, which is often a draft.
            seen = set(self.cache.glob("*"))
            while victim.poll() is None and set(self.cache.glob("*")) <= seen:
                os.sched_yield()
            victim.kill()
            self.assertEqual(victim.communicate()[1], "")
        for racer in racers[4:]:
            self.finish(racer)
        self.compilations(*range(3, 15))

    def test_a_run_is_a_frame_around_its_copies_kernels_and_workers(self) -> None:
        self.compilations(3, LAST="os._exit(0)")
        (run,), (copy,), (kernel,), work = map(self.events, ["run", "copy", "kernel", "work"])
        self.assertEqual((run["name"], copy["name"]), ("run scaled", "copy i64[2048, 1024]"))
        self.assertRegex(kernel["name"], r"^fold at 1:\d+$")
        self.assertIn(kernel["name"], [piece["name"] for piece in work])
        self.assertIn("build scaled", [event["name"] for event in self.events("build")])
        for inner in [copy, kernel, *work]:
            self.assertTrue(run["ts"] <= inner["ts"] <= inner["ts"] + inner["dur"] <= run["ts"] + run["dur"] + 0.01)

    def test_a_forked_child_has_a_trace_of_its_own(self) -> None:
        self.compilations(3, LAST="os.wait() if os.fork() else (run(5), run(7))", PYTHONWARNINGS="ignore")
        (child,) = self.folder.glob("trace.*.json")
        self.assertEqual([len(self.events("run")), len(self.events("run", child))], [1, 2])

    def test_a_trace_that_cannot_be_written_gives_one_warning(self) -> None:
        process = self.start(3, 5, ACCEL_TRACE=self.folder / "missing/trace.json")
        self.assertRegex(process.communicate()[1], r"\Aaccel: cannot write the trace .*missing.*\n\Z")
        self.assertEqual(process.returncode, 0)

    def test_perf_is_told_the_kernels_only_on_request(self) -> None:
        for setting in ["", "on"]:
            process = self.start(3, ACCEL_PERF_MAP=setting)
            self.finish(process)
            names = Path(f"/tmp/perf-{process.pid}.map")
            self.assertEqual(names.exists(), bool(setting))
        self.addCleanup(names.unlink)
        self.assertRegex(names.read_text(), r"\A([0-9a-f]+ [1-9a-f][0-9a-f]* scaled: fold at 1:\d+.*\n)+\Z")
