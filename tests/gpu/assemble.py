"""Shows PTX to NVIDIA's assembler, which needs no GPU.

python assemble.py FOLDER    it must accept each module there, for one of sm_75, sm_90 and sm_120, or with
                             ACCEL_TEST_LONG for each of them, from its own on
python assemble.py           it may spill nothing in the benchmark's workloads, as built for the device at hand
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PTXAS = shutil.which("ptxas") or Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin/ptxas")


def complaint(module: Path, architecture: str, *options: str) -> str:
    command = [PTXAS, f"--gpu-name={architecture}", "--warning-as-error", *options, "-o", os.devnull, module]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"{module.name} for {architecture}:\n{result.stderr}" if result.returncode else ""


def architectures_for(module: Path) -> list[int]:
    oldest = int(re.findall(r"\.target sm_(\d+)", module.read_text())[0])
    suitable = [number for number in [75, 90, 120] if number >= oldest]
    # A module's name is a hash of its text, so the architectures take turns.
    return suitable if os.environ.get("ACCEL_TEST_LONG") else [suitable[int(module.stem, 16) % len(suitable)]]


def workload_modules(folder: Path) -> list[tuple]:
    sys.path.append(str(ROOT))
    from binding import ASSEMBLY, Program, Target

    from benches.workloads import WORKLOADS

    target, jobs = Target(), []
    for name, workload in WORKLOADS.items():
        text = Program(target, workload.source(), f"entry={workload.entry}").explain(ASSEMBLY)
        for number, module in enumerate(re.findall(r"(?s)\.version.*?(?=\.version|\Z)", text)):
            (path := folder / f"{name}-{number}.ptx").write_text(module)
            jobs.append((path, re.findall(r"\.target (\w+)", module)[0], "--warn-on-spills"))
    return jobs


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        if len(sys.argv) > 1:
            modules = sorted(Path(sys.argv[1]).glob("*.ptx"))
            jobs: list[tuple] = [(module, f"sm_{number}") for module in modules for number in architectures_for(module)]
        else:
            jobs = workload_modules(Path(folder))
        complaints = [text for text in pool.map(lambda job: complaint(*job), jobs) if text]
    print(*complaints, f"ptxas: {len(jobs) - len(complaints)} passed, {len(complaints)} failed", sep="\n")
    return 1 if complaints or not jobs else 0


if __name__ == "__main__":
    sys.exit(main())
