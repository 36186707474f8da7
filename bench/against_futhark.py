#!/usr/bin/env python3
"""Times syncut beside `futhark cuda` on one card, and prints the tables in docs/performance.md.

    against_futhark.py prepare DIR [--own P.fut...]   needs Futhark, but no GPU
    against_futhark.py measure DIR SUITE              needs a GPU, the CUDA toolkit, cc and NumPy, but no Futhark

The suite `hundredfold` is the workloads with the arguments in bench/hundredfold.txt. The suite `predictions`
compares their times under `--control host` with what the simulated device predicts after `calibrate`. The suite
`own` is the programs given to `--own`, each with its arguments in DIR/own/NAME.in. The suite `start-up` times
how long the workloads take to load.

Both sides are timed as Futhark times itself: warm, from the arguments being on the device until the work
is done. The exit status is 1 unless both give the same results.
"""

import argparse
import json
import math
import os
import re
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SUITES = {"workloads": "fixtures/workloads", "traps": "fixtures/traps", "kernels": "bench/kernels"}
# Some traps take seconds a run, by design.
RUNS = {"workloads": 15, "traps": 3, "kernels": 15, "hundredfold": 7, "predictions": 15, "own": 7}
FUTHARK_SIDES = {"Futhark": "", "Futhark, no pass": "-none", "Futhark, our pass": "-ours"}
SYNCUT_SIDES: dict[str, list[str]] = {
    "syncut, no pass": ["--no-opt"],
    "syncut, host": ["--control=host"],
    "syncut, graph": ["--control=device", "--form=graph"],
    "syncut": [],
}
OTHER_SIDES = ["Futhark, no pass", "Futhark, our pass", "syncut, no pass", "syncut, graph"]
LEFT_OUT = {
    "kernels": [name for name in SYNCUT_SIDES if name != "syncut"],
    "hundredfold": OTHER_SIDES,
    "traps": [name for name in SYNCUT_SIDES if name != "syncut"],
    "own": OTHER_SIDES,
}
NUMPY_TYPES = {f"{kind}{8 * size}": f"<{kind}{size}" for kind in "iuf" for size in (1, 2, 4, 8)} | {"bool": "?"}


@dataclass(frozen=True)
class Measurement:
    microseconds: float
    output: bytes
    stats: dict[str, Any]


def run(command: list[str | Path], stdin: bytes = b"", cwd: Path | None = None) -> bytes:
    done = subprocess.run(command, input=stdin, capture_output=True, cwd=cwd, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def prepare(folder: Path, syncut: Path, own: list[Path]) -> None:
    # With a C compiler that does nothing, Futhark only generates its C.
    os.environ["CC"] = "true"

    def prepare_one(suite: str, source: Path) -> None:
        (folder / suite).mkdir(parents=True, exist_ok=True)
        copy = Path(shutil.copy(source, folder / suite))
        for variant in FUTHARK_SIDES.values():
            copy.with_name(copy.stem + variant).unlink(missing_ok=True)
        ir = copy.with_suffix(".fut_gpu")
        ir.write_bytes(run([syncut, "ir", source.name], cwd=source.parent))
        # Futhark's pass crashes on one of the traps, which then has no such column.
        command: list[str | Path] = [syncut, "build", "--pass=futhark", "-w", source.name, "-o", copy.with_suffix("")]
        subprocess.run(command, cwd=source.parent, capture_output=True, check=False)
        if suite in ("workloads", "traps"):
            for variant, name in [("none", "none"), ("ours", "syncut")]:
                run([syncut, "build", f"--pass={name}", ir, "-o", copy.with_name(f"{copy.stem}-{variant}")])

    jobs = [(suite, source) for suite, sources in SUITES.items() for source in (ROOT / sources).glob("*.fut")]
    if own:
        jobs = [("own", source.resolve()) for source in own]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda job: prepare_one(*job), jobs))


def build(folder: Path) -> None:
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    cuda = Path(os.environ.get("CUDA_HOME") or Path(nvcc).resolve().parent.parent)
    flags = [f"-I{cuda}/include", f"-L{cuda}/lib64", f"-L{cuda}/lib64/stubs", f"-Wl,-rpath,{cuda}/lib64"]
    libraries = ["-lcuda", "-lcudart", "-lnvrtc", "-lm"]

    def compile_one(source: Path) -> None:
        run(["cc", "-O2", "-w", "-std=c99", source, "-o", source.with_suffix(""), *flags, *libraries])
        # With no input it stops, but by then it has compiled and cached its kernels.
        warm: list[str | Path] = [source.with_suffix(""), "--cache-file", source.with_suffix(".cache")]
        subprocess.run(warm, input=b"", capture_output=True, check=False)

    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_one, (source for source in folder.glob("*.c") if not source.with_suffix("").exists())))


def arguments(source: Path) -> bytes | None:
    """The program's largest test case that succeeds, or small random integers of the types that it lists."""
    import numpy

    if (given := source.with_suffix(".in")).exists():
        return given.read_bytes()
    text = source.read_text()
    if case := re.search(r"compiled input \{(.*?)\}", text) or re.search(r"input \{(.*?)\} output", text):
        return case[1].encode()
    if "-- inputs:" not in text:
        return None
    random = numpy.random.default_rng(1)
    values = []
    for sizes, element in re.findall(r"((?:\[\d+\])+)(\w+)", text.split("-- inputs:")[1].splitlines()[0]):
        shape = [int(size) for size in re.findall(r"\d+", sizes)]
        data = random.integers(0, 8 if element[0] == "f" else 1000, shape, dtype="i2").astype(NUMPY_TYPES[element])
        values += [struct.pack(f"<cBB4s{len(shape)}q", b"b", 2, len(shape), element.rjust(4).encode(), *shape)]
        values += [data.tobytes()]
    return b"".join(values)


def binary_values(stream: bytes) -> Iterator[tuple[bytes, Any]]:
    """The header and the elements of each value in Futhark's binary format."""
    import numpy

    start = 0
    while start < len(stream):
        if stream[start] == ord("\n"):
            start += 1
            continue
        rank, element = stream[start + 2], stream[start + 3 : start + 7].decode().strip()
        data, count = start + 7 + 8 * rank, math.prod(struct.unpack_from(f"<{rank}q", stream, start + 7))
        elements = numpy.frombuffer(stream, NUMPY_TYPES[element], count, data)
        yield stream[start:data], elements
        start = data + elements.nbytes


def agree(ours: bytes, theirs: bytes) -> bool:
    """Integers must be equal. Floats may differ as sums in another order do."""
    import numpy

    left, right = list(binary_values(ours)), list(binary_values(theirs))
    return [header for header, _ in left] == [header for header, _ in right] and all(
        numpy.array_equal(a, b) or (a.dtype.kind == "f" and numpy.allclose(a, b, 2e-3, 1e-9))
        for (_, a), (_, b) in zip(left, right, strict=True)
    )


def time_futhark(program: Path, stdin: bytes, runs: int) -> Measurement | None:
    if not program.exists():
        return None
    times = program.with_suffix(".times")
    # Its default is managed memory; plain device memory is what syncut uses.
    options: list[str | Path] = ["--unified-memory", "0", "--cache-file", program.with_suffix(".cache")]
    output = run([program, *options, "-b", "-r", str(runs), "-t", times], stdin)
    # It warns on standard output of a card that is newer than it knows.
    output = re.sub(rb"\A(Warning.*\n)+", b"", output)
    return Measurement(statistics.median(map(int, times.read_text().split())), output, {})


def time_syncut(syncut: Path, program: Path, stdin: bytes, runs: int, flags: list[str]) -> Measurement:
    report = program.with_suffix(".json")
    options: list[str | Path] = ["--device", "cuda", "-b", "--runs", str(runs + 1), "--stats", report, *flags]
    output = run([syncut, "run", program.with_suffix(".fut_gpu"), *options], stdin)
    stats = json.loads(report.read_text())
    return Measurement(stats["median_us"], output, stats)


def listed(source: Path, table: str) -> bytes:
    lines = (ROOT / f"bench/{table}.txt").read_text().splitlines()
    return dict(line.split(" ", 1) for line in lines)[source.stem].encode()


def predictions(folder: Path, syncut: Path) -> None:
    profile = folder / "machine.json"
    run([syncut, "calibrate", "-o", profile])
    flags = ["--control=host", f"--machine={profile}"]
    sources = sorted(folder.glob("*.fut"))

    def predict(source: Path) -> float:
        report = source.with_suffix(".predicted")
        command: list[str | Path] = [syncut, "run", source.with_suffix(".fut_gpu"), "--device=sim", "--stats", report]
        run([*command, *flags], arguments(source) or b"")
        return float(json.loads(report.read_text())["predicted_us"])

    measured = [
        time_syncut(syncut, source.with_suffix(""), arguments(source) or b"", RUNS["predictions"], flags).microseconds
        for source in sources
    ]
    with ThreadPoolExecutor() as pool:
        predicted = list(pool.map(predict, sources))
    errors = [guess / time - 1 for guess, time in zip(predicted, measured, strict=True)]
    print(f"{profile.read_text()}\n| µs | measured | predicted | error |\n|---|--:|--:|--:|")
    for source, time, guess, error in zip(sources, measured, predicted, errors, strict=True):
        print(f"| {source.stem} | {time:,.0f} | {guess:,.0f} | {error:+.0%} |")
    print(f"| median size of the error | | | {statistics.median(map(abs, errors)):.0%} |")


def measure(folder: Path, suite: str, syncut: Path) -> None:
    build(folder)
    rows: dict[str, dict[str, Measurement]] = {}
    runs, left_out = RUNS[suite], LEFT_OUT.get(suite, [])
    for source in sorted(folder.glob("*.fut")):
        if (stdin := listed(source, suite) if suite == "hundredfold" else arguments(source)) is None:
            continue
        program = source.with_suffix("")
        sides = {
            name: time_futhark(program.with_name(program.name + suffix), stdin, runs)
            for name, suffix in FUTHARK_SIDES.items()
            if name not in left_out
        } | {
            name: time_syncut(syncut, program, stdin, runs, flags)
            for name, flags in SYNCUT_SIDES.items()
            if name not in left_out
        }
        rows[program.name] = {name: side for name, side in sides.items() if side}
    print_table(rows, runs)
    wrong = [
        f"{program}: the results of `{name}` differ from syncut's"
        for program, row in rows.items()
        for name, side in row.items()
        # Futhark's pass falls into some traps.
        if (folder.name, name) != ("traps", "Futhark") and not agree(row["syncut"].output, side.output)
    ]
    sys.exit("\n".join(wrong) or None)


def print_table(rows: dict[str, dict[str, Measurement]], runs: int) -> None:
    names = max((list(row) for row in rows.values()), key=len)
    print("| " + " | ".join(["µs", *names, "times faster", "syncs", "launches"]) + " |")
    print("|---|" + "--:|" * (len(names) + 3))
    for program, row in rows.items():
        times = [f"{row[name].microseconds:,.0f}" if name in row else "" for name in names]
        gain = f"{row['Futhark'].microseconds / row['syncut'].microseconds:.2f}" if "Futhark" in row else ""
        counted = [row[name].stats for name in ("syncut, no pass", "syncut, host", "syncut") if name in row]
        counts = [" → ".join(f"{stats[key]:,}" for stats in counted) for key in ("syncs", "launches")]
        print("| " + " | ".join([program, *times, gain, *counts]) + " |")
    complete = [row for row in rows.values() if len(row) == len(names)]
    means = [
        statistics.geometric_mean(row["Futhark"].microseconds / row[name].microseconds for row in complete)
        for name in names
    ]
    print("| times faster (geometric mean) | " + " | ".join(f"{mean:.2f}" for mean in means) + " | | | |")
    print(f"\n{complete[0]['syncut'].stats['device']}, median of {runs} warm runs.", flush=True)


def print_start_up(folder: Path, syncut: Path) -> None:
    # NVRTC has a cache of its own.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    print("| ms to start | compiling | from the cache |\n|---|--:|--:|")
    for source in sorted(folder.glob("*.fut")):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["SYNCUT_CACHE"] = cache
            runs = [time_syncut(syncut, source.with_suffix(""), arguments(source) or b"", 0, []) for _ in range(2)]
        print(f"| {source.stem} | " + " | ".join(f"{each.stats['start_up_us'] / 1e3:,.0f}" for each in runs) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["prepare", "measure"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("suite", nargs="?", choices=[*RUNS, "start-up"], default="workloads")
    parser.add_argument("--syncut", type=Path, default=ROOT / "target/dist/syncut")
    parser.add_argument("--own", type=Path, nargs="+", default=[], help="prepare these programs instead")
    args = parser.parse_args()
    if args.step == "prepare":
        prepare(args.folder.resolve(), args.syncut.resolve(), args.own)
    elif args.suite == "start-up":
        print_start_up(args.folder.resolve() / "workloads", args.syncut.resolve())
    elif args.suite == "predictions":
        predictions(args.folder.resolve() / "workloads", args.syncut.resolve())
    else:
        folder = args.folder.resolve() / ("workloads" if args.suite == "hundredfold" else args.suite)
        measure(folder, args.suite, args.syncut.resolve())


if __name__ == "__main__":
    main()
