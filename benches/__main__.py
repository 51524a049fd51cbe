"""Times Accel beside its peers, and prints how many times as fast as the fastest of them it is."""

import argparse
import sys
from collections.abc import Callable

from . import accel, exports, gradients, latency, libraries, report, standard, throughput
from .contestants import PEERS
from .race import Failure
from .workloads import GROUPS, WORKLOADS

EXPLANATIONS = ["plan", "ir", "llvm", "assembly"]
SECTIONS: dict[str, Callable[[argparse.Namespace], str]] = {
    "calls": lambda options: report.calls(latency.calls(options.peers, options.rounds)),
    "builds": lambda options: report.builds(latency.builds(min(options.rounds, 3))),
    "exports": lambda options: report.exports(exports.measure(options.rounds)),
    "cancel": lambda _: report.cancellations(latency.cancellations()),
    "gradients": lambda options: report.gradients(gradients.measure(options.rounds)),
    "libraries": lambda options: report.comparisons(libraries.measure(options.rounds)),
    "standard": lambda options: report.comparisons(standard.measure(options.rounds), "Peer"),
}


def parse_options() -> argparse.Namespace:
    known = [*GROUPS, *WORKLOADS, *SECTIONS]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of: {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=5, help="the least turns for each contestant (default: 5)")
    parser.add_argument("--peers", type=lambda text: text.split(","), default=PEERS, help=f"of {','.join(PEERS)}")
    parser.add_argument("--variants", action="store_true", help="also time checks=off and fewer threads")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--explain", choices=EXPLANATIONS, help="show what the workloads compile to, and time nothing")
    mode.add_argument("--report", action="store_true", help="measure everything, and update docs/performance.md")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"unknown name '{unknown[0]}'; the names are: {', '.join(known)}")
    if unknown := [peer for peer in options.peers if peer not in PEERS]:
        parser.error(f"unknown peer '{unknown[0]}'; the peers are: {', '.join(PEERS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.report and options.names:
        parser.error("--report measures everything, and takes no names")
    options.names = options.names or known
    options.variants |= options.report
    return options


def main() -> int:
    options = parse_options()
    workloads = {name: w for name, w in WORKLOADS.items() if name in options.names or w.group in options.names}
    if options.explain:
        for workload in workloads.values():
            program = accel.Program(accel.Target(), workload.source(), f"entry={workload.entry}")
            print(program.explain(EXPLANATIONS.index(options.explain)))
        return 0

    outcomes, sections, status = [], {}, 0
    for name in [*workloads, *(name for name in SECTIONS if name in options.names)]:
        try:
            if name in workloads:
                outcomes.append(throughput.measure(workloads[name], options.peers, options.rounds, options.variants))
                print(outcomes[-1], flush=True)
            else:
                sections[name] = SECTIONS[name](options)
                print(f"\n{sections[name]}", flush=True)
        except (Failure, accel.Error) as failure:
            print(f"{name:12} FAILED: {failure}", flush=True)
            status = 1
    if len(outcomes) > 1:
        print(f"\n{report.summary(outcomes)}")
    if options.report and outcomes:
        report.write_page(outcomes, sections, options.rounds)
    return status


if __name__ == "__main__":
    sys.exit(main())
