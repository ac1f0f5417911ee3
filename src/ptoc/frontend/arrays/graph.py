"""The DAG of a numpy function, in index notation and with every common subexpression shared.

A mode is an axis of a value, named by its position. Axes of one element have no mode, and a transpose or a broadcast
is no value: it is only another way to label a read.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import Any, Literal, NamedTuple

from ptoc.errors import Location
from ptoc.isa.dtypes import DType, bf16, boolean, f16, f32, f64, i64
from ptoc.isa.formats import holds_all

Label = Hashable  # pairs positions within one operation, and means nothing outside it
Kind = Literal["leaf", "scalar", "const", "map", "reduce", "product", "running"]
_serials = count()


class Read(NamedTuple):
    node: Node
    labels: tuple[Any, ...]  # one for each position

    @property
    def extents(self) -> dict[Label, int]:
        return dict(zip(self.labels, self.node.shape))

    def renamed(self, labels: Sequence[Label]) -> Read:
        """This read of a node's, in terms of another reader's labels for that node."""
        return Read(self.node, tuple(labels[label] for label in self.labels))


class Window(NamedTuple):
    """Where a value's elements lie in an array."""

    source: str | int | Node  # an argument's name, a result's number, or a node's dense copy, taken as one long axis
    start: tuple[int, ...]  # on each of the source's axes
    steps: tuple[tuple[int, ...], ...]  # for each position, how far it moves along each of those axes


@dataclass(eq=False, repr=False)
class Node:
    """One value. Its own positions are the labels 0 to rank - 1, and it sums over the labels that follow.

    `op` is a leaf's `Window`, a scalar's argument, a constant's number, or the IR's name for a map or a reduction.
    A `running` node is the maximum of its operand so far along its last position; `op` is the rate at which a sum
    that reads it on one more leg decays when it rises.
    """

    kind: Kind
    op: Any
    dtype: DType
    extents: tuple[int, ...]  # of every label
    rank: int
    reads: tuple[Read, ...] = ()
    working: DType = f32  # the type to which the operands are converted
    precision: DType | None = None  # of the inputs that it comes from, to which a product may round it
    location: Location | None = None
    name: str | None = None  # the user's variable
    serial: int = field(default_factory=_serials.__next__)

    def __post_init__(self) -> None:
        self.follows_sum: bool = self.is_sum or any(read.node.follows_sum for read in self.reads)
        # It means something only inside the loop of a sum that will be rescaled, so it is never stored.
        self.is_provisional: bool = self.kind == "running" or (
            not self.is_sum and any(read.node.is_provisional for read in self.reads)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.extents[: self.rank]

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_sum(self) -> bool:
        return self.kind in ("reduce", "product")

    @property
    def summed(self) -> range:
        return range(self.rank, len(self.extents))

    @property
    def sources(self) -> list[Node]:
        if self.kind == "leaf" and isinstance(self.op.source, Node):
            return [self.op.source]
        return [read.node for read in self.reads]


class Graph:
    """Makes nodes. Equal expressions give the same node, whatever their labels are called."""

    def __init__(self, real: DType = f32) -> None:
        self.real = real  # the type in which floats are computed
        self.location: Location | None = None  # stamped on each new node
        self._known: dict[Hashable, Node] = {}

    def add(
        self,
        kind: Kind,
        op: Any,
        dtype: DType,
        working: DType,
        reads: Sequence[Read],
        summed: Sequence[Label] = (),
    ) -> Read:
        """The labels that are not summed become positions, in the order in which the operands have them."""
        leading = sorted(reads, key=lambda read: -len(read.labels)) if kind == "map" else reads
        extents = {label: extent for read in leading for label, extent in read.extents.items()}
        kept = [label for label in extents if label not in summed]
        order = {label: at for at, label in enumerate([*kept, *(label for label in extents if label in summed)])}
        own = tuple(Read(read.node, tuple(order[label] for label in read.labels)) for read in reads)
        precision = common_precision(read.node.precision for read in reads[op == "select" :])
        if op == "convert" and (dtype.bits < 32 or not dtype.is_float):
            precision = precision_of(dtype)
        rank = len(order) if kind == "running" else len(kept)
        node = Node(kind, op, dtype, tuple(extents[label] for label in order), rank, own, working, precision)
        return Read(self._shared(node), tuple(order)[:rank])

    def like(self, node: Node, reads: Sequence[Read], summed: Sequence[Label] = ()) -> Read:
        """The same operation on other operands."""
        self.location = node.location
        return self.add(node.kind, node.op, node.dtype, node.working, reads, summed)

    def source(
        self, kind: Kind, op: Any, dtype: DType, extents: Mapping[Label, int], precision: DType | None = None
    ) -> Read:
        node = Node(kind, op, dtype, tuple(extents.values()), len(extents), precision=precision)
        return Read(self._shared(node), tuple(extents))

    def widened(self, *dtypes: DType) -> DType:
        """The type in which values of these types are combined."""
        if any(dtype.is_float for dtype in dtypes):
            return self.real
        return boolean if all(dtype is boolean for dtype in dtypes) else i64

    def _shared(self, node: Node) -> Node:
        op = repr(node.op) if node.kind == "const" else node.op  # repr tells -0.0 from 0.0
        node.location = self.location
        key = node.kind, op, node.dtype, node.working, node.extents, node.rank, node.reads
        return self._known.setdefault(key, node)


def dense_steps(shape: Sequence[int]) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


def dense_window(source: Node, shape: Sequence[int]) -> Window:
    return Window(source, (0,), tuple((step,) for step in dense_steps(shape)))


def precision_of(dtype: DType) -> DType | None:
    """The narrowest float that stands for this type in a product; None if any will do."""
    if dtype.is_float:
        return next(wide for wide in (dtype if dtype is bf16 else f16, bf16, f32, f64) if holds_all(wide, dtype))
    return None if dtype.bits <= 8 else f32


def common_precision(precisions: Iterable[DType | None]) -> DType | None:
    found = set(precisions) - {None}
    return found.pop() if len(found) == 1 else f64 if f64 in found else f32 if found else None


def ancestry(roots: Iterable[Node], is_given: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """The roots and all that they come from, operands first. Nothing is sought behind a node that is given."""
    found, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += () if is_given(node) else node.sources
    return sorted(found, key=lambda node: node.serial)
