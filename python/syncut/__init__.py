"""Runs Futhark programs with whole loops on the GPU, or on the CPU where there is none.

solver = syncut.load("solver.fut")
state = solver.step(dt=0.5, s=solver.init(numpy.eye(256, dtype="f4")))
"""

from ._errors import ArgumentError, Error
from ._native import VERSION, Array
from ._pass import Explanation, Sync, explain, snapshot, table
from ._program import Counts, Entry, Program, clear_caches, counting, device, load, sync
from ._values import Donated, Opaque, Record, Variant, donate

__version__ = VERSION
__all__ = [
    "ArgumentError",
    "Array",
    "Counts",
    "Donated",
    "Entry",
    "Error",
    "Explanation",
    "Opaque",
    "Program",
    "Record",
    "Sync",
    "Variant",
    "clear_caches",
    "counting",
    "device",
    "donate",
    "explain",
    "load",
    "snapshot",
    "sync",
    "table",
]
