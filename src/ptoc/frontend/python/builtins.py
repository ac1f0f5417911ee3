"""What Python's, math's and numpy's functions mean when they are given run-time values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ptoc.errors import Error
from ptoc.frontend.expressions import cdiv as host_cdiv
from ptoc.frontend.python.array import Array
from ptoc.frontend.python.records.arrays import RecordArray
from ptoc.frontend.python.records.complex_numbers import join
from ptoc.frontend.python.records.values import Record, construct
from ptoc.frontend.python.tile import Composite, Tile, apply, as_tile, describe
from ptoc.frontend.python.trace import NeedsConstant
from ptoc.isa.dtypes import DType, boolean, f32, i64
from ptoc.records.declaring import Case


class RunTimeRange:
    """A range whose bounds are known only at run time."""

    description = "a run-time range"

    def __init__(self, start: Any, step: Any, trips: Tile) -> None:
        self.start, self.step, self.trips = start, step, trips

    def __iter__(self) -> NoReturn:
        raise NeedsConstant("a range with run-time bounds can only be the subject of a `for` statement")

    def __reversed__(self) -> Any:
        return RunTimeRange(self.start + (self.trips - 1) * self.step, -self.step, self.trips)


class Enumerated(NamedTuple):
    """`enumerate` of a run-time range."""

    numbers: RunTimeRange
    start: Any = 0


class Unrolled:
    """A range whose loop is unrolled, so that its counter is a Python integer."""

    def __init__(self, numbers: range) -> None:
        self.numbers = numbers

    def __iter__(self) -> Iterator[int]:
        return iter(self.numbers)

    def __reversed__(self) -> Iterator[int]:
        return reversed(self.numbers)


def cdiv(numerator: Any, denominator: Any) -> Any:
    """Division that rounds up."""
    if isinstance(numerator, Tile) and numerator.dtype is i64 and isinstance(denominator, int) and denominator > 0:
        return (numerator + (denominator - 1)) // denominator  # the form that the passes reason about best
    if isinstance(numerator, Tile) or isinstance(denominator, Tile):
        return numerator // denominator + (numerator % denominator != 0)
    return host_cdiv(numerator, denominator)


def _range(*bounds: Any) -> RunTimeRange:
    if len(bounds) > 3:
        raise Error(f"range takes 1 to 3 numbers, not {len(bounds)}")
    for bound in bounds:
        if not (isinstance(bound, int | np.integer) or (as_tile(bound).dtype.is_integer and not bound.shape)):
            raise Error(f"the bounds of a range are integer scalars, not {describe(bound)}")
    wide = [bound.astype(i64) if isinstance(bound, Tile) else int(bound) for bound in bounds]
    start, stop, step = (0, *wide, 1) if len(wide) == 1 else (*wide, 1)[:3]
    span = as_tile(stop) if isinstance(start, int) and start == 0 else as_tile(stop) - start
    if isinstance(step, Tile):
        return RunTimeRange(start, step, cdiv(span, step))
    if step == 0:
        raise Error("the step of a range cannot be 0")
    return RunTimeRange(start, step, span if step == 1 else cdiv(span if step > 0 else -span, abs(step)))


def _extreme(name: str) -> Callable[..., Tile]:
    def extreme(*values: Any) -> Tile:
        if len(values) == 1 and isinstance(values[0], Tile):
            return getattr(values[0], name)(0)
        return reduce(lambda x, y: apply(name, x, y), values[0] if len(values) == 1 else values)

    return extreme


def _binary(name: str) -> Callable[[Any, Any], Tile]:
    return lambda x, y: apply(name, x, y)


def _len(x: Any) -> Any:
    if isinstance(x, RunTimeRange):
        return apply("max", x.trips, 0)
    return x.shape[0] if isinstance(x, Array | Record | RecordArray) else len(x)


def _truths(name: str) -> Callable[[Any], Tile]:
    return lambda values: reduce(lambda x, y: apply(name, x, y), (as_tile(x).astype(boolean) for x in values))


_STAND_INS: dict[Any, Callable[..., Any]] = {
    range: _range,
    enumerate: lambda x, start=0: Enumerated(x, start) if isinstance(x, RunTimeRange) else enumerate(x, start),
    min: _extreme("min"),
    max: _extreme("max"),
    len: _len,
    all: _truths("and"),
    any: _truths("or"),
    int: lambda x: x.astype(i64),
    float: lambda x: x if x.dtype.is_float and x.dtype.bits >= 32 else x.astype(f32),
    complex: lambda real, imag=0: join(real, imag),
    bool: lambda x: x.astype(boolean),
    round: lambda x: apply("rint", x).astype(i64),
    math.floor: lambda x: apply("floor", x).astype(i64),
    math.ceil: lambda x: apply("ceil", x).astype(i64),
    host_cdiv: cdiv,
    np.add: _binary("add"),
    np.subtract: _binary("sub"),
    np.multiply: _binary("mul"),
    np.floor_divide: _binary("floordiv"),
    np.mod: _binary("mod"),
    np.negative: lambda x: -x,
    np.square: lambda x: x * x,
    np.logical_and: lambda x, y: _truths("and")((x, y)),
    np.logical_or: lambda x, y: _truths("or")((x, y)),
    np.logical_not: lambda x: ~as_tile(x).astype(boolean),
}
_NUMPY_ALIASES = {"absolute": "abs", "fabs": "abs", "fmax": "maximum", "fmin": "minimum", "pow": "power"}
_NUMPY_ALIASES["conjugate"] = "conj"


def is_run_time(x: Any) -> bool:
    if isinstance(x, tuple | list):
        return any(map(is_run_time, x))
    return isinstance(x, Tile | Array | RunTimeRange | Composite)


def stand_in(function: Any, arguments: list[Any]) -> Callable[..., Any]:
    """What to call in the place of a function that is not a helper."""
    if isinstance(function, DType):
        from ptoc.lang import full

        return lambda x: x.astype(function) if isinstance(x, Tile) else full((), x, function)
    if isinstance(function, Case):
        return partial(construct, function)
    if not is_run_time(arguments):
        return function
    if isinstance(function, type) and issubclass(function, np.generic):
        return lambda x: x.astype(function)
    if function.__hash__ is not None and function in _STAND_INS:
        return _STAND_INS[function]
    if isinstance(function, np.ufunc) or getattr(function, "__module__", None) in ("math", "numpy"):
        import ptoc.lang

        name = _NUMPY_ALIASES.get(function.__name__, function.__name__)
        if name not in ptoc.lang.__all__:
            raise NeedsConstant(
                f"{function.__name__} works on compile-time values only; ptoc.lang has no such function"
            )
        return getattr(ptoc.lang, name)
    return function
