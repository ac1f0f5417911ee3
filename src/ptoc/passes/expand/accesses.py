"""A memory access taken apart, for expansions that reach the same bytes through a view of another type."""

from __future__ import annotations

from collections.abc import Sequence

from ptoc.ir import Builder, Function, Op, Value
from ptoc.ir.ops import Access, View
from ptoc.passes.expand.expr import Expr


class Place:
    """Where a load, store or atomic goes."""

    def __init__(self, function: Function, b: Builder, op: Op, operands: Sequence[Value]) -> None:
        access, self.function = Access.of(operands), function
        self.b, self.dtype, self.view = b, op.operands[0].dtype, View.of(access.view)
        self.shape, self.inside = op.attrs["shape"], op.attrs["inside"]
        self.origin = [Expr(b, at) for at in access.origin]
        self.mask, self.data = Expr(b, access.mask), Expr(b, access.data)

    def note(self, text: str) -> None:
        self.function.note("memory", f"{self.view.array or 'an address'}: {text}", self.b.location)

    def indices(self, axis: int) -> Expr:
        at = self.origin[axis]
        return at if at.shape else at + at.wrap(self.b.iota(self.shape, axis))

    def touched(self, axes: Sequence[int]) -> Expr:
        """The mask, without the elements that leave the view along these axes."""
        mask = self.mask
        for axis in axes:
            if not self.inside[axis]:
                indices = self.indices(axis)
                mask = mask & (indices >= 0) & (indices < mask.wrap(self.view.extents[axis]))
        return mask
