#!/usr/bin/env python3
"""Times what an application gets from its first call on, beside `futhark cuda`, for docs/performance.md.

    as_used.py prepare DIR            needs Futhark, but no GPU
    as_used.py measure DIR [--vary]   needs a GPU, the CUDA toolkit and cc, but no Futhark

Each side's server starts with an empty cache and the default options, and every call is timed by the wall clock. With
`--vary`, each call scales the workload's size by another factor from 0.7 to 1.3, the same on both sides.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from against_futhark import ROOT, arguments, build, listed
from application import Server, run

WORKLOADS = sorted((ROOT / "fixtures/workloads").glob("*.fut"))
LEAST_CALLS, SECONDS = 20, 1.0


class Workload:
    """A server that has made its first call."""

    def __init__(self, command: list[str | Path], given: list[str], folder: Path) -> None:
        folder.mkdir()
        began, self.given = time.perf_counter(), given
        self.server = Server(command, folder, {"SYNCUT_CACHE": str(folder / "cache"), "CUDA_CACHE_DISABLE": "1"})
        self.types = self.server.lines("inputs main")
        self.results = " ".join(f"result{at}" for at, _ in enumerate(self.server.lines("outputs main")))
        self.call(1)
        self.first = time.perf_counter() - began

    def call(self, scale: float) -> float:
        values = [str(round(int(self.given[0].removesuffix("i64")) * scale)), *self.given[1:]]
        for at, (type_name, value) in enumerate(zip(self.types, values, strict=True)):
            self.server.put(f"arg{at}", type_name, value.encode())
        variables = f"{self.results} " + " ".join(f"arg{at}" for at, _ in enumerate(values))
        microseconds = self.server.ask(f"call main {variables}")
        self.server.ask(f"free {variables}")
        return microseconds

    def calls(self, seconds: float, varies: bool) -> list[float]:
        scales, end = random.Random(1), time.perf_counter() + seconds
        times: list[float] = []
        while len(times) < LEAST_CALLS or time.perf_counter() < end:
            times.append(self.call(scales.uniform(0.7, 1.3) if varies else 1))
        self.server.process.kill()
        return times


def prepare(folder: Path, syncut: Path) -> None:
    # With a C compiler that does nothing, Futhark only generates its C.
    os.environ["CC"] = "true"
    folder.mkdir(parents=True, exist_ok=True)
    for source in WORKLOADS:
        run([syncut, "ir", source.name, "-o", folder / f"{source.stem}.fut_gpu"], source.parent)
        run([syncut, "build", "--pass=futhark", "--server", source.name, "-o", folder / source.stem], source.parent)


def measure(folder: Path, syncut: Path, is_small: bool, varies: bool, rooms: Path) -> None:
    def start(source: Path, side: str) -> Workload:
        given = (listed(source, "small") if is_small else arguments(source) or b"").decode().split()
        command: list[str | Path] = [folder / source.stem, "--unified-memory=0"]
        if side == "syncut":
            command = [syncut, "server", folder / f"{source.stem}.fut_gpu", "--device=cuda"]
        return Workload(command, given, rooms / f"{side}-{source.stem}")

    with ThreadPoolExecutor() as pool:
        peers = list(pool.map(lambda source: start(source, "futhark"), WORKLOADS))
    columns = ["Futhark", "syncut", "times faster", "Futhark's slowest", "syncut's slowest"]
    print(f"| µs | {' | '.join(columns)} | Futhark's first, s | syncut's first, s |\n|---|{'--:|' * 7}")
    gains = []
    for source, peer in zip(WORKLOADS, peers, strict=True):
        theirs, own = peer.calls(0, varies), start(source, "syncut")
        ours = own.calls(SECONDS, varies)
        gains.append(statistics.mean(theirs) / statistics.mean(ours))
        times = f"{statistics.mean(theirs):,.0f} | {statistics.mean(ours):,.0f} | {gains[-1]:.2f}"
        print(
            f"| {source.stem} | {times} | {max(theirs):,.0f} | {max(ours):,.0f} | {peer.first:.1f} | {own.first:.1f} |"
        )
    print(f"| times faster (geometric mean) | 1.00 | {statistics.geometric_mean(gains):.2f} | | | | | |\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["prepare", "measure"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--syncut", type=Path, default=ROOT / "target/dist/syncut")
    parser.add_argument("--vary", action="store_true")
    args = parser.parse_args()
    if args.step == "prepare":
        return prepare(args.folder.resolve(), args.syncut.resolve())
    build(args.folder.resolve())
    for is_small in (False, True):
        with tempfile.TemporaryDirectory() as rooms:
            measure(args.folder.resolve(), args.syncut.resolve(), is_small, args.vary, Path(rooms))


if __name__ == "__main__":
    main()
