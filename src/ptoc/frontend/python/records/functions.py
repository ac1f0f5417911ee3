"""The language's functions on aggregates, and user-defined reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ptoc.errors import Error
from ptoc.frontend.python import state
from ptoc.frontend.python.records.complex_numbers import Complex
from ptoc.frontend.python.records.values import (
    Record,
    Variant,
    as_field,
    as_record,
    conformed,
    leafwise,
    shape_of,
    spread,
    with_axes,
)
from ptoc.frontend.python.semantics import elementwise, shapes
from ptoc.frontend.python.tile import Tile, as_shape, as_tile, describe, integer, operand
from ptoc.frontend.python.trace import current
from ptoc.ir.ops import Effect, effect
from ptoc.records.declaring import Case, as_aggregate
from ptoc.records.layout import TAG


def is_aggregate(*values: Any) -> bool:
    return any(not isinstance(x, Tile | int | float) and isinstance(as_record(x), Record) for x in values)


def record(dtype: Any = None, /, **fields: Any) -> Record:
    """A tile of records with these fields. With a type, they are converted to it, and those left out are zero."""
    if dtype is not None:
        if (type := as_aggregate(dtype)) is None or type.kind == "variant":
            raise Error(f"pt.record takes a record's type, such as array.dtype, not {describe(dtype)}")
        made = conformed(dict.fromkeys(type.names, 0) | fields, type, "the record")
        return spread(made, shape_of(made))
    if not fields:
        raise Error("a record needs a field, as in pt.record(x=...)")
    return Record({name: as_field(field) for name, field in fields.items()})


def full(shape: Any, value: Any, dtype: Any = None) -> Any:
    if dtype is not None and as_aggregate(dtype) is None:
        raise Error(f"{describe(as_record(value))} cannot be converted to {describe(dtype)}; take one of its fields")
    made = as_record(value) if dtype is None else conformed(value, as_aggregate(dtype), "the tile")
    return spread(made, as_shape(shape))


def where(condition: Any, x: Any, y: Any) -> Any:
    def select(own: tuple[int, ...], first: Any, second: Any) -> Tile:
        holds = operand(with_axes(condition, len(own)))
        return Tile(elementwise.where(current(), holds, operand(first), operand(second)))

    chosen = leafwise(select, as_record(x), as_record(y))
    return spread(chosen, shape_of(chosen))


def concatenate(parts: Sequence[Any], axis: int) -> Any:
    whole = [spread(part, shape_of(part)) for part in map(as_record, parts)]
    axis = shapes.checked_axis(axis, len(shape_of(whole[0])))
    return leafwise(lambda _, *xs: Tile(shapes.concatenate(current(), [as_tile(x).value for x in xs], axis)), *whole)


def real(x: Any) -> Tile:
    return as_tile(z.real if isinstance(z := as_record(x), Complex) else x)


def imag(x: Any) -> Tile:
    return (
        as_tile(z.imag) if isinstance(z := as_record(x), Complex) else spread(conformed(0, real(x).dtype), shape_of(x))
    )


def conj(x: Any) -> Any:
    return z.conj() if isinstance(z := as_record(x), Complex) else as_tile(x)


def match(variants: Any, /, **arms: Any) -> Any:
    """For each element, what its case's arm gives: a value, or a function of the payload. `_` is for the rest.

    Every arm is computed on the whole tile, with ones as the payload where its case is not the one held.
    """
    variants = as_record(variants)
    if not isinstance(variants, Variant):
        raise Error(f"pt.match takes a tile of variants, not {describe(variants)}")
    payloads = {name: payload for name, payload in vars(variants).items() if name != TAG}
    if strays := [name for name in arms if name not in payloads and name != "_"]:
        raise Error(f"{describe(variants)} has no case {strays[0]}; its cases are {', '.join(payloads)}")
    missing = [name for name in payloads if name not in arms]
    if missing and "_" not in arms:
        raise Error(f"this match on {describe(variants)} lacks the case {missing[0]}; add {missing[0]}=... or _=...")
    results = []
    for name, payload in payloads.items():
        if name in arms:
            holds = Variant.holds(variants, name)
            given = () if payload is None else (_or_ones(holds, payload, variants._sizes.get(name, ())),)
            results.append((holds, _run_arm(name, arms[name], given)))
    chosen = _run_arm("_", arms["_"], ()) if missing else results.pop()[1]
    for holds, result in reversed(results):
        chosen = _chosen(holds, result, chosen)
    return chosen


def _or_ones(holds: Tile, payload: Any, own: tuple[int, ...]) -> Any:
    """What lies under another case's payload depends on the layout, and might be a zero divisor."""
    return leafwise(lambda own, leaf: where(with_axes(holds, len(own)), leaf, True), payload, own=own)


def _run_arm(name: str, arm: Any, payload: tuple[Any, ...]) -> Any:
    if not callable(arm) or (isinstance(arm, Case) and arm.field.type is None):
        return arm
    ops = current().block.ops
    start, result = len(ops), _call(arm, *payload)
    if result is None or any(Effect.WRITE in effect(op) and op.name != "expect" for op in ops[start:]):
        raise Error(
            f"the arm {name} runs for every element, so it must give a value and store nothing; store the match"
        )
    return result


def _chosen(holds: Tile, x: Any, y: Any) -> Any:
    if isinstance(x, tuple) and isinstance(y, tuple) and len(x) == len(y):
        return getattr(type(x), "_make", tuple)([_chosen(holds, *pair) for pair in zip(x, y)])
    if is_aggregate(x, y):
        return where(holds, x, y)
    return where(with_axes(holds, max(len(shape_of(x)), len(shape_of(y))) - holds.ndim), x, y)


def reduce(combine: Any, x: Any, axis: int = -1, keepdims: bool = False, commutes: bool = False) -> Any:
    """Folds an axis of a tile, a record or a tuple of them by `combine(left, right)`, which must be associative.

    The tree is the same in every layout and on every run. Elements keep their order, unless it `commutes`.
    """
    if not callable(combine):
        raise Error(f"pt.reduce takes a function of two values first, not {describe(combine)}")
    parts = x if isinstance(x, tuple) else (x := as_record(x),)
    shape = shapes.broadcast_shape(*map(shape_of, parts))
    axis = shapes.checked_axis(integer(axis, "an axis"), len(shape))

    def fitted(value: Any, size: int) -> Any:
        if value is None or _count(value) != _count(x):
            raise Error(f"the function of pt.reduce must give what it takes, not {describe(value)}")
        wanted = (*shape[:axis], size, *shape[axis + 1 :])
        if not isinstance(x, tuple):
            return spread(as_record(value), wanted)
        return getattr(type(x), "_make", tuple)([spread(as_record(part), wanted) for part in value])

    def picked(value: Any, key: slice | int) -> Any:
        return state.replaced(value, {path: leaf[(slice(None),) * axis + (key,)] for path, leaf in state.tiles(value)})

    size, odd_ones = shape[axis], []
    left = fitted(x, size)
    while size > 1:
        if size % 2:
            odd_ones.append(picked(left, slice(size - 1, size)))
        size //= 2
        halves = (slice(size), slice(size, 2 * size)) if commutes else (slice(0, 2 * size, 2), slice(1, 2 * size, 2))
        left = fitted(_call(combine, *(picked(left, half) for half in halves)), size)
    for right in reversed(odd_ones):
        left = fitted(_call(combine, left, right), 1)
    return left if keepdims else picked(left, 0)


def _count(x: Any) -> int | None:
    return len(x) if isinstance(x, tuple) else None


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a user's function as the kernel would: by walking its source."""
    from ptoc.frontend.python.builtins import stand_in
    from ptoc.frontend.python.calls import Helper

    return (Helper.of(function) or stand_in(function, list(arguments)))(*arguments)
