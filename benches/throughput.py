"""A workload's speed beside its fastest peer, with what its checks cost and how it scales over threads."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from .contestants import rivals, with_accel
from .race import Failure, race, speedup
from .workloads import Workload

MIB = 1 << 20


@dataclass
class Outcome:
    name: str
    seconds: float
    peer: str
    peer_seconds: float
    speedup: float
    # In bytes. A peak is the data and what a run adds to the process.
    data: int
    temporary: int
    peak: int
    peer_peak: int
    # How many times as fast as the default each variant is.
    variants: dict[str, float]

    def __str__(self) -> str:
        variants = "".join(f"  {name} {ratio:.2f}x" for name, ratio in self.variants.items())
        return (
            f"{self.name:12} {self.seconds * 1e3:7.1f} ms  {self.peer:8} {self.peer_seconds * 1e3:7.1f} ms"
            f"  {self.speedup:5.2f}x  temporaries {self.temporary / MIB:5.1f} MiB"
            f"  peak memory {self.peak / self.peer_peak:.2f}x{variants}"
        )


def fewer_threads() -> list[int]:
    """The powers of two below the number of CPUs."""
    return [1 << power for power in range((len(os.sched_getaffinity(0)) - 1).bit_length())]


def measure(workload: Workload, allowed: Sequence[str], rounds: int, with_variants: bool) -> Outcome:
    peers = rivals(workload, allowed)
    if not peers:
        raise Failure("none of its peers is available")
    variants = {"checks=off": with_accel(options="checks=off")}
    variants |= {f"threads={count}": with_accel(f"native:threads={count}") for count in fewer_threads()}
    records = race(workload, {"accel": with_accel()} | (variants if with_variants else {}), peers, rounds)
    ours = records["accel"]
    ratio, peer = min((speedup(ours, records[name]), name) for name in peers if name in records)
    theirs = records[peer]
    return Outcome(
        name=workload.name,
        seconds=median(ours.seconds),
        peer=peer,
        peer_seconds=median(theirs.seconds),
        speedup=ratio,
        data=ours.data,
        temporary=ours.temporary,
        peak=ours.data + ours.growth,
        peer_peak=theirs.data + theirs.growth,
        variants={name: speedup(records[name], ours) for name in variants if name in records},
    )
