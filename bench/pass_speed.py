#!/usr/bin/env python3
"""Times `syncut opt`, whole process, and prints the tables in docs/performance.md.

    pass_speed.py mesh       how the time grows with the program
    pass_speed.py FILE...    these files of GPU IR, beside Futhark's pass (needs `futhark`)

Needs GNU time, for the peak memory.
"""

import argparse
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RUNS = 3


def measure(*command: str | Path) -> tuple[float, float]:
    """The median seconds and MiB of a command."""
    seconds, peaks = [], []
    for _ in range(RUNS):
        start = time.perf_counter()
        done = subprocess.run(
            ["time", "-f", "%M", *command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
        )
        seconds.append(time.perf_counter() - start)
        peaks.append(int(done.stderr.splitlines()[-1]) / 1024)
    return statistics.median(seconds), statistics.median(peaks)


def mesh(statements: int) -> Iterator[str]:
    """A row of reads and nine randomly wired rows of sums. The last row is the result."""
    width, wiring = statements // 10, random.Random(1)
    types = ", ".join(["i64"] * width)
    yield "types {}"
    yield f'entry("main", {{xs: []i64}}, {{{types}}})'
    yield f"entry_main (n_1 : i64, xs_2 : [n_1]i64) : {{{types}}} = {{"
    names = [f"v_{10_000_000 + index}" for index in range(10 * width)]
    for index in range(width):
        yield f"let {{{names[index]} : i64}} = xs_2[{index}i64]"
    for index in range(width, len(names)):
        above = index - width
        other = above - above % width + wiring.randrange(width)
        yield f"let {{{names[index]} : i64}} = add64({names[above]}, {names[other]})"
    yield f"in {{{', '.join(names[-width:])}}} }}"


def scaling(syncut: Path) -> None:
    print("| statements | seconds | MiB |\n|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "mesh.fut_gpu")
        for statements in (10_000, 100_000, 1_000_000):
            file.write_text("\n".join(mesh(statements)))
            seconds, peak = measure(syncut, "opt", file)
            print(f"| {statements:,} | {seconds:.2f} | {peak:.0f} |", flush=True)


def beside_futhark(syncut: Path, files: list[Path]) -> None:
    print("| program | Futhark s | syncut s | times faster | Futhark MiB | syncut MiB |\n|---|--:|--:|--:|--:|--:|")
    for file in files:
        theirs, their_peak = measure("futhark", "dev", "--no-check", "--reduce-device-synchronizations", file)
        ours, our_peak = measure(syncut, "opt", file)
        print(f"| {file.stem} | {theirs:.2f} | {ours:.3f} | {theirs / ours:.0f} | {their_peak:.0f} | {our_peak:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", metavar="mesh | FILE")
    parser.add_argument("--syncut", type=Path, default=ROOT / "target/dist/syncut")
    args = parser.parse_args()
    if args.files == ["mesh"]:
        scaling(args.syncut)
    else:
        beside_futhark(args.syncut, [Path(file) for file in args.files])


if __name__ == "__main__":
    main()
