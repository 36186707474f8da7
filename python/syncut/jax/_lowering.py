"""Finds the wrapped functions when JAX lowers them, after `grad` and `vmap`, and replaces their loops by calls.

A wrapped function is an inner `jax.jit` with a special name, which all of JAX's transformations keep.
"""

import contextlib
import contextvars
import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend.core.primitives import jit_p
from jax.extend.mlir import ir
from jax.interpreters import mlir

from .. import _native
from .._errors import Error
from ._outline import Functions, Outline, children, operations
from ._report import Loop

_TARGET = "syncut_loop"
_NAMES = {False: "syncut_loops", True: "syncut_all_loops"}

_is_inside = contextvars.ContextVar("is_inside", default=False)
_report: contextvars.ContextVar[list[Loop] | None] = contextvars.ContextVar("report", default=None)
_supposed_platform: contextvars.ContextVar[str | None] = contextvars.ContextVar("supposed_platform", default=None)


def marked(thunk: Callable[[], Any], strict: bool) -> Any:
    thunk.__name__ = _NAMES[strict]
    return jax.jit(thunk)()


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[Any]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


@contextlib.contextmanager
def reporting(platform: str | None) -> Iterator[list[Loop]]:
    """Collects the loops that are lowered meanwhile, as they would run on a platform. None of them is compiled."""
    with _setting(_supposed_platform, platform), _setting(_report, []) as loops:
        yield loops


@dataclasses.dataclass
class _Replacer:
    context: Any
    functions: Functions

    def visit(self, op: Any, calls: tuple[Any, ...], strict: bool) -> None:
        """`calls` has the locations of the calls around the operation, from the innermost."""
        if op.name == "func.call":
            if not self.functions.has_loop(op):
                return
            # The function may also be called from outside the wrapped one.
            strict = strict or _NAMES[True] in Functions.callee(op)
            op, calls = self.functions.give_own_callee(op), (op.location, *calls)
        elif op.name == "stablehlo.while" and self.replace(op, calls, strict):
            return
        for inner in children(op):
            self.visit(inner, calls, strict)

    def platforms(self) -> tuple[str, ...]:
        return (supposed,) if (supposed := _supposed_platform.get()) else tuple(self.context.platforms)

    def obstacle(self, strict: bool) -> str | None:
        platforms = self.platforms()
        if self.context.lowering_parameters.for_export:
            return "an exported function must run without syncut"
        if getattr(self.context.axis_context, "num_devices", None) != 1:
            return "the function is spread over several devices"
        if platforms == ("cpu",):
            return None if strict else "the CPU has no sync to save"
        return None if platforms == ("cuda",) else f"syncut has no back end for {' and '.join(platforms)}"

    def card(self) -> int | None:
        """The likely one, for which loops are compiled while XLA compiles the rest."""
        if _report.get() is not None or jax.default_backend() != "gpu" or "cuda" not in self.context.platforms:
            return None
        return int((self.context.axis_context.device_assignment or jax.local_devices())[0].local_hardware_id)

    def replace(self, loop: Any, calls: tuple[Any, ...], strict: bool) -> bool:
        report, reason = _report.get(), self.obstacle(strict)
        if reason is None:
            outline = Outline(loop, self.functions)
            key = hashlib.sha256(outline.text.encode()).hexdigest()
            is_for_gpu = "cuda" in self.platforms()
            reason = _native.admit_loop(key, outline.text, forced=strict, is_for_gpu=is_for_gpu, card=self.card())
        if report is not None:
            report.append(Loop.at((loop.location, *calls), reason is None, reason or "it is one launch"))
            if reason is None:
                report.extend(self.nested(loop, calls))
        elif reason is not None and strict:
            place = Loop.at((loop.location, *calls), False, reason)
            raise Error(f"{place.file}:{place.line}: this loop cannot be taken: {reason}")
        if reason is None:
            outline.replace_by_call(_TARGET, {"key": key, "stablehlo": outline.text})
        return reason is None

    def nested(self, outer: Any, calls: tuple[Any, ...]) -> Iterator[Loop]:
        for op in operations(outer):
            if op.name == "stablehlo.while":
                yield Loop.at((op.location, *calls), True, "it is part of the launch of a loop around it")
            elif op.name == "func.call":
                yield from self.nested(self.functions[Functions.callee(op)], (op.location, *calls))


def _install() -> None:
    # JAX has no public way to ask for a rule, or to change a module before XLA gets it.
    usual = mlir._lowerings[jit_p].rule

    def rule(context: Any, *args: Any, name: str, **params: Any) -> Any:
        if _is_inside.get() or not any(mark in name for mark in _NAMES.values()):
            return usual(context, *args, name=name, **params)
        with _setting(_is_inside, True):
            results = usual(context, *args, name=name, **params)
        call = next(
            op.operation
            for op in reversed(ir.InsertionPoint.current.block.operations)
            if op.operation.name == "func.call"
        )
        _Replacer(context.module_context, Functions(context.module_context.symbol_table)).visit(call, (), strict=False)
        return results

    mlir.register_lowering(jit_p, rule, cacheable=False)
    jax.ffi.register_ffi_target(_TARGET, _native.xla_handler(False), platform="cpu")
    jax.ffi.register_ffi_target(_TARGET, _native.xla_handler(True), platform="CUDA")


_install()
