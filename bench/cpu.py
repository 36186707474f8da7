#!/usr/bin/env python3
"""Times the CPU device beside `futhark multicore`. It needs Futhark.

    cpu.py [SUITE...]    by default the workloads

A suite is a folder of programs, or one program. Each gets the arguments in P.in, or else its largest test case. It may
also be a JSON list of cases, each with the `name` of a program beside that file, an `entry` and an `input`.

All times are medians of warm runs but the simulated device's, which is that of the whole process. On virtual cores one
process can take twice as long as the next, so the sides take turns, and each gets the median of its processes. The exit
status is 1 if the results of a test case differ from Futhark's. Listed cases are not compared, as long sums of floats
differ.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from against_futhark import ROOT, agree, arguments, run

RUNS = 7


@dataclass(frozen=True)
class Case:
    source: Path
    entry: str
    stdin: bytes
    is_compared: bool

    def __str__(self) -> str:
        return self.source.stem + ("" if self.entry == "main" else f" {self.entry}")


def cases(suite: Path) -> list[Case]:
    if suite.suffix == ".json":
        listed = json.loads(suite.read_text())
        return [Case(suite.with_name(f"{c['name']}.fut"), c["entry"], c["input"].encode(), False) for c in listed]
    sources = sorted(suite.glob("*.fut")) if suite.is_dir() else [suite]
    return [Case(source, "main", arguments(source) or b"", True) for source in sources]


def measure(case: Case, syncut: Path, folder: Path, is_simulated: bool) -> tuple[float, float]:
    """The milliseconds that Futhark takes, and those that syncut does."""
    back_end, report = "c" if is_simulated else "multicore", folder / "report"
    program, ir = folder / f"{case.source.stem}-{back_end}", folder / f"{case.source.stem}.fut_gpu"
    if not program.exists():
        ir.write_bytes(run([syncut, "ir", case.source]))
        run(["futhark", back_end, "-w", case.source, "-o", program])
    expected = run([program, "-e", case.entry, "-b", "-r", str(RUNS), "-t", report], case.stdin)
    theirs = statistics.median(map(int, report.read_text().split())) / 1e3
    command: list[str | Path] = [syncut, "run", ir, "-e", case.entry, "-b"]
    if is_simulated:
        start = time.perf_counter()
        found = run([*command, "--device=sim"], case.stdin)
        ours = (time.perf_counter() - start) * 1e3
    else:
        found = run([*command, "--device=cpu", f"--runs={RUNS + 1}", "--stats", report], case.stdin)
        ours = json.loads(report.read_text())["median_us"] / 1e3
    if case.is_compared and not agree(found, expected):
        sys.exit(f"{case}: the results differ from those of `futhark {back_end}`")
    return theirs, ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", type=Path, nargs="*", default=[ROOT / "fixtures/workloads"])
    parser.add_argument("--syncut", type=Path, default=ROOT / "target/dist/syncut")
    parser.add_argument("--simulated", action="store_true", help="time the simulated device beside `futhark c` instead")
    parser.add_argument("--turns", type=int, default=9, help="the number of processes on each side (default: 9)")
    args = parser.parse_args()
    if args.turns < 1:
        parser.error("--turns must be at least 1")
    for suite in args.suites:
        sides = "futhark c | sim" if args.simulated else "futhark multicore | cpu"
        print(f"| ms | {sides} | times as fast |\n|---|--:|--:|--:|")
        gains = []
        with tempfile.TemporaryDirectory() as folder:
            for case in cases(suite):
                turns = [measure(case, args.syncut, Path(folder), args.simulated) for _ in range(args.turns)]
                theirs, ours = map(statistics.median, zip(*turns, strict=True))
                gains.append(theirs / ours)
                print(f"| {case} | {theirs:,.1f} | {ours:,.1f} | {gains[-1]:.2f} |", flush=True)
        print(f"| geometric mean | | | {statistics.geometric_mean(gains):.2f} |\n")


if __name__ == "__main__":
    main()
