"""The values that are not numbers, arrays or tuples. They hold Python's objects, so any program takes them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ._errors import Error
from ._native import Array

# The version of the tuples that these classes are pickled as.
FORMAT = 1
# `repr` reads the elements of an array with no more than these.
MOST_SHOWN = 1 << 16

Reduced = tuple[Callable[..., object], tuple[object, ...]]


class Record:
    """A record, or an array of records as an array for each field. A field is an attribute and an item."""

    __module__ = "syncut"
    # The fields are the instance's dictionary, so each goes before a method of its name.
    __slots__ = ("__dict__", "_type")

    def __init__(self, type_name: str, fields: Mapping[str, Any]) -> None:
        self._type, self.__dict__ = type_name, dict(fields)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"there is no field `{name}`; the record has {', '.join(vars(self))}")

    def __getitem__(self, name: str | int) -> Any:
        return vars(self)[str(name)]

    def keys(self) -> list[str]:
        return list(vars(self))

    def __dir__(self) -> list[str]:
        return list(vars(self))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{self._type if self._type.isidentifier() else 'Record'}({fields})"

    def __reduce__(self) -> Reduced:
        return restore, (FORMAT, "record", self._type, vars(self))


@dataclass(frozen=True, slots=True)
class Variant:
    """A value of a sum type: `#some 3` is `Variant("some", (3,))`."""

    __module__ = "syncut"

    name: str
    payload: tuple[Any, ...] = ()

    def __reduce__(self) -> Reduced:
        return restore, (FORMAT, "variant", self.name, self.payload)


class Opaque:
    """A value whose type does not show its parts. It can only be passed on and pickled."""

    __module__ = "syncut"
    __slots__ = ("_parts", "type_name")

    def __init__(self, type_name: str, parts: tuple[Any, ...]) -> None:
        self.type_name, self._parts = type_name, parts

    def __repr__(self) -> str:
        return f"<a value of the opaque type {self.type_name}>"

    def __reduce__(self) -> Reduced:
        return restore, (FORMAT, "opaque", self.type_name, self._parts)


def restore(version: int, kind: str, name: str, members: Any) -> object:
    if version != FORMAT:
        raise Error(f"this value was pickled in format {version}, and this syncut reads only format {FORMAT}")
    return {"record": Record, "variant": Variant, "opaque": Opaque}[kind](name, members)


@dataclass(frozen=True, slots=True)
class Donated:
    """An argument that the call may update in place."""

    __module__ = "syncut"

    value: object


def donate(value: object) -> Donated:
    """Lets a call update this argument in place, if it consumes it, and so saves a copy. Do not use the value again."""
    return Donated(value)


def describe(array: Array) -> str:
    import numpy

    try:
        facts = f"shape={array.shape}, dtype={array.dtype}, device={array.device!r}"
    except Error:
        return "Array(<donated>)"
    if array.size > MOST_SHOWN:
        return f"Array({facts})"
    return f"Array({numpy.array2string(numpy.asarray(array), separator=', ', prefix='Array(')}, {facts})"
