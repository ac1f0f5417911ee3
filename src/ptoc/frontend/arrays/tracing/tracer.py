"""The few operations in which all of numpy's are said: map, reduce and product."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Sequence
from math import isfinite
from types import FrameType
from typing import Any

import numpy as np

from ptoc.errors import Error, Location
from ptoc.frontend.arrays.graph import Graph, Label, Read, common_precision
from ptoc.frontend.arrays.tracing import axes
from ptoc.frontend.arrays.tracing.axes import Arranged
from ptoc.ir.ops import COMPARISONS, FUNCTIONS, identity
from ptoc.isa import formats
from ptoc.isa.dtypes import ALL, DType, boolean, f64, i8, i32, i64, u8

_NOT_THE_USERS = tuple(os.path.dirname(sys.modules[name].__file__ or "") + os.sep for name in ("numpy", "ptoc"))
_ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_LONGEST_I32_PRODUCT = 1 << 15  # a sum of so many products of bytes still fits


def is_users(file: str) -> bool:
    return not file.startswith(_NOT_THE_USERS)


def element_type(given: Any) -> DType:
    """The type that numpy knows by this name."""
    name = np.dtype(given).name
    if (found := next((dtype for dtype in (u8, *ALL) if dtype.host_name == name), None)) is None:
        raise Error(f"the element type {name} is not supported")
    return found


class Tracer:
    def __init__(self, real: DType) -> None:
        self.graph = Graph(real)
        self.frames: dict[FrameType, None] = {}  # of the user's functions, whose variables will name the values
        self.captured: dict[str, np.ndarray] = {}  # arrays that are not arguments

    def note_place(self) -> None:
        frame: FrameType | None = sys._getframe()
        while frame and not is_users(frame.f_code.co_filename):
            frame = frame.f_back
        if frame:
            self.frames[frame] = None
            file, line = frame.f_code.co_filename, frame.f_lineno
            text = linecache.getline(file, line).rstrip()
            self.graph.location = Location(file, line, len(text) - len(text.lstrip()) + 1, text)

    def constant(self, value: Any) -> Arranged:
        """A number, or an array that the function made or found for itself."""
        array = np.asarray(value)
        kind = "f" if array.dtype.name.startswith(("bfloat", "float")) else array.dtype.kind
        if kind not in "biuf":
            raise Error(f"a fused function computes with real numbers, not with {value!r}")
        dtype = boolean if kind == "b" else self.graph.real if kind == "f" else i64
        if dtype.is_float:  # a huge number that stands in for infinity stays finite
            largest, array = formats.FORMATS[dtype].largest, array.astype(np.float64)
            array = np.where(np.isfinite(array), np.clip(array, -largest, largest), array)
        array = array.astype(dtype.host, order="C")
        first = array.flat[0].item() if array.size else 0
        if array.size <= 1 or (isfinite(first) and (array == first).all()):
            return axes.full(self.graph, first, dtype, array.shape)
        same = (
            name for name, other in self.captured.items() if other.dtype == array.dtype and np.array_equal(other, array)
        )
        name = next(same, f"_constant{len(self.captured)}")
        self.captured[name] = array
        return axes.argument(self.graph, name, array.shape, dtype, dtype if dtype.is_float else None)

    def map(self, op: str, *operands: Arranged, working: DType | None = None) -> Arranged:
        """One of the IR's elementwise operations, with numpy's broadcasting. `second` gives its second operand."""
        graph, shapes = self.graph, [x.shape for x in operands]
        try:
            rank = len(np.broadcast_shapes(*shapes))
        except ValueError:
            raise Error(f"the shapes {' and '.join(map(str, shapes))} do not broadcast") from None
        if working is None:
            typed = [x.node.dtype for x in operands[op in ("select", "second") :]]
            takes_booleans = op in ("and", "or", "xor", "not", "select", "second", *_ON_BOOLEANS)
            working = graph.widened(
                *typed, graph.real if op in (*FUNCTIONS, "div") else boolean if takes_booleans else i64
            )
        op = _ON_BOOLEANS.get(op, op) if working is boolean else op
        reads = axes.bind(graph, operands, [range(rank - len(shape), rank) for shape in shapes])
        return Arranged.of(graph.add("map", op, boolean if op in COMPARISONS else working, working, reads), range(rank))

    def convert(self, x: Arranged, dtype: DType) -> Arranged:
        source = x.node.dtype
        if source is dtype or (
            source.is_float and dtype.is_float and (dtype is f64 or formats.holds_all(dtype, source))
        ):
            return x
        dtype = self.graph.real if dtype is f64 else dtype
        return self.map("convert", x, working=dtype)

    def reduce(self, kind: str, x: Arranged, summed: Sequence[int]) -> Arranged:
        """Keeps the summed axes, with one element each."""
        subscripts = range(len(x.axes))
        if any(x.shape[axis] == 0 for axis in summed) and kind in ("min", "max"):
            raise Error(f"the {kind} of no elements is not defined")
        return Arranged.of(self.sum(kind, axes.bind(self.graph, [x], [subscripts]), summed), subscripts)

    def sum(self, kind: str, operands: Sequence[Read], subscripts: Sequence[Label]) -> Read:
        """Reduces one operand, or the product of two, over the modes of these subscripts."""
        graph = self.graph
        extents = {label: extent for read in operands for label, extent in read.extents.items()}
        summed = [label for read in operands for label in read.labels if label[0] in subscripts]
        dtypes = [read.node.dtype for read in operands]
        dtype = working = graph.widened(*dtypes, i64)
        if any(extents[label] == 0 for label in summed):
            kept = {label: extent for label, extent in extents.items() if label not in summed}
            return graph.source("const", identity(kind, dtype), dtype, kept)
        if len(operands) == 1:
            return graph.add("reduce", kind, dtype, dtype, operands, summed) if summed else operands[0]
        if not summed:
            return graph.add("map", "mul", dtype, dtype, operands)
        if dtype.is_float:
            working = common_precision(read.node.precision for read in operands) or dtype
        elif dtypes in ([i8, i8], [u8, u8]) and np.prod([extents[x] for x in set(summed)]) <= _LONGEST_I32_PRODUCT:
            dtype, working = i32, dtypes[0]
        return graph.add("product", "add", dtype, working, operands, summed)
