"""A workload's speed beside its fastest peer, with what its checks cost and how it scales over threads."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from . import accel
from .contestants import rivals, with_accel
from .latency import in_new_process
from .race import Failure, Ratio, Record, fastest_peer, race
from .workloads import Workload

MIB = 1 << 20


@dataclass
class Outcome:
    name: str
    seconds: float
    peer: str
    peer_seconds: float
    speedup: Ratio
    over_futhark: Ratio | None
    # In bytes. A peak is the data and what a run adds to the process.
    data: int
    temporary: int
    peak: int
    peer_peak: int
    # The time with checks over that without. It is measured only with the variants, and if a kernel has a check.
    cost_of_checks: Ratio | None
    # By the number of threads, the speed-up over one thread.
    scaling: dict[int, Ratio]

    def __str__(self) -> str:
        others = {"futhark": self.over_futhark, "checks": self.cost_of_checks}
        others |= {f"{count} threads": ratio for count, ratio in self.scaling.items()}
        details = "".join(f"  {name} {ratio.median:.2f}x" for name, ratio in others.items() if ratio)
        return (
            f"{self.name:12} {self.seconds * 1e3:7.1f} ms  {self.peer:8} {self.peer_seconds * 1e3:7.1f} ms"
            f"  {self.speedup.median:5.2f}x  temporaries {self.temporary / MIB:5.1f} MiB"
            f"  peak memory {self.peak / self.peer_peak:.2f}x{details}"
        )


def thread_counts() -> list[int]:
    """The powers of two below the number of CPUs, and then that number."""
    cpus = len(os.sched_getaffinity(0))
    return [*(1 << power for power in range((cpus - 1).bit_length())), cpus]


def kernels_have_checks(source: str, entry: str) -> bool:
    """Whether `checks=off` changes the machine code. If not, any difference in time would be noise."""
    programs = [accel.Program(accel.Target(), source, f"entry={entry},checks={checks}") for checks in ("on", "off")]
    return programs[0].explain(accel.ASSEMBLY) != programs[1].explain(accel.ASSEMBLY)


def scaling(records: dict[str, Record]) -> dict[int, Ratio]:
    if "threads=1" not in records:
        return {}
    *fewer, cpus = thread_counts()
    by_count = {count: records[f"threads={count}"] for count in fewer[1:]} | {cpus: records["accel"]}
    return {count: Ratio.of(record, records["threads=1"]) for count, record in by_count.items()}


def measure(workload: Workload, allowed: Sequence[str], rounds: int, with_variants: bool) -> Outcome:
    peers = rivals(workload, allowed)
    if not peers:
        raise Failure("none of its peers is available")
    subjects = {"accel": with_accel()}
    if with_variants:
        subjects |= {f"threads={count}": with_accel(f"native:threads={count}") for count in thread_counts()[:-1]}
        if in_new_process(kernels_have_checks, workload.source(), workload.entry):
            subjects["checks=off"] = with_accel(options="checks=off")
    records = race(workload, subjects, peers, rounds)
    ours = records["accel"]
    peer = fastest_peer(ours, records, peers)
    theirs = records[peer]
    return Outcome(
        name=workload.name,
        seconds=median(ours.seconds),
        peer=peer,
        peer_seconds=median(theirs.seconds),
        speedup=Ratio.of(ours, theirs),
        over_futhark=Ratio.of(ours, records["futhark"]) if "futhark" in records else None,
        data=ours.data,
        temporary=ours.temporary,
        peak=ours.data + ours.growth,
        peer_peak=theirs.data + theirs.growth,
        cost_of_checks=Ratio.of(records["checks=off"], ours) if "checks=off" in records else None,
        scaling=scaling(records),
    )
