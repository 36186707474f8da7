#!/usr/bin/env python3
"""Tunes each workload on its large case, and then times it with and without the tuning file, in turns.

It needs a GPU. The exit status is 1 if a workload got slower by more than 3%.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "fixtures/workloads"
NOISE = 0.03
ROUNDS = 5
RUNS = 15


def run(command: list[str | Path], arguments: str) -> None:
    done = subprocess.run(command, input=arguments, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")


def measure(syncut: Path, name: str, seconds: int, folder: Path) -> float:
    """Prints the workload's row, and gives its ratio."""
    program, tuning, stats = WORKLOADS / f"{name}.fut_gpu", folder / "tuning", folder / "stats"
    case = re.search(r"compiled input \{(.*?)\}", program.with_suffix(".fut").read_text())
    if not case:
        sys.exit(f"{name} has no large case")
    arguments = case[1]
    run([syncut, "tune", program, "--time-limit", str(seconds), "-o", tuning], arguments)
    settings = [line.removeprefix("-- syncut 1: ") for line in tuning.read_text().splitlines() if "=" in line]
    if not settings:
        # Both sides would be the same program.
        print(f"| {name} | | | 1 | the defaults |", flush=True)
        return 1

    def milliseconds(*flags: str | Path) -> float:
        run([syncut, "run", program, "--device", "cuda", "--runs", str(RUNS), "--stats", stats, *flags], arguments)
        return float(json.loads(stats.read_text())["median_us"]) / 1e3

    rounds = [(milliseconds(), milliseconds("--tuning", tuning)) for _ in range(ROUNDS)]
    before, after = (float(statistics.median(side)) for side in zip(*rounds, strict=True))
    print(f"| {name} | {before:.3f} | {after:.3f} | {after / before:.3f} | `{' '.join(settings)}` |", flush=True)
    return after / before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=sorted(path.stem for path in WORKLOADS.glob("*.fut")))
    parser.add_argument("--syncut", type=Path, default=ROOT / "target/dist/syncut")
    parser.add_argument("--time-limit", type=int, default=60, help="seconds for each workload")
    options = parser.parse_args()
    print("| Workload | Default, ms | Tuned, ms | Ratio | Settings |\n|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        ratios = [measure(options.syncut, name, options.time_limit, Path(folder)) for name in options.workloads]
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.3f}")
    sys.exit(max(ratios) > 1 + NOISE)


if __name__ == "__main__":
    main()
