"""Results as Markdown tables, and their place in docs/performance.md. The README repeats the summary."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean

from . import chart
from .exports import Export
from .gradients import Gradient
from .latency import Build, Call, Cancellation
from .libraries import Comparison
from .race import STEADY_WITHIN, Ratio
from .throughput import MIB, Outcome, thread_counts
from .workloads import GROUPS, ROOT, WORKLOADS

PAGE = ROOT / "docs/performance.md"
README = ROOT / "README.md"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], words: Sequence[int] = (0,)) -> str:
    """The columns in `words` are aligned left, and the others right."""
    lines = [header, *rows]
    widths = [max(3, *(len(line[column]) for line in lines)) for column in range(len(header))]
    rule = ["-" * (width - 1) + ("-" if column in words else ":") for column, width in enumerate(widths)]

    def row(cells: Sequence[str]) -> str:
        padded = ((cell.ljust if at in words else cell.rjust)(widths[at]) for at, cell in enumerate(cells))
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(row, [header, rule, *lines[1:]]))


def figure(value: float) -> str:
    """To three digits, or to the unit if it has more."""
    return f"{value:#.3g}" if value < 99.95 else f"{value:,.0f}"


def ms(seconds: float) -> str:
    return figure(seconds * 1e3)


def times(ratio: float) -> str:
    return f"{ratio:.2f}×"


def speedup_cell(ratio: Ratio | None) -> str:
    """One that the rounds do not agree on is marked, and loses a digit."""
    if ratio is None:
        return ""
    return times(ratio.median) if ratio.is_steady else f"≈{ratio.median:.1f}×"


def checks_cell(cost: Ratio | None) -> str:
    """Checks cannot make a program faster, so such a figure is noise, and is left out like one that is not steady."""
    if cost is None:
        return "none"
    if not cost.is_steady or cost.median < 1 - STEADY_WITHIN:
        return ""
    return f"under {STEADY_WITHIN:.0%}" if cost.median < 1 + STEADY_WITHIN else f"{cost.median - 1:.0%}"


def scaling_cell(threads: int, gain: Ratio) -> str:
    """A gain of more than the number of threads is noise too."""
    return times(gain.median) if gain.is_steady and gain.median <= threads else ""


def by_group(outcomes: list[Outcome]) -> dict[str, list[Outcome]]:
    groups = {group: [o for o in outcomes if WORKLOADS[o.name].group == group] for group in GROUPS}
    return {group: members for group, members in groups.items() if members}


def summary(outcomes: list[Outcome]) -> str:
    rows = []
    for group, members in by_group(outcomes).items():
        ranked = sorted(members, key=lambda outcome: outcome.speedup.median)
        ends = [f"{speedup_cell(outcome.speedup)} ({outcome.name})" for outcome in (ranked[0], ranked[-1])]
        mean = times(geometric_mean(outcome.speedup.median for outcome in members))
        over_futhark = [outcome.over_futhark.median for outcome in members if outcome.over_futhark]
        futhark_mean = times(geometric_mean(over_futhark)) if over_futhark else ""
        rows.append([group.capitalize(), str(len(members)), mean, *ends, futhark_mean])
    header = ["Group", "Workloads", "Geometric mean", "Least", "Greatest", "Mean over Futhark"]
    return table(header, rows, words=(0, 3, 4))


def speeds(outcomes: list[Outcome]) -> str:
    header = ["Workload", "", "Accel, ms", "Fastest peer", "Peer, ms", "Speed-up"]
    rows = [
        [o.name, WORKLOADS[o.name].description, ms(o.seconds), o.peer, ms(o.peer_seconds), speedup_cell(o.speedup)]
        for o in outcomes
    ]
    if any(outcome.over_futhark for outcome in outcomes):
        header.append("Over Futhark")
        for row, outcome in zip(rows, outcomes, strict=True):
            row.append(speedup_cell(outcome.over_futhark))
    return table(header, rows, words=(0, 1, 3))


def peak_memory(outcomes: list[Outcome]) -> str:
    rows = [[o.name, figure(o.peak / MIB), figure(o.peer_peak / MIB), times(o.peak / o.peer_peak)] for o in outcomes]
    return table(["Application", "Accel, MiB", "Peer, MiB", "Ratio"], rows)


def costs(outcomes: list[Outcome]) -> str:
    rows = []
    for o in outcomes:
        gains = [scaling_cell(threads, gain) for threads, gain in o.scaling.items()]
        rows.append([o.name, f"{o.data / MIB:.1f}", f"{o.temporary / MIB:.1f}", checks_cell(o.cost_of_checks), *gains])
    threads = [f"{count} threads over 1" for count in thread_counts()[1:]]
    return table(["Workload", "Data, MiB", "Temporaries, MiB", "Cost of checks", *threads], rows)


def calls(results: Iterable[Call]) -> str:
    rows = [
        [f"{call.length:,}", *(figure(s * 1e6) for s in (call.accel, call.serial, call.openmp)), times(call.speedup)]
        for call in results
    ]
    return table(["Elements", "Accel, µs", "Serial C, µs", "OpenMP, µs", "Speed-up over the better"], rows, words=())


def builds(results: Iterable[Build]) -> str:
    rows = [[b.name, ms(b.first), ms(b.cached), ms(b.later), ms(b.jax) if b.jax else ""] for b in results]
    return table(["Program", "First, ms", "First, cached, ms", "Later, ms", "JAX, later, ms"], rows)


def exports(export: Export) -> str:
    rows = [
        ["Size of the stripped executable, MB", f"{export.stripped_bytes / 1e6:.2f}"],
        ["From its start to its exit, ms", ms(export.first_result)],
        ["The same for an empty C program, ms", ms(export.empty_process)],
        ["Speed-up over `libaccel.so`, on 2^21 elements", times(export.speedup)],
    ]
    return table(["An exported dot product", ""], rows)


def cancellations(results: Iterable[Cancellation]) -> str:
    return table(["Run", "Median, ms", "Longest, ms"], [[c.run, ms(c.median), ms(c.longest)] for c in results])


def comparisons(results: Iterable[Comparison], peer: str = "SciPy or NumPy") -> str:
    rows = [[c.work, ms(c.accel), ms(c.peer), times(c.speedup)] for c in results]
    return table(["Work", "Accel, ms", f"{peer}, ms", "Speed-up"], rows)


def gradients(results: Iterable[Gradient]) -> str:
    measured, peers = list(results), ("JAX", "Futhark")

    def mean(ratios: list[float]) -> str:
        return times(geometric_mean(ratios)) if ratios else ""

    rows = []
    for g in measured:
        speedups = [times(g.speedups[peer]) if peer in g.speedups else "" for peer in peers]
        rows.append([g.description, ms(g.seconds), times(g.overhead), *speedups])
    means = [mean([g.speedups[peer] for g in measured if peer in g.speedups]) for peer in peers]
    rows.append(["Geometric mean", "", mean([g.overhead for g in measured]), *means])
    return table(["Task", "Gradient, ms", "Time over the function's", *(f"Speed-up over {p}" for p in peers)], rows)


def tool_versions() -> Iterable[str]:
    clang = os.environ.get("CLANG") or shutil.which("clang-22") or "clang"
    compilers = {"gcc": "gcc", "clang": clang, "ISPC": os.environ.get("ISPC", "ispc"), "Futhark": "futhark"}
    for name, command in compilers.items():
        if shutil.which(command):
            printed = subprocess.run([command, "--version"], capture_output=True, text=True, check=True).stdout
            yield " ".join([name, *re.findall(r"\d+\.\d+\.\d+", printed)[:1]])
    installed = {package.name: package.version for package in metadata.distributions()}
    yield from (f"{name} {installed[name.lower()]}" for name in ("NumPy", "SciPy", "JAX") if name.lower() in installed)


def machine(rounds: int) -> str:
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = cpu["flags"].split()
    vectors = "AVX-512" if "avx512f" in flags else "AVX2" if "avx2" in flags else "SSE"
    place = ", in a virtual machine" if "hypervisor" in flags else ""
    rows = [
        ["CPU", f"{cpu['model name']} (family {cpu['cpu family']}, model {cpu['model']}), with {vectors}"],
        ["Cores", f"{len(os.sched_getaffinity(0))}{place}"],
        ["System", platform.freedesktop_os_release()["PRETTY_NAME"]],
        ["Peers", ", ".join(tool_versions())],
        ["Command", f"`scripts/bench --report --rounds {rounds}`"],
    ]
    return table(["", ""], rows, words=(0, 1))


def write_page(outcomes: list[Outcome], sections: dict[str, str], rounds: int) -> None:
    """Replaces what lies between each `<!-- NAME -->` and the next `<!-- end -->`, and draws the chart."""
    groups = by_group(outcomes)
    sections = sections | {group: speeds(members) for group, members in groups.items()}
    sections |= {"summary": summary(outcomes), "costs": costs(outcomes), "machine": machine(rounds)}
    sections["memory"] = peak_memory(groups.get("applications", []))
    if missing := [name for name in WORKLOADS if name not in {outcome.name for outcome in outcomes}]:
        sections["summary"] += f"\n\nThese failed, and are left out: {', '.join(missing)}."

    def filled(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{sections.get(match[1], 'This measurement failed.')}\n<!-- end -->"

    for page in PAGE, README:
        page.write_text(re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", filled, page.read_text(), flags=re.DOTALL))
    bars = {group: [(o.name, o.speedup.median, o.peer) for o in members] for group, members in groups.items()}
    PAGE.with_suffix(".svg").write_text(chart.bars(bars))
