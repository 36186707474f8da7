#!/usr/bin/env python3
"""Counts syncs and launches after Futhark's own pass and after `syncut opt`, and prints a table.

    against_futharks_pass.py fixtures/workloads PROGRAM.fut ...

Both outputs run as they stand on the simulated device, on the inputs in each program's test blocks. The
overhead is 11 for a sync and 5 for a launch. The exit status is 1 if that of syncut is more than 2% and one
sync above Futhark's on any input. Needs `futhark`.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SYNC, LAUNCH = 11, 5
TEST_LINE = re.compile(r"^-- (?:entry:(?P<entries>.*)|input \{(?P<input>[^}]*)\})", re.MULTILINE)


class Counts(NamedTuple):
    syncs: int
    launches: int

    @property
    def overhead(self) -> int:
        return SYNC * self.syncs + LAUNCH * self.launches

    def __str__(self) -> str:
        return f"{self.syncs} | {self.launches}"


def cases(source: Path) -> Iterator[tuple[str, str]]:
    """The entry point and the arguments of each case."""
    for block in source.read_text().split("-- ==")[1:]:
        entries = ["main"]
        for line in TEST_LINE.finditer(block):
            if line["entries"] is not None:
                entries = line["entries"].split()
            else:
                yield from ((entry, line["input"]) for entry in entries)


def count(syncut: Path, program: Path, entry: str, arguments: str) -> Counts | None:
    """Gives nothing if the run fails."""
    with tempfile.NamedTemporaryFile() as file:
        flags = ["--entry", entry, "--no-opt", "--device", "sim", "--stats", file.name]
        command: list[str | Path] = [syncut, "run", program, *flags]
        if subprocess.run(command, input=arguments, text=True, capture_output=True, check=False).returncode:
            return None
        stats = json.loads(Path(file.name).read_text())
    return Counts(stats["syncs"], stats["launches"])


def is_behind(theirs: Counts, ours: Counts) -> bool:
    return ours.overhead > 1.02 * theirs.overhead + SYNC


def compare(syncut: Path, source: Path) -> Iterator[tuple[str, Counts, Counts]]:
    """Leaves out the cases that Futhark's output does not get through."""
    lowered = subprocess.run(["futhark", "dev", "-w", "--gpu", source], capture_output=True, check=False)
    if lowered.returncode:
        print(f"{source}: Futhark cannot compile it", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder:
        by_futhark, by_syncut = Path(folder, "futhark.fut_gpu"), Path(folder, "syncut.fut_gpu")
        by_futhark.write_bytes(lowered.stdout)
        subprocess.run([syncut, "opt", source, "-o", by_syncut], check=True)
        for entry, arguments in cases(source):
            name = source.stem if entry == "main" else f"{source.stem} {entry}"
            if (theirs := count(syncut, by_futhark, entry, arguments)) is None:
                print(f"{name}: a case fails after Futhark's pass", file=sys.stderr)
            elif (ours := count(syncut, by_syncut, entry, arguments)) is None:
                sys.exit(f"{name}: a case fails only after syncut's pass")
            else:
                yield name, theirs, ours


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path, nargs="+", metavar="FILE | FOLDER")
    parser.add_argument("--syncut", type=Path, default=ROOT / "target/dist/syncut")
    args = parser.parse_args()
    sources = [file for path in args.sources for file in (sorted(path.glob("*.fut")) if path.is_dir() else [path])]

    print("| program | Futhark's syncs | launches | syncut's syncs | launches | overhead, of Futhark's |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios, behind = [], 0
    for source in sources:
        for name, theirs, ours in compare(args.syncut, source):
            ratios.append(max(ours.overhead, 1) / max(theirs.overhead, 1))
            behind += is_behind(theirs, ours)
            print(f"| {name} | {theirs} | {ours} | {ratios[-1]:.2f} |", flush=True)
    if not ratios:
        sys.exit("no program has a case that runs")
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}. Behind in {behind} of {len(ratios)} cases.")
    return int(behind > 0)


if __name__ == "__main__":
    sys.exit(main())
