"""Slices, splits and diagonals of any value, by making them of the arrays that it is computed from."""

from __future__ import annotations

from typing import NamedTuple

from ptoc.frontend.arrays.graph import Graph, Label, Node, Read, Window


class Stride(NamedTuple):
    label: Label
    extent: int
    step: int = 1


class Index(NamedTuple):
    """An old position's index: `start`, plus a step for each unit of some new labels."""

    start: int
    strides: tuple[Stride, ...]

    @staticmethod
    def plain(label: Label, extent: int) -> Index:
        return Index(0, (Stride(label, extent),))


Request = tuple[Node, tuple[Index, ...]]


def reindex(graph: Graph, node: Node, indices: tuple[Index, ...]) -> Read:
    location = graph.location
    done: dict[Request, Read] = {}
    needs: dict[Request, list[Request]] = {}
    pending = [(node, indices)]
    while pending:
        if (request := pending.pop()) in needs or request in done:
            continue
        if (labels := _mere_labels(*request)) is not None:
            done[request] = Read(request[0], labels)
        else:
            needs[request] = _operand_requests(*request)
            pending += needs[request]
    for request in sorted(needs, key=lambda request: request[0].serial):
        done[request] = _rebuild(graph, *request, [done[need] for need in needs[request]])
    graph.location = location
    return done[node, indices]


def _mere_labels(node: Node, indices: tuple[Index, ...]) -> tuple[Label, ...] | None:
    labels = tuple(stride.label for index in indices for stride in index.strides)
    return labels if len(set(labels)) == node.rank and indices == tuple(map(Index.plain, labels, node.shape)) else None


def _summed(node: Node) -> list[Label]:
    return [(node, label) for label in node.summed]


def _operand_requests(node: Node, indices: tuple[Index, ...]) -> list[Request]:
    every = (*indices, *map(Index.plain, _summed(node), node.extents[node.rank :]))
    return [(read.node, tuple(every[label] for label in read.labels)) for read in node.reads]


def _rebuild(graph: Graph, node: Node, indices: tuple[Index, ...], operands: list[Read]) -> Read:
    if node.reads:
        return graph.like(node, operands, _summed(node))
    extents = {stride.label: stride.extent for index in indices for stride in index.strides}
    op = node.op
    if node.kind == "leaf":
        start, steps = op.start, dict.fromkeys(extents, (0,) * len(op.start))
        for index, unit in zip(indices, op.steps):
            start = _moved(start, unit, index.start)
            for label, _, step in index.strides:
                steps[label] = _moved(steps[label], unit, step)
        op = Window(op.source, start, tuple(steps.values()))
    graph.location = node.location
    return graph.source(node.kind, op, node.dtype, extents, node.precision)


def _moved(place: tuple[int, ...], unit: tuple[int, ...], times: int) -> tuple[int, ...]:
    return tuple(at + step * times for at, step in zip(place, unit))
