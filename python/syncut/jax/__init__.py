"""JAX's loops on the device: `jit` stands in for `jax.jit`, and `explain` says what it does with each loop."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from . import _lowering
from ._report import Loop, Report

__all__ = ["Loop", "Report", "explain", "jit"]


def jit(fun: Callable[..., Any] | None = None, /, *, strict: bool = False, **options: Any) -> Any:
    """Like `jax.jit`, with its options. Each `while_loop`, `scan` and `fori_loop` that `fun` runs becomes one launch.

    A loop stays with XLA if it cannot be translated, or if XLA is expected to run it faster. With `strict`, every
    loop is taken, on the CPU too, and one that cannot be is a `syncut.Error`.
    """
    if fun is None:
        return functools.partial(jit, strict=strict, **options)

    @functools.wraps(fun)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return _lowering.marked(lambda: fun(*args, **kwargs), strict)

    return jax.jit(wrapped, **options)


def explain(fun: Callable[..., Any], /, *args: Any, platform: str | None = None, **kwargs: Any) -> Report:
    """Says for each loop of `fun(*args, **kwargs)` where `jit` has it run, and why. Nothing is run.

    `fun` may be what `jit` has returned. With `platform="cuda"` it answers for a GPU on a machine that has none.
    """
    jitted = fun if hasattr(fun, "trace") else jax.jit(fun)
    # A new function, since JAX would not lower a known one again.
    traced = jax.jit(lambda: _lowering.marked(lambda: jitted(*args, **kwargs), strict=False)).trace()

    def report(lowered_for: str | None) -> Report:
        with _lowering.reporting(platform) as loops:
            traced.lower(lowering_platforms=(lowered_for,) if lowered_for else None)
        return Report(loops)

    try:
        return report(platform)
    except ValueError:
        if platform is None:
            raise
        # JAX lowers a callback, such as equinox's check of errors, only for a platform that it has.
        return report(None)
