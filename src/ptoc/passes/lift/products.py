"""Four PEs' products are one product where all read the same operand."""

from __future__ import annotations

from ptoc.ir import Builder, Value


def merged_product(b: Builder, left: Value, right: Value, start: Value) -> Value | None:
    if len(start.shape) != 3:
        return None
    (pes, rows, depth), columns = left.shape, start.shape[2]
    if (common := _common(b, right)) is not None:
        tall = b.dot(b.reshape(left, (pes * rows, depth)), common, b.reshape(start, (pes * rows, columns)))
        return b.reshape(tall, start.shape)
    if rows == 1 and right.made_by("transpose") and (common := _common(b, left)) is not None:
        wide = b.reshape(b.transpose(right, (1, 0, 2)), (depth, pes * columns))
        return b.reshape(b.dot(common, wide, b.reshape(start, (1, pes * columns))), start.shape)
    return None


def _common(b: Builder, tiles: Value) -> Value | None:
    """The matrix that every PE has."""
    op = tiles.made_by("broadcast")
    return b.reshape(op.operands[0], tiles.shape[1:]) if op and op.operands[0].shape == (1, *tiles.shape[1:]) else None
