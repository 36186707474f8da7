"""Converts the arguments that the extension cannot take as they are. A message follows "it has type T, but"."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from ._values import Opaque, Record, Variant


def kind_of(value: object) -> str:
    return f"a value of type {value.type_name}" if isinstance(value, Opaque) else f"`{type(value).__name__}`"


def to_numpy(value: Any, dtype: str, rank: int) -> NDArray[Any]:
    """A fresh array in row-major order. Only Python's own floats are rounded, as they are in a literal of that type."""
    if numpy.ma.is_masked(value):
        raise ValueError("it was given an array with masked elements")
    if hasattr(value, "__dlpack__") and not isinstance(value, numpy.ndarray):
        value = numpy.from_dlpack(value, device="cpu")
    is_literal = isinstance(value, (float, int, list, tuple, range)) and not holds_arrays(value)
    given = numpy.asarray(value)
    if given.dtype.kind not in "biuf" and not (given.dtype == object and is_literal):
        raise TypeError(f"it was given {kind_of(value) if given.ndim == 0 else f'elements of type {given.dtype}'}")
    if is_literal and given.size == 0 and given.ndim < rank:
        given = given.reshape(given.shape + (0,) * (rank - given.ndim))
    if given.ndim != rank:
        raise ValueError(f"it was given {f'an array of shape {given.shape}' if given.ndim else 'a number'}")
    if is_literal and (given.dtype == object or numpy.dtype(dtype).kind != "f" and given.dtype.kind == "f"):
        # NumPy has rounded the integers among these, or could not hold them.
        given = numpy.array(value, dtype=object).reshape(given.shape)
    if given.dtype == dtype:
        return given.copy(order="C")
    try:
        with numpy.errstate(all="ignore"):
            result = given.astype(dtype, order="C")
            lost = changed(given, result, rounds=is_literal and given.dtype.kind == "f")
    except (OverflowError, ValueError) as error:
        raise ValueError(f"a number that it was given does not fit: {error}") from None
    if lost.any():
        hint = f"; convert it yourself, as with `astype({dtype!r})`, if that is meant" if rank else ""
        raise ValueError(f"{given[lost].flat[0]} would become {result[lost].flat[0]}{hint}")
    return result


def holds_arrays(value: object) -> bool:
    """Whether a list starts with an array, whose elements have a type of their own."""
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return not isinstance(value, (numbers.Number, list, tuple, range, numpy.bool_))


def changed(given: NDArray[Any], result: NDArray[Any], rounds: bool) -> NDArray[numpy.bool_]:
    if rounds:
        return numpy.asarray(numpy.isinf(result) & ~numpy.isinf(given))
    # Comparing finds a change of sign, and converting back finds what a comparison would round away.
    same = (result == given) & (result.astype(given.dtype) == given)
    return numpy.asarray(~(same | (result != result) & (given != given)))


def packed(value: Any) -> Any:
    """An array on a card in row-major order, if its library has a way to that."""
    if hasattr(value, "contiguous"):
        return value.contiguous()
    return value.copy(order="C") if hasattr(value, "copy") else value


def fields(value: Any, names: Sequence[str]) -> Sequence[object]:
    """The values for a record's fields, from a record, a dict, a tuple or any object with such attributes."""
    if isinstance(value, Record):
        value = vars(value)
    elif isinstance(value, (tuple, list)) and all(map(str.isdigit, names)):
        value = {str(number): item for number, item in enumerate(value)}
    elif not isinstance(value, Mapping):
        if not all(hasattr(value, name) for name in names):
            raise TypeError(f"it was given {kind_of(value)}, which lacks the fields {', '.join(names)}")
        return [getattr(value, name) for name in names]
    if value.keys() != set(names):
        raise TypeError(f"its fields are {', '.join(names)}, and it was given {', '.join(map(str, value)) or 'none'}")
    return [value[name] for name in names]


def variant(value: object, variants: Sequence[tuple[str, int]]) -> tuple[int, Sequence[object]]:
    """The number of a sum's variant, and its payload."""
    if not isinstance(value, Variant):
        raise TypeError(f"it was given {kind_of(value)}, and not a `syncut.Variant`")
    if (shape := (value.name, len(value.payload))) not in variants:
        raise ValueError(f"that has no variant `{value.name}` with {len(value.payload)} values")
    return variants.index(shape), value.payload


def parts(value: object, type_name: str, count: int) -> Sequence[object]:
    if not isinstance(value, Opaque) or (value.type_name, len(value._parts)) != (type_name, count):
        raise TypeError(f"it was given {kind_of(value)}, which is not the same")
    return value._parts
