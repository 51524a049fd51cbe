"""Checks what Markdown files say about the tree: references.py FILE...

Each relative link must lead to a file, and to a heading in it if it names one. The architecture must list every pass.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page: Path) -> list[str]:
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def broken_links(page: Path) -> Iterator[str]:
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if "://" in link:
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield f"{page}: the link to {link} is broken"


def unlisted_passes() -> Iterator[str]:
    passes = re.findall(r'\bpass\(\s*"(\w+)"', (ROOT / "src/passes/mod.rs").read_text())
    assert passes, "the pipeline has moved"
    architecture = prose(ROOT / "docs/architecture.md")
    for name in passes:
        if f"`{name}`" not in architecture:
            yield f"docs/architecture.md does not list the pass {name}"


def main(*pages: str) -> int:
    faults = [fault for page in pages for fault in broken_links(Path(page))] + list(unlisted_passes())
    print(*faults, f"{len(pages)} pages checked, {len(faults)} faults", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
