#!/usr/bin/env python3
"""Times applications that are built with `syncut cuda` beside the same ones built with `futhark cuda`.

    application.py prepare DIR    needs Futhark, but no GPU
    application.py measure DIR    needs a GPU, the CUDA toolkit and cc, but neither Futhark nor syncut

All times are by the wall clock, in the application. The exit status is 1 unless both sides give the same results.
"""

import argparse
import os
import re
import shutil
import statistics
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).resolve().parent / "application"
PROGRAMS = ["plate", "calls"]
COMPILERS = {"futhark": ["build", "--pass=futhark"], "syncut": ["cuda"]}


class Sizes(NamedTuple):
    sides: list[int]
    frames: int
    state_bytes: int
    largest_transfer: int
    calls: int


FULL = Sizes([256, 2048], 100, 400_000_000, 1 << 30, 100_000)
SMALL = Sizes([16], 2, 4000, 1 << 16, 100)


def run(command: list[str | Path], cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done


def prepare(folder: Path, syncut: Path) -> None:
    # With a C compiler that does nothing, both only generate their C.
    os.environ["CC"] = "true"
    for side, command in COMPILERS.items():
        (folder / side).mkdir(parents=True, exist_ok=True)
        for name in PROGRAMS:
            shutil.copy(SOURCES / f"{name}_main.c", folder / side)
            for flag, output in [("--library", name), ("--server", f"{name}_server")]:
                run([syncut, *command, "-w", flag, f"{name}.fut", "-o", folder / side / output], cwd=SOURCES)
    for name in PROGRAMS:
        run([syncut, "ir", f"{name}.fut", "-o", folder / f"{name}.fut_gpu"], cwd=SOURCES)
    shutil.copy(run([syncut, "runtime"]).stdout.strip(), folder / "syncut")


def cuda_home() -> Path:
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    return Path(os.environ.get("CUDA_HOME") or Path(nvcc).resolve().parent.parent)


def build(folder: Path) -> None:
    cuda = cuda_home()
    toolkit = [f"-I{cuda}/include", f"-L{cuda}/lib64", f"-L{cuda}/lib64/stubs", f"-Wl,-rpath,{cuda}/lib64"]
    flags = [*toolkit, "-lcuda", "-lcudart", "-lnvrtc"] if folder.name == "futhark" else ["-lpthread", "-ldl"]
    jobs = [[f"{name}_main.c", f"{name}.c"] for name in PROGRAMS] + [[f"{name}_server.c"] for name in PROGRAMS]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda job: run(["cc", "-O2", "-w", *job, "-o", job[0][:-2], *flags, "-lm"], folder), jobs))


class Server:
    def __init__(self, command: list[str | Path], folder: Path, variables: dict[str, str] | None = None) -> None:
        self.folder, pipe = folder, subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | (variables or {}))
        self.answer()

    def answer(self) -> list[str]:
        assert self.process.stdout
        lines = []
        while (line := self.process.stdout.readline()) not in ("%%% OK\n", ""):
            lines.append(line)
        if not line or "%%% FAILURE\n" in lines:
            sys.exit(f"the server in {self.folder} failed:\n{''.join(lines)}")
        return [line.strip() for line in lines]

    def lines(self, command: str) -> list[str]:
        print(command, file=self.process.stdin, flush=True)
        return self.answer()

    def ask(self, command: str) -> float:
        """The microseconds until the answer."""
        began = time.perf_counter()
        self.lines(command)
        return (time.perf_counter() - began) * 1e6

    def put(self, name: str, type_name: str, value: bytes) -> None:
        (self.folder / "value").write_bytes(value)
        self.ask(f'restore "{self.folder / "value"}" {name} {type_name}')

    def time_steps(self, entry: str, arguments: str, count: int) -> float:
        """The median time of a call that makes the next `state` from this one."""
        times = []
        for _ in range(count + 1):
            times.append(self.ask(f"call {entry} next {arguments}"))
            self.ask("free state")
            self.ask("rename next state")
        return statistics.median(times[1:])


def plate(side: int) -> bytes:
    cells = [(row // 16 + column // 24) % 3 == 0 for row in range(side) for column in range(side)]
    return b"b\2\2 f32" + struct.pack(f"<2q{len(cells)}f", side, side, *cells)


def measure(folder: Path, sizes: Sizes) -> tuple[dict[str, float], list[float]]:
    """The figures by name, and the numbers that the application printed."""
    figures, results = {}, []
    for side in sizes.sides:
        done = run([folder / "plate_main", str(side), str(sizes.frames)])
        figures[f"a frame of `plate` at side {side}, µs"] = float(done.stderr.split()[-1])
        results += [float(number) for number in re.findall(r"[\d.]+", done.stdout.splitlines()[-1])]

    # Futhark's default is managed memory, which is slower; plain device memory is what syncut uses.
    server = Server([folder / "plate_server", "--unified-memory=0"], folder)
    server.put("dt", "f32", b"8")
    for side in sizes.sides:
        server.put("heat", "[][]f32", plate(side))
        server.ask("call init state heat")
        figures[f"`step` at side {side} through the server, µs"] = server.time_steps("step", "dt state", sizes.frames)
        server.ask("free heat state")
    server.process.communicate()

    server = Server([folder / "calls_server", "--unified-memory=0"], folder)
    server.put("n", "i64", b"%d" % (sizes.state_bytes // 4))
    server.ask("call init state n")
    for entry in ["tick", "poke"]:
        figures[f"`{entry}` through the server, µs"] = server.time_steps(entry, "state", 2 * sizes.frames)
    server.process.communicate()

    lines = run([folder / "calls_main", *map(str, sizes[2:])]).stdout.splitlines()
    rows = [line.split("\t") for line in lines if "\t" in line]
    return figures | {name: float(figure) for name, figure in rows}, results


def compare(folder: Path, sides: list[str], sizes: Sizes) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(build, [folder / side for side in sides]))
    figures, results = zip(*(measure(folder / side, sizes) for side in sides), strict=True)
    print(f"| | {' | '.join(sides)} | times as fast |\n|---|{'--:|' * (len(sides) + 1)}")
    for name in figures[0]:
        row = [each[name] for each in figures]
        gain = f"{row[0] / row[-1]:.2f}" if name.endswith("µs") else ""
        print(f"| {name} | {' | '.join(f'{figure:,.1f}' for figure in row)} | {gain} |")
    # Sums in another order can change a solver's count of iterations: one ulp in each moves plate's by 5%.
    if any(abs(a - b) > 0.06 * max(a, b) for a, b in zip(results[0], results[-1], strict=True)):
        sys.exit(f"the results differ: {results}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["prepare", "measure"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--syncut", type=Path, default=SOURCES.parent.parent / "target/dist/syncut")
    parser.add_argument("--rehearse", action="store_true", help="only syncut's side, at sizes that need no GPU")
    args = parser.parse_args()
    if args.step == "prepare":
        prepare(args.folder.resolve(), args.syncut.resolve())
    elif args.rehearse:
        compare(args.folder.resolve(), ["syncut"], SMALL)
    else:
        compare(args.folder.resolve(), list(COMPILERS), FULL)


if __name__ == "__main__":
    main()
