"""Makes a module of its own for a loop, and puts a call in the loop's place."""

import math
from collections.abc import Iterator
from typing import Any

import numpy
from jax.extend.mlir import ir

# A larger constant stays an argument, which XLA keeps on the device.
_MOST_CONSTANT_ELEMENTS = 1024


def children(op: Any) -> list[Any]:
    return [inner.operation for region in op.regions for block in region.blocks for inner in block.operations]


def operations(op: Any) -> Iterator[Any]:
    """All those inside one."""
    for inner in children(op):
        yield inner
        yield from operations(inner)


class Functions:
    """The functions of a module."""

    def __init__(self, table: Any) -> None:
        self._table = table
        self._has_loop: dict[str, bool] = {}

    def __getitem__(self, name: str) -> Any:
        return self._table[name].operation

    @staticmethod
    def callee(call: Any) -> str:
        return str(call.attributes["callee" if call.name == "func.call" else "decomposition"].value)

    def has_loop(self, call: Any) -> bool:
        if (name := self.callee(call)) not in self._has_loop:
            self._has_loop[name] = any(
                op.name == "stablehlo.while" or (op.name == "func.call" and self.has_loop(op))
                for op in operations(self[name])
            )
        return self._has_loop[name]

    def give_own_callee(self, call: Any) -> Any:
        """A copy of the function that it calls, which it calls from now on."""
        original = self[self.callee(call)]
        copy = original.clone(ir.InsertionPoint(original))
        call.attributes["callee"] = ir.FlatSymbolRefAttr.get(self._table.insert(copy).value)
        return copy.operation


def _is_free(op: Any) -> bool:
    """Whether the loop is better off with the operation than with its result."""
    if op.name == "stablehlo.constant":
        value = ir.DenseElementsAttr(op.attributes["value"])
        return bool(value.is_splat) or math.prod(op.results[0].type.shape) <= _MOST_CONSTANT_ELEMENTS
    if op.name == "stablehlo.custom_call":
        return bool(op.attributes["call_target_name"].value == "AllocateBuffer")
    return op.name in ("stablehlo.iota", "stablehlo.broadcast_in_dim")


def _layouts(values: list[Any]) -> Any:
    """Row-major ones."""
    orders = (numpy.arange(value.type.rank, dtype=numpy.int64)[::-1].copy() for value in values)
    return ir.ArrayAttr.get([ir.DenseIntElementsAttr.get(order, type=ir.IndexType.get()) for order in orders])


class Outline:
    """A loop as the function `@main`, which takes what the loop needs and gives what is used of it."""

    def __init__(self, loop: Any, functions: Functions) -> None:
        self._loop = loop
        body = loop.regions[1].blocks[0]
        returned = body.operations[len(body.operations) - 1].operands
        self._unchanged = [at for at, param in enumerate(body.arguments) if returned[at] == param]
        self._wanted = [
            at for at, result in enumerate(loop.results) if at not in self._unchanged and any(True for _ in result.uses)
        ]
        self._args: list[Any] = []
        self._inside: dict[Any, Any] = {}
        module = ir.Module.create()
        main = ir.Operation.create(
            "func.func",
            attributes={"sym_name": ir.StringAttr.get("main")},
            regions=1,
            ip=ir.InsertionPoint(module.body),
        )
        self._block = main.regions[0].blocks.append()
        copy = self._copy(loop)
        results = [copy.results[at] for at in self._wanted]
        ir.Operation.create("func.return", operands=results, ip=ir.InsertionPoint(self._block))
        types = [arg.type for arg in self._args], [result.type for result in results]
        main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
        pending, added = [copy], set()
        while pending:
            for op in operations(pending.pop()):
                if op.name in ("func.call", "stablehlo.composite") and (name := functions.callee(op)) not in added:
                    added.add(name)
                    pending.append(functions[name].clone(ir.InsertionPoint(module.body)).operation)
        self.text = str(module.operation.get_asm(print_generic_op_form=True, enable_debug_info=False))

    def _copy(self, original: Any) -> Any:
        """Adds an operation to `@main`, after what it needs."""
        copy = original.clone(False).operation
        inner = list(operations(copy))
        blocks = [block for op in (copy, *inner) for region in op.regions for block in region.blocks]
        own = {
            *(result for op in inner for result in op.results),
            *(param for block in blocks for param in block.arguments),
        }
        for op in (copy, *inner):
            for at, operand in enumerate(op.operands):
                if operand not in own:
                    op.operands[at] = self._bring(operand)
        self._block.append(copy)
        return copy

    def _bring(self, value: Any) -> Any:
        if value not in self._inside:
            if not isinstance(value.owner, ir.Block) and _is_free(value.owner.operation):
                self._inside[value] = self._copy(value.owner.operation).results[0]
            else:
                self._inside[value] = self._block.add_argument(value.type, ir.Location.unknown())
                self._args.append(value)
        return self._inside[value]

    def replace_by_call(self, target: str, strings: dict[str, str]) -> None:
        loop = self._loop
        results = [loop.results[at] for at in self._wanted]
        attributes = {
            "call_target_name": ir.StringAttr.get(target),
            "api_version": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 4),
            "backend_config": ir.DictAttr.get({name: ir.StringAttr.get(text) for name, text in strings.items()}),
            "operand_layouts": _layouts(self._args),
            "result_layouts": _layouts(results),
        }
        if results:
            types = [result.type for result in results]
            call = ir.Operation.create(
                "stablehlo.custom_call", types, self._args, attributes, loc=loop.location, ip=ir.InsertionPoint(loop)
            )
            for old, new in zip(results, call.results, strict=True):
                old.replace_all_uses_with(new)
        for at in self._unchanged:
            loop.results[at].replace_all_uses_with(loop.operands[at])
        loop.erase()
