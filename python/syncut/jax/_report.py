"""What has become of each loop."""

import dataclasses
import re
import sysconfig
from collections.abc import Sequence

_FRAME = re.compile(r'"([^"]+)":(\d+):\d+')
_LIBRARIES = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))


@dataclasses.dataclass(frozen=True)
class Loop:
    """One loop. If a library has made it, its `file` and `line` are those of the call of that library."""

    file: str
    line: int
    is_taken: bool
    """Whether syncut runs it, and not XLA."""
    reason: str

    @classmethod
    def at(cls, locations: Sequence[object], is_taken: bool, reason: str) -> "Loop":
        """`locations` are MLIR's, of the loop and then of the calls around it."""
        frames = [frame for location in locations for frame in _FRAME.findall(str(location))]
        own = [(file, line) for file, line in frames if not file.startswith(_LIBRARIES)]
        file, line = (own or frames or [("<unknown>", "0")])[0]
        return cls(file, int(line), is_taken, reason)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {'syncut' if self.is_taken else 'XLA'}: {self.reason}"


class Report(tuple[Loop, ...]):
    """The loops of a function, each before those inside it. It prints as a line for each."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "There is no loop."
