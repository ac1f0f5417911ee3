"""Which tile each block takes."""

from __future__ import annotations

from collections.abc import Sequence

from ptoc.ir import Builder, Value

BAND = 16  # rows of tiles. The blocks that run together then cover a near square, and share operands in the L2.


def place_in_grid(b: Builder, counts: Sequence[int], is_banded: bool) -> list[Value]:
    """This block's index along each grid loop: the last runs fastest, unless the last two go down bands of rows."""
    if not is_banded:
        return _unravelled(b, b.block_id(0), counts)
    *outer, rows, columns = counts
    *place, index = _unravelled(b, b.block_id(0), [*outer, rows * columns])
    band, index = _unravelled(b, index, [-(-rows // BAND), BAND * columns])
    first = b.mul(band, BAND)
    height = b.map("min", b.sub(rows, first), BAND) if rows % BAND else BAND
    return [*place, b.add(first, b.map("mod", index, height)), b.map("floordiv", index, height)]


def _unravelled(b: Builder, index: Value, counts: Sequence[int]) -> list[Value]:
    place = []
    for count in reversed(counts):
        place.append(b.map("mod", index, count))
        index = b.map("floordiv", index, count)
    return place[::-1]
