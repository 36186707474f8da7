#!/usr/bin/env python3
"""Times `syncut transfers` beside plain copies by the CUDA driver, on the first card.

The two take turns. The exit status is 1 if syncut's bandwidth is not within 10% of the plain copy's.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOLERANCE = 0.1
ROUNDS = 5
WARM_UPS = 3
RUNS = 20


class PlainCopies:
    def __init__(self, size: int) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.size = size
        self.call("cuInit", 0)
        context = self.make("cuDevicePrimaryCtxRetain", 0)
        self.call("cuCtxSetCurrent", context)
        self.stream = self.make("cuStreamCreate", 1)
        self.start, self.end = self.make("cuEventCreate", 0), self.make("cuEventCreate", 0)
        self.host = self.make("cuMemHostAlloc", ctypes.c_size_t(size), 0)
        self.first = self.make("cuMemAlloc_v2", ctypes.c_size_t(size))
        self.second = self.make("cuMemAlloc_v2", ctypes.c_size_t(size))
        ctypes.memset(self.host, 1, size)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.driver, name)(*arguments):
            sys.exit(f"{name} failed with status {status}")

    def make(self, name: str, *arguments: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def gb_per_s(self, copy: str, to: ctypes.c_void_p, source: ctypes.c_void_p) -> float:
        # Prepared beforehand, so that Python adds little between the first event and the copy.
        record, enqueue, size = self.driver.cuEventRecord, getattr(self.driver, copy), ctypes.c_size_t(self.size)
        times = []
        for _ in range(WARM_UPS + RUNS):
            if (
                record(self.start, self.stream)
                or enqueue(to, source, size, self.stream)
                or record(self.end, self.stream)
            ):
                sys.exit(f"{copy} failed")
            self.call("cuStreamSynchronize", self.stream)
            milliseconds = ctypes.c_float()
            self.call("cuEventElapsedTime", ctypes.byref(milliseconds), self.start, self.end)
            times.append(milliseconds.value)
        return self.size / statistics.median(times[WARM_UPS:]) / 1e6


def syncut_gb_per_s(syncut: Path, transfer: str, size: int) -> float:
    command = [str(syncut), "transfers", "-", str(size), "--runs", str(RUNS), "--format", "json"]
    done = subprocess.run(command, input=f"1 1 {transfer}", stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return float(json.loads(done.stdout)["tests"][0]["transfers"][0]["gb_per_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--syncut", type=Path, default=ROOT / "target/dist/syncut")
    parser.add_argument("--mebibytes", type=int, default=256)
    parser.add_argument("--node", type=int, default=0, help="the NUMA node of syncut's host memory")
    options = parser.parse_args()
    size, host = options.mebibytes << 20, f"C{options.node}"
    plain = PlainCopies(size)
    directions = [
        (f"{host}->D0->G0", "cuMemcpyHtoDAsync_v2", plain.first, plain.host),
        (f"G0->D0->{host}", "cuMemcpyDtoHAsync_v2", plain.host, plain.first),
        ("G0->D0->G0", "cuMemcpyDtoDAsync_v2", plain.second, plain.first),
    ]
    print("| Transfer | Plain copy, GB/s | syncut, GB/s | Ratio |\n|---|--:|--:|--:|")
    ratios = []
    for transfer, copy, to, source in directions:
        rounds = [
            (plain.gb_per_s(copy, to, source), syncut_gb_per_s(options.syncut, transfer, size)) for _ in range(ROUNDS)
        ]
        theirs, ours = (statistics.median(side) for side in zip(*rounds, strict=True))
        ratios.append(ours / theirs)
        print(f"| `{transfer}` | {theirs:.1f} | {ours:.1f} | {ours / theirs:.3f} |", flush=True)
    sys.exit(any(abs(ratio - 1) > TOLERANCE for ratio in ratios))


if __name__ == "__main__":
    main()
