"""A kernel over variants: each shape's area, and the smallest rectangle around it."""

import ptoc
import ptoc.lang as pt

Shape = ptoc.variant(Empty=None, Circle=pt.f32, Rectangle=ptoc.record(width=pt.f32, height=pt.f32))


@ptoc.kernel(signature="areas: out f32[N], boxes: out record[N], given: record[N]", grid="cdiv(N, BLOCK)")
def shapes(areas, boxes, given, BLOCK: pt.const = 256):
    first = pt.block_id(0) * BLOCK
    shape = pt.load(given, first, BLOCK)
    area = pt.match(shape, Empty=0, Circle=lambda r: pt.pi * r * r, Rectangle=lambda r: r.width * r.height)
    pt.store(areas, first, area)
    pt.store(boxes, first, pt.match(shape, Circle=lambda r: Shape.Rectangle(2 * r, 2 * r), _=shape))
