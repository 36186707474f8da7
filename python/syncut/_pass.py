"""What the pass decides. Each function takes a program, an entry point or a file, and opens no device."""

import html
import os
from typing import NamedTuple

from . import _native
from ._errors import Error
from ._program import Entry, Program

Subject = Program | Entry | str | os.PathLike[str]


class Sync(NamedTuple):
    """A place where the host waits for the device, and how many of the host's loops are around it."""

    entry: str
    number: int
    location: str
    loops: int
    reason: str


class Explanation:
    """Where entry points wait for the device, and why. A notebook shows it as the pages of `syncut explain`."""

    __module__ = "syncut"

    def __init__(self, entries: dict[str, _native.Explanation]) -> None:
        self._entries = entries
        self.syncs = [Sync(name, *sync) for name, own in entries.items() for sync in own.syncs()]

    def __repr__(self) -> str:
        return "\n".join(own.text() for own in self._entries.values())

    def _repr_html_(self) -> str:
        # A frame keeps each page's styles and scripts apart from the notebook's.
        frame = '<iframe sandbox="allow-scripts" style="width: 100%; height: 40em; border: 0" srcdoc="{}"></iframe>'
        return "\n".join(frame.format(html.escape(own.html())) for own in self._entries.values())

    def _only(self) -> _native.Explanation:
        if len(self._entries) != 1:
            raise Error(f"this format holds one entry point, so explain one of {', '.join(self._entries)}")
        return next(iter(self._entries.values()))

    def to_html(self) -> str:
        return self._only().html()

    def to_json(self) -> str:
        return self._only().json()

    def to_dot(self) -> str:
        return self._only().dot()


def read(subject: Subject, entry: str | None) -> tuple[_native.Ir, list[str]]:
    ir = subject._loaded.ir if isinstance(subject, (Program, Entry)) else _native.Ir(subject)
    entry = entry or (subject.__name__ if isinstance(subject, Entry) else None)
    return ir, [entry] if entry else ir.entry_names() or ["main"]


def table(subject: Subject) -> str:
    """What moves to the device in each function, and why."""
    return read(subject, None)[0].table()


def snapshot(subject: Subject, entry: str | None = None) -> str:
    """What moves, what the host reads and where each loop runs, as text that a test can pin."""
    ir, entries = read(subject, entry)
    return ir.snapshot(entries)


def explain(subject: Subject, entry: str | None = None) -> Explanation:
    """Where one entry point, or else each, would wait for a GPU."""
    ir, entries = read(subject, entry)
    return Explanation({name: ir.explain(name) for name in entries})
