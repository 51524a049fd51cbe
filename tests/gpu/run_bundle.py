#!/usr/bin/env python3
"""Runs what `scripts/gpu-bundle` packed, on the GPU of this machine, within 8 minutes: run [STEP...]

Each step's output also goes to a file in $OUT, or else in `logs`. A step that runs out of time is stopped, and fails.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TESTS = ROOT / "tests/gpu"
TOTAL_SECONDS = 470
UNITTEST = [sys.executable, "-m", "unittest"]
SANITIZER = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]

# The command, and the most seconds that it gets.
STEPS: dict[str, tuple[list, int]] = {
    "skeletons": ([*UNITTEST, "-v", "test_skeletons"], 100),
    "runtime": ([*UNITTEST, "-v", "test_runtime"], 40),
    "primitives": ([sys.executable, "benchmark.py", "primitives"], 120),
    "programs": ([ROOT / "integration", "programs::files", "targets_agree"], 120),
    "workloads": ([sys.executable, "benchmark.py", "workloads"], 180),
    "memcheck": ([*SANITIZER, "--tool=memcheck", *UNITTEST, "test_skeletons"], 60),
    "racecheck": ([*SANITIZER, "--tool=racecheck", *UNITTEST, "test_skeletons"], 60),
}
ENVIRONMENT = {
    "ACCEL_LIB": str(ROOT / "lib/libaccel.so"),
    "ACCEL_CACHE_DIR": "off",
    "ACCEL_TEST_TARGETS": "interp ptx",
    "ACCEL_TEST_COUNT": "100",
    "CARGO_MANIFEST_DIR": str(ROOT),
    "LD_LIBRARY_PATH": ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(ROOT / "lib")])),
}


def run(name: str, log: Path, seconds_left: float) -> str:
    command, seconds = STEPS[name]
    if not shutil.which(command[0]):
        return f"skipped, since there is no {command[0]}"
    # The sanitizers are slow, and find the same on small inputs.
    environment = os.environ | ENVIRONMENT | ({"ACCEL_TEST_SCALE": "1"} if command[0] == SANITIZER[0] else {})
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=TESTS, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        return "FAILED" if process.wait(max(0, min(seconds, seconds_left))) else "passed"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return "FAILED: out of time"
    finally:
        print(log.read_text(errors="replace")[-5000:], flush=True)


def main() -> int:
    names, logs = sys.argv[1:] or list(STEPS), Path(os.environ.get("OUT", "logs"))
    if not set(names) <= set(STEPS):
        sys.exit(f"the steps are: {' '.join(STEPS)}")
    logs.mkdir(exist_ok=True)
    end, outcomes = time.monotonic() + TOTAL_SECONDS, {}
    for name in names:
        print(f"== {name}", flush=True)
        outcomes[name] = run(name, logs / f"{name}.log", end - time.monotonic())
    print(*(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    return int(any(outcome.startswith("FAILED") for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
