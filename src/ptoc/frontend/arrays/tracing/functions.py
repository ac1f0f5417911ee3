"""numpy's reductions, rearrangements and other functions. Parameters have numpy's names."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ptoc.errors import Error
from ptoc.frontend.arrays.tracing import axes as arranging
from ptoc.frontend.arrays.tracing.array import FUNCTIONS, Traced, apply, traced, unsupported
from ptoc.frontend.arrays.tracing.products import contract
from ptoc.frontend.arrays.tracing.tracer import element_type
from ptoc.frontend.arrays.tracing.ufuncs import is_number, maximum, minimum
from ptoc.isa.dtypes import boolean, f64, i64, u64

Function = Callable[..., Any]


def provides(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


# Reductions


def _axes(a: Traced, axis: Any) -> tuple[int, ...]:
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


def _reduce(kind: str, a: Traced, axis: Any, keepdims: bool, dtype: Any = None, out: Any = None) -> Traced:
    if out is not None:
        raise unsupported("a reduction with out=")
    if dtype is not None and not element_type(dtype).is_float:
        a = a.astype(dtype)
    summed = _axes(a, axis)
    value = a.tracer.reduce(kind, a.value, summed)
    kept = tuple(modes for at, modes in enumerate(value.axes) if keepdims or at not in summed)
    result = Traced(a.tracer, value._replace(axes=kept))
    if a.value.node.dtype is boolean and kind in ("min", "max"):
        return result != 0
    return result if dtype is None else result.astype(dtype)


@provides("sum")
def total(a: Traced, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Traced:
    return _reduce("add", a + 0 if a.value.node.dtype is boolean else a, axis, keepdims, dtype, out)


@provides("prod")
def product(a: Traced, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Traced:
    return _reduce("mul", a + 0 if a.value.node.dtype is boolean else a, axis, keepdims, dtype, out)


@provides("max", "amax")
def greatest(a: Traced, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None) -> Traced:
    result = _reduce("max", a, axis, keepdims, out=out)
    return result if initial in (None, -math.inf) else maximum(result, initial)


@provides("min", "amin")
def least(a: Traced, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None) -> Traced:
    result = _reduce("min", a, axis, keepdims, out=out)
    return result if initial in (None, math.inf) else minimum(result, initial)


@provides("count_nonzero")
def count_nonzero(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return total(a != 0, axis, keepdims=keepdims)


@provides("any")
def any_true(a: Traced, axis: Any = None, out: Any = None, keepdims: bool = False) -> Traced:
    return total(a != 0, axis, out=out, keepdims=keepdims) > 0


@provides("all")
def all_true(a: Traced, axis: Any = None, out: Any = None, keepdims: bool = False) -> Traced:
    return total(a == 0, axis, out=out, keepdims=keepdims) == 0


def _averaged(a: Traced, axis: Any, dtype: Any, out: Any, keepdims: bool, ddof: float = 0) -> Traced:
    count = max(math.prod(a.shape[at] for at in _axes(a, axis)) - ddof, 0)
    result = total(a, axis, out=out, keepdims=keepdims) / count
    return result if dtype is None else result.astype(dtype)


@provides("mean")
def mean(a: Traced, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Traced:
    return _averaged(a, axis, dtype, out, keepdims)


@provides("var")
def var(
    a: Traced, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False
) -> Traced:
    return _averaged((a - mean(a, axis, keepdims=True)) ** 2, axis, dtype, out, keepdims, ddof)


@provides("std")
def std(
    a: Traced, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False
) -> Traced:
    return apply("sqrt", var(a, axis, dtype, out, ddof, keepdims))


@provides("linalg.norm")
def norm(x: Traced, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Traced:
    is_vector = len(_axes(x, axis)) == 1
    x = x if x.is_float else x * 1.0
    if ord is None or ord == (2 if is_vector else "fro"):
        return apply("sqrt", total(x * x, axis, keepdims=keepdims))
    if not is_vector or ord not in (1, math.inf):
        raise unsupported(f"np.linalg.norm with ord={ord!r}")
    return (total if ord == 1 else greatest)(abs(x), axis, keepdims=keepdims)


# Elementwise


@provides("astype")
def astype(x: Traced, dtype: Any, *, copy: bool = True) -> Traced:
    if (wanted := element_type(dtype)) is u64 or wanted.bits < 8:
        raise unsupported(f"astype({wanted})")
    return Traced(x.tracer, x.tracer.convert(x.value, wanted), None if wanted in (f64, i64) else wanted)


@provides("copy")
def copy(a: Traced) -> Traced:
    return Traced(a.tracer, a.value, a.cast)


@provides("where")
def where(condition: Any, *choices: Any) -> Traced:
    if len(choices) != 2:
        raise unsupported("np.where with one argument")
    return apply("select", condition, *choices)


@provides("clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Traced:
    a = traced(a, *(limit for limit in (a_min, a_max, min, max) if limit is not None))[0]
    for limit, extreme in ((a_min, maximum), (min, maximum), (a_max, minimum), (max, minimum)):
        a = a if limit is None else extreme(a, limit)
    return copy(a)


@provides("round", "around")
def rounded(a: Traced, decimals: int = 0) -> Traced:
    if not a.is_float and decimals >= 0:
        return copy(a)
    return apply("rint", a * 10.0**decimals) / 10.0**decimals if decimals else apply("rint", a)


@provides("nan_to_num")
def nan_to_num(x: Traced, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Traced:
    if not x.is_float:
        return copy(x)
    largest = np.finfo(float).max
    x = where(x == math.inf, largest if posinf is None else posinf, x)
    return where(is_number(x), where(x == -math.inf, -largest if neginf is None else neginf, x), nan)


@provides("full_like")
def full_like(a: Traced, fill_value: Any, dtype: Any = None) -> Traced:
    return copy(broadcast_to(a.lift(fill_value), a.shape)).astype(a.dtype if dtype is None else dtype)


provides("zeros_like")(lambda a, dtype=None: full_like(a, 0, dtype))
provides("ones_like")(lambda a, dtype=None: full_like(a, 1, dtype))
provides("tril")(lambda m, k=0: where(_above_diagonal(m) <= k, m, m.dtype.type(0)))
provides("triu")(lambda m, k=0: where(_above_diagonal(m) >= k, m, m.dtype.type(0)))


def _above_diagonal(m: Traced) -> Traced:
    rows, columns = (m.shape * 2)[-2:]
    return m.lift(np.arange(columns)) - np.arange(rows)[:, None]


# Rearrangements

provides("shape")(lambda a: a.shape)
provides("ndim")(lambda a: a.ndim)
provides("size")(lambda a, axis=None: a.size if axis is None else a.shape[axis])
provides("ravel")(lambda a, order="C": reshape(a, -1, order))
provides("matrix_transpose")(lambda x: swapaxes(x, -1, -2))
provides("squeeze")(lambda a, axis=None: reshape(a, np.squeeze(_blank(a), axis).shape))
provides("expand_dims")(lambda a, axis: reshape(a, np.expand_dims(_blank(a), axis).shape))
provides("flip")(lambda m, axis=None: m[tuple(np.s_[:: -1 if at in _axes(m, axis) else 1] for at in range(m.ndim))])


def _blank(a: Traced) -> np.ndarray:
    """An array of that shape that takes no memory, on which numpy works out and checks the shape of a result."""
    return np.broadcast_to(False, a.shape)


@provides("reshape")
def reshape(a: Traced, shape: Any, order: str = "C") -> Traced:
    if order != "C":
        raise unsupported(f"reshaping in the order {order!r}")
    return a.rearranged(arranging.reshape(a.tracer.graph, a.value, _blank(a).reshape(shape).shape))


@provides("transpose")
def transpose(a: Traced, axes: Any = None) -> Traced:
    order = reversed(range(a.ndim)) if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(moved := tuple(a.value.axes[axis] for axis in order)) != a.ndim:
        raise Error(f"{axes} is not an order of {a.ndim} axes")
    return a.rearranged(a.value._replace(axes=moved))


def _reordered(a: Traced, move: Function, *args: Any) -> Traced:
    return transpose(a, move(np.empty(range(a.ndim)), *args).shape)


@provides("swapaxes")
def swapaxes(a: Traced, axis1: int, axis2: int) -> Traced:
    return _reordered(a, np.swapaxes, axis1, axis2)


@provides("moveaxis")
def moveaxis(a: Traced, source: Any, destination: Any) -> Traced:
    return _reordered(a, np.moveaxis, source, destination)


@provides("broadcast_to")
def broadcast_to(array: Traced, shape: Any) -> Traced:
    shape = np.broadcast_to(_blank(array), shape).shape
    added = [
        1 if own == extent else extent for own, extent in zip((1,) * (len(shape) - array.ndim) + array.shape, shape)
    ]
    if math.prod(added) == 1:
        return reshape(array, shape)
    pattern = arranging.full(array.tracer.graph, 0, boolean, added)
    return array.rearranged(array.tracer.map("second", pattern, array.value))


@provides("repeat")
def repeat(a: Traced, repeats: Any, axis: int | None = None) -> Traced:
    if not isinstance(repeats, int | np.integer):
        raise unsupported("np.repeat with a count for each element")
    a, at = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    before, extent, after = a.shape[:at], a.shape[at], a.shape[at + 1 :]
    spread = broadcast_to(reshape(a, (*before, extent, 1, *after)), (*before, extent, repeats, *after))
    return copy(reshape(spread, (*before, extent * repeats, *after)))


@provides("split")
def split(ary: Traced, indices_or_sections: Any, axis: int = 0) -> list[Traced]:
    at = normalize_axis_index(axis, ary.ndim)
    ends = indices_or_sections
    if isinstance(ends, int | np.integer):
        ends = np.cumsum([part.shape[at] for part in np.split(_blank(ary), ends, at)])[:-1]
    return [ary[(np.s_[:],) * at + (slice(start, end),)] for start, end in pairwise([0, *ends, None])]


@provides("diagonal")
def diagonal(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    a = moveaxis(a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    length, others = min(a.shape[-2:]), list(range(1, a.ndim - 1))
    return a.rearranged(contract([a[..., :length, :length]], [[*others, 0, 0]], [*others, 0]).value)


@provides("trace")
def trace(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    return total(diagonal(a, offset, axis1, axis2), -1)
