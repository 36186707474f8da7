"""Programs and their entry points."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native
from ._errors import ArgumentError
from ._signatures import doc_comments, python_name, signature
from ._values import Reduced


@dataclass(frozen=True)
class Recipe:
    """All that another process needs to load the same program, whatever has become of its files."""

    path: str
    ir: str
    source: str
    options: tuple[str, ...]


class Entry:
    """An entry point. Call it with its arguments by position or by name."""

    __module__ = "syncut"

    def __init__(
        self, loaded: "Loaded", name: str, params: list[tuple[str, str, bool]], results: list[str], doc: str | None
    ) -> None:
        self._loaded, self._call = loaded, loaded.module.call
        self.__name__, self.__doc__, self.__signature__ = name, doc, signature(params, results)
        self._names = tuple(self.__signature__.parameters)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(self._names):
            args = self._in_order(args, kwargs)
        return self._call(self.__name__, args)

    def settle(self, /, *args: Any, **kwargs: Any) -> None:
        """Measures for up to sixteen seconds how calls like this run fastest. Floats may round otherwise afterwards."""
        self._loaded.module.settle(self.__name__, self._in_order(args, kwargs))

    def _in_order(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> tuple[object, ...]:
        rest = self._names[len(args) :]
        if len(args) + len(kwargs) == len(self._names) and kwargs.keys() == set(rest):
            return (*args, *map(kwargs.__getitem__, rest))
        try:
            return self.__signature__.bind(*args, **kwargs).args
        except TypeError as error:
            raise ArgumentError(f"{self.__name__}{self.__signature__}: {error}") from None

    def __repr__(self) -> str:
        return f"<entry point {self.__name__}{self.__signature__}>"

    def __reduce__(self) -> Reduced:
        return reopen_entry, (self._loaded.recipe, self.__name__)


@dataclass(frozen=True)
class Loaded:
    recipe: Recipe
    ir: _native.Ir
    module: _native.Module


class Program:
    """A program on a device. Its entry points are its attributes and its items. It has no methods to hide them."""

    __module__ = "syncut"

    def __init__(self, recipe: Recipe, ir: _native.Ir) -> None:
        self._loaded = Loaded(recipe, ir, _native.Module(ir, recipe.options))
        comments = doc_comments(recipe.source)
        self._entries = {
            name: Entry(self._loaded, name, params, results, doc or comments.get(name))
            for name, params, results, doc in self._loaded.module.entries()
        }
        for name, entry in self._entries.items():
            vars(self).setdefault(
                name if name == python_name(name) or python_name(name) in self._entries else python_name(name), entry
            )
        self.__doc__ = "\n".join(f"{name}{entry.__signature__}" for name, entry in self._entries.items())

    def __getattr__(self, name: str) -> Entry:
        raise AttributeError(
            f"there is no entry point `{name}`; the program has {', '.join(vars(self).get('_entries', ()))}"
        )

    def __getitem__(self, name: str) -> Entry:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __repr__(self) -> str:
        return f"<program {self._loaded.recipe.path} on {device(self)}, with {', '.join(self)}>"

    def __reduce__(self) -> Reduced:
        return reopen, (self._loaded.recipe,)


@functools.lru_cache(maxsize=4)
def reopen(recipe: Recipe) -> Program:
    """A pool's worker gets the program again with each task, and must not compile it again."""
    return Program(recipe, _native.Ir(recipe.path, recipe.ir))


def reopen_entry(recipe: Recipe, name: str) -> Entry:
    return reopen(recipe)[name]


def load(
    path: str | os.PathLike[str],
    *,
    device: str | None = None,
    params: Mapping[str, int] | None = None,
    tuning: str | os.PathLike[str] | None = None,
    repeatable: bool | None = None,
) -> Program:
    """Loads a `.fut` file, which needs Futhark, or a file of IR. Each call reads the files again.

    `device` is "cuda", "cpu", "sim", "all", a part of a card's name, or "#1" for the second card. By default it is
    what `SYNCUT_DEVICE` says, or else a card if there is one and otherwise the CPU. `params` sets tunable sizes, and
    `tuning` names a file that `syncut tune` wrote. With `repeatable`, nothing is chosen by measuring.
    """
    ir = _native.Ir(path)
    chosen = {
        "device": device,
        "tuning": tuning and os.path.abspath(tuning),
        "repeatable": None if repeatable is None else str(repeatable).lower(),
    }
    options = [f"--{name}={value}" for name, value in chosen.items() if value is not None]
    options += [f"--param={name}={value}" for name, value in (params or {}).items()]
    source = Path(path).read_text("utf-8-sig") if Path(path).suffix == ".fut" else ""
    return Program(Recipe(os.fspath(path), ir.text, source, tuple(options)), ir)


def device(program: Program | Entry) -> str:
    """The name of the device that a program runs on."""
    return program._loaded.module.device()


def sync(program: Program | Entry) -> None:
    """Waits for all calls so far, and raises the first failure among this thread's that has not been raised."""
    program._loaded.module.sync()


def clear_caches(program: Program | Entry) -> None:
    """Frees the device memory that a program only keeps for reuse."""
    program._loaded.module.clear_caches()


@dataclass
class Counts:
    """What some calls have asked of the device. Reading or uploading an array adds only to the bytes."""

    __module__ = "syncut"

    syncs: int = 0
    launches: int = 0
    bytes_to_device: int = 0
    bytes_to_host: int = 0


@contextlib.contextmanager
def counting(program: Program | Entry) -> Iterator[Counts]:
    """Counts what a program does in a `with` block, in any thread. The device "sim" counts as a GPU does."""
    counts, module = Counts(), program._loaded.module
    before = module.counts()
    try:
        yield counts
    finally:
        vars(counts).update({name: count - before[name] for name, count in module.counts().items()})
