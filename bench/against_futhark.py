#!/usr/bin/env python3
"""Times syncut beside `futhark cuda` on one card, and prints the tables in docs/performance.md.

    against_futhark.py prepare DIR         needs Futhark 0.25.27, but no GPU
    against_futhark.py measure DIR SUITE   needs a GPU, the CUDA toolkit, cc and NumPy, but no Futhark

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
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SUITES = {"workloads": ROOT / "fixtures/workloads", "kernels": ROOT / "bench/kernels"}
RUNS = 9
NUMPY_TYPES = {"i32": "<i4", "u32": "<u4", "i64": "<i8", "f32": "<f4", "f64": "<f8", "bool": "?"}

# CUDA 13 gave cuCtxCreate a fourth parameter, which Futhark 0.25 does not pass.
CUDA_13_SHIM = """#define _GNU_SOURCE
#include <cuda.h>
#if CUDA_VERSION >= 13000
#undef cuCtxCreate
#define cuCtxCreate(context, flags, device) cuCtxCreate_v4(context, NULL, flags, device)
#endif
"""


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


def prepare(folder: Path) -> None:
    # With a C compiler that does nothing, Futhark only generates its C.
    os.environ["CC"] = "true"
    for suite, sources in SUITES.items():
        (folder / suite).mkdir(parents=True, exist_ok=True)
        for source in sorted(sources.glob("*.fut")):
            copy = Path(shutil.copy(source, folder / suite))
            copy.with_suffix(".fut_gpu").write_bytes(run([ROOT / "scripts/to-gpu-ir", copy.name], cwd=copy.parent))
            run(["futhark", "cuda", "-w", copy.name], cwd=copy.parent)


def build(folder: Path) -> None:
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    cuda = Path(os.environ.get("CUDA_HOME") or Path(nvcc).resolve().parent.parent)
    shim = folder / "cuda13.h"
    shim.write_text(CUDA_13_SHIM)
    flags = [f"-I{cuda}/include", f"-L{cuda}/lib64", f"-L{cuda}/lib64/stubs", f"-Wl,-rpath,{cuda}/lib64"]
    libraries = ["-lcuda", "-lcudart", "-lnvrtc", "-lm"]

    def compile_one(source: Path) -> None:
        run(["cc", "-O2", "-w", "-std=c99", "-include", shim, source, "-o", source.with_suffix(""), *flags, *libraries])
        # With no input it stops, but by then it has compiled and cached its kernels.
        warm: list[str | Path] = [source.with_suffix(""), "--cache-file", source.with_suffix(".cache")]
        subprocess.run(warm, input=b"", capture_output=True, check=False)

    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_one, folder.glob("*.c")))


def arguments(source: Path) -> bytes:
    """The program's large test case, or small random integers of the types that it lists."""
    import numpy

    text = source.read_text()
    if large := re.search(r"compiled input \{(.*?)\}", text):
        return large[1].encode()
    random = numpy.random.default_rng(1)
    values = []
    for sizes, element in re.findall(r"((?:\[\d+\])+)(\w+)", text.split("-- inputs:")[1].splitlines()[0]):
        shape = [int(size) for size in re.findall(r"\d+", sizes)]
        data = random.integers(0, 8 if element[0] == "f" else 1000, shape, dtype="i2").astype(NUMPY_TYPES[element])
        values += [struct.pack(f"<cBB4s{len(shape)}q", b"b", 2, len(shape), element.rjust(4).encode(), *shape)]
        values += [data.tobytes()]
    return b"".join(values)


def agree(ours: bytes, theirs: bytes) -> bool:
    """Compares two streams of values in Futhark's binary format."""
    import numpy

    if ours == theirs or len(ours) != len(theirs):
        return ours == theirs
    start = 0
    while start < len(ours):
        rank, element = ours[start + 2], ours[start + 3 : start + 7].decode().strip()
        data, count = start + 7 + 8 * rank, math.prod(struct.unpack_from(f"<{rank}q", ours, start + 7))
        a, b = (numpy.frombuffer(side, NUMPY_TYPES[element], count, data) for side in (ours, theirs))
        if ours[start:data] != theirs[start:data] or not numpy.allclose(a, b, 2e-3 * (element[0] == "f"), 0):
            return False
        start = data + a.nbytes
    return True


def time_futhark(program: Path, stdin: bytes) -> Measurement:
    times = program.with_suffix(".times")
    # Its default is managed memory; plain device memory is what syncut uses.
    options: list[str | Path] = ["--unified-memory", "0", "--cache-file", program.with_suffix(".cache")]
    output = run([program, *options, "-b", "-r", str(RUNS), "-t", times], stdin)
    # It warns on standard output of a card that is newer than it knows.
    output = re.sub(rb"\A(Warning.*\n)+", b"", output)
    return Measurement(statistics.median(map(int, times.read_text().split())), output, {})


def time_syncut(syncut: Path, program: Path, stdin: bytes, *flags: str) -> Measurement:
    report = program.with_suffix(".json")
    options: list[str | Path] = ["--device", "cuda", "-b", "--runs", str(RUNS + 1), "--stats", report, *flags]
    output = run([syncut, "run", program.with_suffix(".fut_gpu"), *options], stdin)
    stats = json.loads(report.read_text())
    return Measurement(stats["median_us"], output, stats)


def measure(folder: Path, syncut: Path) -> None:
    build(folder)
    print("| program | Futhark, ms | no pass, ms | syncut, ms | syncut / Futhark | syncs | launches |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios, wrong = [], 0
    for source in sorted(folder.glob("*.fut")):
        program, stdin = source.with_suffix(""), arguments(source)
        peer = time_futhark(program, stdin)
        before, after = time_syncut(syncut, program, stdin, "--no-opt"), time_syncut(syncut, program, stdin)
        if not (agree(before.output, peer.output) and agree(after.output, peer.output)):
            print(f"{program.name}: the results differ", after.output[:80], peer.output[:80], file=sys.stderr)
            wrong += 1
        ratios.append(after.microseconds / peer.microseconds)
        times = [f"{side.microseconds / 1000:.3f}" for side in (peer, before, after)]
        counts = [f"{before.stats[key]:,} → {after.stats[key]:,}" for key in ("syncs", "launches")]
        print("| " + " | ".join([program.name, *times, f"{ratios[-1]:.2f}", *counts]) + " |", flush=True)
    print(f"\nGeometric mean of syncut / Futhark: {statistics.geometric_mean(ratios):.2f}, on {after.stats['device']}.")
    sys.exit(wrong > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["prepare", "measure"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("suite", nargs="?", choices=SUITES, default="workloads")
    parser.add_argument("--syncut", type=Path, default=ROOT / "target/release/syncut")
    args = parser.parse_args()
    if args.step == "prepare":
        prepare(args.folder.resolve())
    else:
        measure(args.folder.resolve() / args.suite, args.syncut.resolve())


if __name__ == "__main__":
    main()
