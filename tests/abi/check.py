"""Holds the header and the library $ACCEL_LIB to the ABI in baseline.txt, which may only grow.

After adding to the API, record it with: python3 tests/abi/check.py --update
"""

import os
import re
import subprocess
import sys
from pathlib import Path

BASELINE = Path(__file__).with_name("baseline.txt")
HEADER = Path(__file__).parents[2] / "include/accel.h"
SONAME = "libaccel.so.0"
# What every Linux system has.
SYSTEM_LIBRARY = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z|zstd)|ld-linux[\w-]*)\.so\.\d+")
# These may gain fields at their end.
GROWING_STRUCT = re.compile(r"typedef struct \{ (.*); \} (acc_\w+_stats|acc_foreign_call);")


def entries(declaration: str) -> list[str]:
    if struct := GROWING_STRUCT.fullmatch(declaration):
        return [f"{struct[2]} field {k}: {field}" for k, field in enumerate(struct[1].split("; "))]
    return [re.sub(r"(?<=\w) \w+(?=[,)])|(?<=\*)\w+(?=[,)](?!\())", "", declaration)]


def interface() -> set[str]:
    """Each constant, type and function of the header, on one line and without its parameters' names."""
    text = re.sub(r"//.*", "", HEADER.read_text())
    constants = re.findall(r"^#define ACC_(?!VERSION)\w+ .*", text, re.MULTILINE)
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    text = " ".join(re.sub(r"#.*", "", text).split())
    declarations = re.findall(r"[^;{ ][^;{]*(?:\{.*?\}[^;]*)?;", text)
    return {*constants, *(entry for each in declarations for entry in entries(each))}


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def library_faults(library: str, declared: set[str]) -> list[str]:
    functions = {match[1] for line in declared if (match := re.search(r"\b(acc_\w+)\(", line))}
    exported = {line.split()[-1] for line in output_of("nm", "--dynamic", "--defined-only", library).splitlines()}
    dynamic = output_of("readelf", "--dynamic", library)
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
    return [
        *(f"exported, but not in the header: {name}" for name in sorted(exported - functions)),
        *(f"in the header, but not exported: {name}" for name in sorted(functions - exported)),
        *(f"the library needs {name} to load" for name in needed if not SYSTEM_LIBRARY.fullmatch(name)),
        *([] if f"[{SONAME}]" in dynamic else [f"the soname is not {SONAME}"]),
    ]


def main() -> int:
    declared, recorded = interface(), set(BASELINE.read_text().splitlines())
    faults = [f"removed or changed: {line}" for line in sorted(recorded - declared)]
    if sys.argv[1:] == ["--update"]:
        BASELINE.write_text("".join(f"{line}\n" for line in sorted(declared | recorded)))
    else:
        faults += [f"new, so run {sys.argv[0]} --update: {line}" for line in sorted(declared - recorded)]
        faults += library_faults(os.environ["ACCEL_LIB"], declared)
    print("\n".join(faults) or f"the ABI has {len(declared)} entries, as recorded")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
