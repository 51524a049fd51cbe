"""Speed-ups as an SVG bar chart. The axis is logarithmic, so that twice and half as fast are equally long."""

from math import ceil, floor, log2

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 130, 640, 58, 20
STYLE = """text { font: 13px sans-serif; fill: #24292f } .title { font-weight: bold } .note { fill: #57606a }
line { stroke: #d8dee4 } .even { stroke: #24292f } .faster { fill: #2b6cb0 } .slower { fill: #dd6b20 }"""


def text(x: float, y: float, content: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" class="{style}">{content}</text>'


def bars(groups: dict[str, list[tuple[str, float, str]]]) -> str:
    """Each bar is a workload, its speed-up, and the peer that it was measured against."""
    logs = [log2(speedup) for group in groups.values() for _, speedup, _ in group]
    least, most = min(-1, floor(min(logs))), max(1, ceil(max(logs)))
    height = TOP + ROW * (len(logs) + len(groups)) + 16

    def x_of(ratio: float) -> float:
        return LEFT + (log2(ratio) - least) / (most - least) * (RIGHT - LEFT)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">',
        f"<style>{STYLE}</style>",
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(WIDTH / 2, 22, "Accel's speed over that of the fastest peer", "middle", "title"),
    ]
    for ratio in (2.0**power for power in range(least, most + 1)):
        x, style = x_of(ratio), "even" if ratio == 1 else ""
        parts.append(f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{TOP - 4}" y2="{height - 12}" class="{style}"/>')
        parts.append(text(x, TOP - 10, f"{ratio:g}×", "middle", "note"))
    y = TOP
    for title, group in groups.items():
        parts.append(text(10, y + 15, title.capitalize(), style="title"))
        y += ROW
        for name, speedup, peer in sorted(group, key=lambda bar: -bar[1]):
            start, end = sorted([x_of(1), x_of(speedup)])
            style = "faster" if speedup >= 1 else "slower"
            parts.append(text(20, y + 15, name))
            parts.append(f'<rect x="{start:.1f}" y="{y + 3}" width="{end - start:.1f}" height="15" class="{style}"/>')
            parts.append(text(end + 6, y + 15, f'{speedup:.2f}× <tspan fill="#57606a">{peer}</tspan>'))
            y += ROW
    return "\n".join([*parts, "</svg>\n"])
