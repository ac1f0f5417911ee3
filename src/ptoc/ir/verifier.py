"""Checks that a function is well formed. A failure is the compiler's fault, never the user's."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ptoc.errors import InternalError
from ptoc.ir.builder import common_shape, resized
from ptoc.ir.core import Block, Function, Op, Shape, Space, Value
from ptoc.ir.ops import ACCESSES, COMPARISONS, ELEMENTWISE, KINDS, LOOPS, Access, carried_in, carried_out
from ptoc.ir.printer import type_text
from ptoc.isa.dtypes import boolean, i64

Require = Callable[[bool, str], None]


def verify(function: Function) -> None:
    _verify_block(function.body, set(), function.name)


def _verify_block(block: Block, visible: set[Value], place: str) -> None:
    defined = list(block.args)
    visible.update(defined)
    for op in block.ops:

        def require(holds: bool, rule: str, op: Op = op) -> None:
            if not holds:
                operands, results = (", ".join(type_text(v.type) for v in vs) for vs in (op.operands, op.results))
                raise InternalError(f"{op.location or place}: {op.name}({operands}) -> ({results}): {rule}")

        require(op.name in KINDS, "no such operation")
        require(visible.issuperset(op.operands), "an operand is not defined here")
        for inner in op.blocks:
            _verify_block(inner, visible, place)
        if op.name in ELEMENTWISE:
            _elementwise(op, require)
        elif op.name in ACCESSES:
            _access(op, require)
        elif op.name in (*LOOPS, "if"):
            _control(op, require)
        elif op.operands and op.results:
            _shapes(op, require)
        defined += op.results
        visible.update(op.results)
    if not visible.issuperset(block.yields):
        raise InternalError(f"{place}: a block yields a value that is not defined in it")
    visible.difference_update(defined)


def _broadcasts(values: Sequence[Value], shape: Shape) -> bool:
    tiles = [value.shape for value in values if value.shape]
    return all(len(own) == len(shape) and all(n in (1, size) for n, size in zip(own, shape)) for own in tiles)


def _elementwise(op: Op, require: Require) -> None:
    operands, result = op.operands, op.result
    require(KINDS[op.name].arity in (0, len(operands)), "wrong number of operands")
    require(_broadcasts(operands, result.shape) and common_shape(operands) == result.shape, "shapes do not broadcast")
    in_step = (value.layout == result.layout.projected(value.shape) for value in operands if value.shape)
    require(all(in_step), "layouts differ")
    if op.name == "select":
        require(operands[0].dtype is boolean, "the condition is not a bool")
        operands = operands[1:]
    if op.name == "bitcast":
        require(operands[0].dtype.bits == result.dtype.bits, "widths differ")
    elif op.name not in ("convert", "intrinsic"):
        require(all(value.dtype is operands[0].dtype for value in operands), "operand types differ")
        require(result.dtype is (boolean if op.name in COMPARISONS else operands[0].dtype), "wrong result type")


def _access(op: Op, require: Require) -> None:
    access, shape = Access.of(op.operands), op.attrs["shape"]
    require(access.view.type.space is Space.GLOBAL and len(shape) == len(access.view.shape), "not a view of this rank")
    require(all(at.dtype is i64 for at in access.origin) and access.mask.dtype is boolean, "wrong origin or mask type")
    require(access.data.dtype is access.view.dtype, "the data's type is not the view's")
    require(_broadcasts(op.operands[1:], shape), "shapes do not broadcast")


def _control(op: Op, require: Require) -> None:
    types = [value.type for value in op.results]
    if op.name == "if":
        decider, paths = op.operands[0], [block.yields for block in op.blocks]
    else:
        decider = op.operands[0] if op.name == "for" else op.blocks[0].yields[0]
        paths = [carried_in(op), op.blocks[0].args[1:], carried_out(op)]
    require(decider.shape == () and decider.dtype is (i64 if op.name == "for" else boolean), "bad condition or trips")
    require(all([value.type for value in path] == types for path in paths), "paths disagree on their types")


def _shapes(op: Op, require: Require) -> None:
    source, result = op.operands[0], op.result
    match op.name:
        case "broadcast":
            require(_broadcasts([source], result.shape), "shapes do not broadcast")
        case "reshape":
            require(source.type.size == result.type.size, "sizes differ")
        case "transpose":
            require(sorted(op.attrs["order"]) == list(range(len(source.shape))), "not a permutation")
        case "slice":
            axis, start = op.attrs["axis"], op.attrs["start"]
            ends = start, start + (result.shape[axis] - 1) * op.attrs["step"]
            require(all(0 <= end < source.shape[axis] for end in ends), "the slice leaves the tile")
        case "concat":
            others = {(part.dtype, resized(part.shape, op.attrs["axis"], 1)) for part in op.operands}
            require(len(others) == 1, "the parts do not fit together")
        case "dot":
            a, b, c = (value.shape for value in op.operands)
            require(a[:-1] == c[:-1] and b == (*c[:-2], a[-1], c[-1]), "shapes do not multiply")
