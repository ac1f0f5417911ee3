"""Which arrays an operation may write, and so which loads may be moved or repeated."""

from __future__ import annotations

from collections.abc import Iterable

from ptoc.ir.arguments import arrays, may_overlap
from ptoc.ir.core import Function, Op, Value
from ptoc.ir.ops import View

WRITERS = ("store", "atomic")


class Aliases:
    def __init__(self, function: Function) -> None:
        self.arrays = arrays(function)
        writers = [op for op in function.body.walk() if op.name in WRITERS]
        self.written = written_arrays(writers)
        self.has_stores = any(op.name == "store" for op in writers)

    def is_signal(self, op: Op) -> bool:
        """An atomic on one element releases and acquires for its whole block, so that blocks can pass data by it."""
        return op.name == "atomic" and op.result.type.size == 1 and self.has_stores

    def may_overlap(self, first: str | None, second: str | None) -> bool:
        return may_overlap(self.arrays, first, second)

    def is_written(self, view: Value, written: set[str | None] | None = None) -> bool:
        """Whether a write to one of these arrays, or by default any in the function, can reach the view."""
        array = View.of(view).array
        return any(self.may_overlap(array, other) for other in (self.written if written is None else written))


def written_arrays(ops: Iterable[Op]) -> set[str | None]:
    return {View.of(op.operands[0]).array for op in ops if op.name in WRITERS}
