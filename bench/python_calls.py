#!/usr/bin/env python3
"""Times the calls of bench/application from Python: with the package, and with futhark-ffi on `futhark cuda`.

    application.py prepare DIR    needs Futhark, but no GPU
    python_calls.py DIR           needs a GPU, the CUDA toolkit, cc, the package and futhark-ffi

All times are medians of five turns, by the wall clock. The frames from C are those of `application.py`.
"""

import functools
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy
from application import FULL, build, cuda_home, run

import syncut

CALLS, TURNS = 20_000, 5


def with_futhark_ffi(folder: Path, name: str) -> Any:
    cuda = cuda_home()
    os.environ.update(CPATH=f"{cuda}/include", LIBRARY_PATH=f"{cuda}/lib64:{cuda}/lib64/stubs")
    run([sys.executable, "-c", f"from futhark_ffi.build import build; build({name!r}, {name!r}).compile()"], folder)
    sys.path.append(str(folder))
    module = importlib.import_module(f"_{name}")

    class PlainMemory:
        """Futhark's default is managed memory, which is slower, and futhark-ffi has no option for that."""

        def __dir__(self) -> list[str]:
            return dir(module.lib)

        def __getattr__(self, function: str) -> Any:
            return getattr(module.lib, function)

    def new_config() -> object:
        config = module.lib.futhark_context_config_new()
        module.lib.futhark_context_config_set_unified_memory(config, 0)
        return config

    lib = PlainMemory()
    vars(lib)["futhark_context_config_new"] = module.ffi.callback(
        module.ffi.typeof(lib.futhark_context_config_new), new_config
    )
    return importlib.import_module("futhark_ffi").Futhark(SimpleNamespace(lib=lib, ffi=module.ffi))


def each(step: Callable[[Any], Any], state: Any, count: int) -> float:
    """The mean microseconds of the steps after the first."""
    state, began = step(state), time.perf_counter()
    for _ in range(count):
        state = step(state)
    return (time.perf_counter() - began) * 1e6 / count


def measure(load: Callable[[str], Any], read: Callable[[Any, Any], object]) -> dict[str, float]:
    calls = load("calls")
    figures = {"`tick`": statistics.median(each(calls.tick, calls.init(1000), CALLS) for _ in range(TURNS))}
    for side in FULL.sides:
        plate, (rows, columns) = load("plate"), numpy.indices((side, side))

        def frame(state: Any, plate: Any = plate) -> Any:
            state = plate.step(8.0, state)
            read(plate, plate.picture(state))
            return state

        heat = ((rows // 16 + columns // 24) % 3 == 0).astype("f4")
        figures[f"a frame of `plate` at side {side}"] = statistics.median(
            each(frame, plate.init(heat), FULL.frames) for _ in range(TURNS)
        )
    return figures


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    build(folder / "syncut")
    theirs = measure(
        functools.cache(lambda name: with_futhark_ffi(folder / "futhark", name)),
        lambda own, array: own.from_futhark(array),
    )
    ours = measure(lambda name: syncut.load(folder / f"{name}.fut_gpu"), lambda _, array: numpy.asarray(array))
    commands: list[list[str | Path]] = [
        [folder / "syncut/plate_main", str(side), str(FULL.frames)] for side in FULL.sides
    ]
    from_c = [statistics.median(int(run(command).stderr.split()[-1]) for _ in range(TURNS)) for command in commands]
    print("| µs | futhark-ffi | the package | syncut from C |\n|---|--:|--:|--:|")
    for name, in_c in zip(ours, ["", *from_c], strict=True):
        print(f"| {name} | {theirs[name]:,.1f} | {ours[name]:,.1f} | {in_c} |")


if __name__ == "__main__":
    main()
