"""einsum, and numpy's other products in terms of it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ptoc.errors import Error
from ptoc.frontend.arrays.graph import Read
from ptoc.frontend.arrays.tracing import axes
from ptoc.frontend.arrays.tracing.array import FUNCTIONS, UFUNCS, Traced, traced, unsupported
from ptoc.frontend.arrays.tracing.axes import Arranged
from ptoc.isa.dtypes import boolean

MAX_OPERANDS_ORDERED_EXACTLY = 6

Subscripts = Sequence[int]  # those below zero stand for the axes of an ellipsis

_TERM = r"[A-Za-z]*(\.\.\.)?[A-Za-z]*"
_EQUATION = re.compile(rf"{_TERM}(,{_TERM})*(->{_TERM})?")


def contract(operands: Sequence[Traced], inputs: Sequence[Subscripts], output: Subscripts) -> Traced:
    tracer = operands[0].tracer
    shapes = [x.shape for x in operands]
    extents: dict[int, int] = {}
    for subscripts, shape in zip(inputs, shapes):
        for subscript, extent in zip(subscripts, shape):
            if extent != 1 and extents.setdefault(subscript, extent) != extent:
                shown = " and ".join(map(str, shapes))
                raise Error(f"the shapes {shown} do not fit: one index has {extents[subscript]} and {extent} elements")
    reads = axes.bind(tracer.graph, [x.value for x in operands], inputs)

    def summed_alone(read: Read, others: Sequence[Read]) -> list[int]:
        return sorted(_subscripts(read).difference(output, *map(_subscripts, others)))

    reads = [tracer.sum("add", [x], summed_alone(x, reads[:at] + reads[at + 1 :])) for at, x in enumerate(reads)]
    for group in _order(reads, output, extents):
        chosen = [reads.pop(at) for at in sorted(group, reverse=True)]
        while len(chosen) > 1:
            pair = [chosen.pop(), chosen.pop()]
            left, right = map(_subscripts, pair)
            if output and output[-1] in left - right and right - left:
                pair.reverse()  # the right operand gives the columns
            shared = (left | right).difference(output, *map(_subscripts, reads + chosen))
            chosen.append(tracer.sum("add", pair, sorted(shared)))
        reads += chosen
    result = Traced(tracer, Arranged.of(reads[0], output))
    return result != 0 if all(x.value.node.dtype is boolean for x in operands) else result


def _subscripts(read: Read) -> set[int]:
    return {label[0] for label in read.labels}


def _order(reads: Sequence[Read], output: Subscripts, extents: dict[int, int]) -> Sequence[Sequence[int]]:
    """Which operands to multiply at each step, by numpy's own search."""
    if len(reads) <= 2:
        return [range(len(reads))]
    numbers = {subscript: number for number, subscript in enumerate(extents)}
    arguments: list[Any] = []
    for subscripts in map(sorted, map(_subscripts, reads)):
        arguments += [np.broadcast_to(False, [extents[s] for s in subscripts]), [numbers[s] for s in subscripts]]
    search = "optimal" if len(reads) <= MAX_OPERANDS_ORDERED_EXACTLY else "greedy"
    kept = [numbers[subscript] for subscript in output if subscript in numbers]
    return np.einsum_path(*arguments, kept, optimize=(search, 1 << 62))[0][1:]


def einsum(equation: Any, *arrays: Any, optimize: Any = None, dtype: Any = None) -> Traced:
    if not isinstance(equation, str):
        raise unsupported("np.einsum with lists of subscripts", "write them as a string")
    if not _EQUATION.fullmatch(text := equation.replace(" ", "")):
        raise Error(f"{equation!r} is not an einsum equation such as 'ik,kj->ij'")
    left, arrow, right = text.partition("->")
    if len(terms := left.split(",")) != len(arrays):
        raise Error(f"{equation!r} names {len(terms)} operands, and {len(arrays)} were given")
    operands = traced(*arrays)
    inputs = [_parse(term, x.ndim) for term, x in zip(terms, operands)]
    counts = Counter(subscript for subscripts in inputs for subscript in subscripts)
    output = sorted(subscript for subscript, count in counts.items() if count == 1 or subscript < 0)
    if arrow:
        output = _parse(right, len(right.replace(".", "")) + sum(subscript < 0 for subscript in counts))
        if len(set(output)) < len(output) or not counts.keys() >= set(output):
            raise Error(f"the result of {equation!r} repeats an index, or has one that no operand has")
    result = contract(operands, inputs, output)
    return result if dtype is None else result.astype(dtype)


def _parse(term: str, rank: int) -> list[int]:
    before, ellipsis, after = term.partition("...")
    rest = rank - len(before + after)
    if rest < 0 or (rest and not ellipsis):
        raise Error(f"the subscripts {term!r} do not fit an array of {rank} axes")
    return [*map(ord, before), *range(-rest, 0), *map(ord, after)]


def _refuse_unless_equal(a: Traced, axis_of_a: int, b: Traced, axis_of_b: int) -> None:
    if not (a.ndim and b.ndim) or a.shape[axis_of_a] != b.shape[axis_of_b]:
        raise Error(f"the shapes {a.shape} and {b.shape} cannot be multiplied")


def matmul(a: Traced, b: Traced) -> Traced:
    _refuse_unless_equal(a, -1, b, max(b.ndim - 2, 0))
    rows, columns = "m" * (a.ndim > 1), "n" * (b.ndim > 1)
    return einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", a, b)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b = traced(a, b)
    of_a, of_b = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for axis_of_a, axis_of_b in zip(of_a, of_b, strict=True):
        _refuse_unless_equal(a, axis_of_a, b, axis_of_b)
        right[axis_of_b] = left[axis_of_a]
    return contract([a, b], [left, right], [s for s in left + right if (s in left) != (s in right)])


def dot(a: Any, b: Any) -> Traced:
    a, b = traced(a, b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


def inner(a: Any, b: Any) -> Traced:
    a, b = traced(a, b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def outer(a: Any, b: Any) -> Traced:
    a, b = traced(a, b)
    return a.reshape(-1, 1) * b.ravel()


def vdot(a: Any, b: Any) -> Traced:
    return matmul(*(x.ravel() for x in traced(a, b)))


def multi_dot(arrays: Sequence[Any]) -> Traced:
    operands = traced(*arrays)
    inputs = [[at, at + 1] for at in range(len(operands))]
    inputs[0], inputs[-1] = inputs[0][-operands[0].ndim :], inputs[-1][: operands[-1].ndim]
    if any(x.ndim != len(subscripts) for x, subscripts in zip(operands, inputs)):
        raise Error("np.linalg.multi_dot takes matrices, with at most a vector at either end")
    return contract(operands, inputs, inputs[0][:-1] + inputs[-1][1:])


UFUNCS |= {
    "matmul": matmul,
    "vecdot": lambda a, b: matmul(a[..., None, :], b[..., None])[..., 0, 0],
    "matvec": lambda a, b: matmul(a, b[..., None])[..., 0],
    "vecmat": lambda a, b: matmul(a[..., None, :], b)[..., 0, :],
}
FUNCTIONS |= {function.__name__: function for function in (einsum, tensordot, dot, inner, outer, vdot)}
FUNCTIONS["linalg.multi_dot"] = multi_dot
