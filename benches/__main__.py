"""Times Accel beside its peers, and prints how many times as fast as the fastest of them it is."""

import argparse
import sys
from statistics import geometric_mean

from . import accel, throughput
from .contestants import PEERS
from .race import Failure
from .workloads import WORKLOADS, Workload

GROUPS = list(dict.fromkeys(workload.group for workload in WORKLOADS.values()))
EXPLANATIONS = ["plan", "ir", "llvm", "assembly"]


def parse_arguments() -> argparse.Namespace:
    known = [*GROUPS, *WORKLOADS]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of: {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each contestant gets (default: 5)")
    parser.add_argument("--peers", type=lambda text: text.split(","), default=PEERS, help=f"of {','.join(PEERS)}")
    parser.add_argument("--variants", action="store_true", help="also time checks=off and fewer threads")
    parser.add_argument("--explain", choices=EXPLANATIONS, help="show what the workloads compile to, and time nothing")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"unknown name '{unknown[0]}'; the names are: {', '.join(known)}")
    if unknown := [peer for peer in arguments.peers if peer not in PEERS]:
        parser.error(f"unknown peer '{unknown[0]}'; the peers are: {', '.join(PEERS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def time_workloads(workloads: list[Workload], arguments: argparse.Namespace) -> list[throughput.Outcome]:
    outcomes = []
    for workload in workloads:
        try:
            outcomes.append(throughput.measure(workload, arguments.peers, arguments.rounds, arguments.variants))
            print(outcomes[-1], flush=True)
        except Failure as failure:
            print(f"{workload.name:12} FAILED: {failure}", flush=True)
    for group in GROUPS:
        speedups = [outcome.speedup for outcome in outcomes if WORKLOADS[outcome.name].group == group]
        if len(speedups) > 1:
            print(f"{group}: geometric mean {geometric_mean(speedups):.2f}x, least {min(speedups):.2f}x", flush=True)
    return outcomes


def main() -> int:
    arguments = parse_arguments()
    names = arguments.names or GROUPS
    workloads = [workload for workload in WORKLOADS.values() if workload.name in names or workload.group in names]
    if arguments.explain:
        for workload in workloads:
            program = accel.Program(accel.Target(), workload.source(), f"entry={workload.entry}")
            print(program.explain(EXPLANATIONS.index(arguments.explain)))
        return 0
    return len(time_workloads(workloads, arguments)) < len(workloads)


if __name__ == "__main__":
    sys.exit(main())
