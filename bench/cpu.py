#!/usr/bin/env python3
"""Times the CPU device beside `futhark multicore`, and the simulated device beside `futhark c`. It needs Futhark.

    cpu.py [P.fut...]    by default the workloads

Each program gets the arguments in P.in, or else its largest test case. All times are medians of warm runs but the
simulated device's, which is that of the whole process. The exit status is 1 unless all give the same results.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from against_futhark import ROOT, agree, arguments, run

RUNS = 7
COLUMNS = ["futhark multicore", "cpu", "futhark c", "sim"]


def measure(source: Path, syncut: Path, folder: Path) -> list[float]:
    """The milliseconds of each column."""
    stdin, program, report = arguments(source) or b"", folder / "program", folder / "report"
    ir = folder / "program.fut_gpu"
    ir.write_bytes(run([syncut, "ir", source]))
    times, outputs = {}, []
    for back_end in ["multicore", "c"]:
        run(["futhark", back_end, "-w", source, "-o", program])
        outputs.append(run([program, "-b", "-r", str(RUNS), "-t", report], stdin))
        times[f"futhark {back_end}"] = statistics.median(map(int, report.read_text().split())) / 1e3
    outputs.append(run([syncut, "run", ir, "-b", "--device=cpu", f"--runs={RUNS + 1}", "--stats", report], stdin))
    times["cpu"] = json.loads(report.read_text())["median_us"] / 1e3
    start = time.perf_counter()
    outputs.append(run([syncut, "run", ir, "-b", "--device=sim"], stdin))
    times["sim"] = (time.perf_counter() - start) * 1e3
    if not all(agree(output, outputs[1]) for output in outputs[2:]):
        sys.exit(f"{source}: the results differ from those of `futhark c`")
    return [times[column] for column in COLUMNS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path, nargs="*", default=sorted((ROOT / "fixtures/workloads").glob("*.fut")))
    parser.add_argument("--syncut", type=Path, default=ROOT / "target/dist/syncut")
    args = parser.parse_args()
    print("| ms | futhark multicore | cpu | times as long | futhark c | sim | times as long |\n|---|" + "--:|" * 6)
    ratios = []
    for source in args.sources:
        with tempfile.TemporaryDirectory() as folder:
            multicore, cpu, c, sim = measure(source, args.syncut, Path(folder))
        ratios.append((cpu / multicore, sim / c))
        cells = [f"{peer:,.1f} | {ours:,.1f} | {ours / peer:.2f}" for peer, ours in [(multicore, cpu), (c, sim)]]
        print(f"| {source.stem} | {' | '.join(cells)} |", flush=True)
    on_cpu, simulated = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"| geometric mean | | | {on_cpu:.2f} | | | {simulated:.2f} |")


if __name__ == "__main__":
    main()
