"""The stand-in for an array. numpy hands it each call through its own protocols."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ptoc.errors import Error
from ptoc.frontend.arrays.tracing import axes
from ptoc.frontend.arrays.tracing.axes import Arranged
from ptoc.frontend.arrays.tracing.tracer import Tracer
from ptoc.isa.dtypes import DType, boolean

# The other modules of this package fill these, by numpy's names.
UFUNCS: dict[str, Callable[..., Traced]] = {}
FUNCTIONS: dict[str, Callable[..., Any]] = {}

_METHODS = "sum prod max min mean var std any all astype clip dot copy ravel squeeze swapaxes diagonal trace round"
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


def unsupported(call: str, hint: str = "") -> Error:
    return Error(f"{call} is not supported in a fused function" + (f"; {hint}" if hint else ""))


class Traced(NDArrayOperatorsMixin):
    def __init__(self, tracer: Tracer, value: Arranged, cast: DType | None = None) -> None:
        self.tracer, self.value = tracer, value
        self.cast = cast  # the type that `astype` gave it
        self.shares_memory = False  # in numpy it would, so it cannot be updated in place

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return len(self.value.axes)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        """The function means what numpy gives on widened inputs, so those are the types that it sees."""
        own = self.value.node.dtype
        return (
            self.cast.host if self.cast else np.dtype(float if own.is_float else bool if own is boolean else np.int64)
        )

    @property
    def is_float(self) -> bool:
        return self.value.node.dtype.is_float

    @property
    def T(self) -> Traced:
        return self.transpose()

    @property
    def mT(self) -> Traced:
        return self.swapaxes(-1, -2)

    @staticmethod
    def of(tracer: Tracer, value: Any) -> Traced:
        if not isinstance(value, Traced):
            return Traced(tracer, tracer.constant(value))
        if value.tracer is not tracer:
            raise Error("this array is left over from another call of a fused function")
        return value

    def lift(self, other: Any) -> Traced:
        return Traced.of(self.tracer, other)

    def rearranged(self, value: Arranged) -> Traced:
        """What in numpy would be a view of this array."""
        result = Traced(self.tracer, value, self.cast)
        result.shares_memory = self.shares_memory = True
        return result

    # numpy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Traced:
        self.tracer.note_place()
        name, out = ufunc.__name__, options.pop("out", ())
        if method == "reduce" and name in _REDUCTIONS:
            result = call(_REDUCTIONS[name], *inputs, **{"axis": 0} | options)
        elif method == "outer" and name in UFUNCS and not options:
            left, right = map(self.lift, inputs)
            result = UFUNCS[name](left.reshape(left.shape + (1,) * right.ndim), right)
        elif method != "__call__" or name not in UFUNCS:
            raise unsupported(f"np.{name}" + (f".{method}" if method != "__call__" else ""))
        elif options.keys() - {"dtype"}:
            raise unsupported(f"np.{name} with {', '.join(options)}=")
        else:
            result = UFUNCS[name](*map(self.lift, inputs))
            result = result if options.get("dtype") is None else result.astype(options["dtype"])
        return _update(out[0], result) if out else result

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        self.tracer.note_place()
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        if name not in FUNCTIONS:
            raise unsupported(f"np.{name}")
        return call(name, *args, **options)

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise unsupported("making a concrete array of a traced one (np.array, np.asarray, or use as an index)")

    def __bool__(self) -> NoReturn:
        raise unsupported("a branch on the values of an array", "use np.where")

    def __float__(self) -> NoReturn:
        raise unsupported("making a Python number of an array", "use numpy's functions rather than math's")

    __int__ = __index__ = __float__

    # ndarray's methods

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS.split():
            self.tracer.note_place()
            return partial(call, name, self)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise unsupported(f"ndarray.{name}")
        raise AttributeError(f"an array has no attribute {name!r}")

    def reshape(self, *shape: Any, order: str = "C") -> Traced:
        return call("reshape", self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *order: Any) -> Traced:
        return call("transpose", self, order[0] if len(order) == 1 else order or None)

    def flatten(self) -> Traced:
        return self.ravel().copy()

    def __len__(self) -> int:
        if not self.shape:
            raise Error("an array of no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise unsupported("assigning to elements", "use np.where")

    def __getitem__(self, index: Any) -> Traced:
        items = list(index) if isinstance(index, tuple) else [index]
        if not all(item is None or item is ... or isinstance(item, slice | int | np.integer) for item in items):
            raise unsupported("indexing by an array or a list", "only integers, slices, None and ... are")
        shape = np.shape(np.broadcast_to(0, self.shape)[index])  # numpy itself checks the index
        items = [item for item in items if item is not None]
        at = items.index(...) if ... in items else len(items)
        items[at : at + 1] = [slice(None)] * (self.ndim - len(items) + (... in items))
        picks = [_picked(range(extent), item) for extent, item in zip(self.shape, items)]
        selected = axes.select(self.tracer.graph, self.value, picks)
        return self.rearranged(axes.reshape(self.tracer.graph, selected, shape))


def call(name: str, /, *args: Any, **options: Any) -> Any:
    function = FUNCTIONS[name]
    code = function.__code__
    known = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if unknown := [option for option, value in options.items() if option not in known and value is not None]:
        raise unsupported(f"np.{name} with {unknown[0]}=")
    return function(*args, **{option: value for option, value in options.items() if option in known})


def traced(*values: Any) -> list[Traced]:
    """All as traced arrays. One of them already is."""
    return list(map(next(value for value in values if isinstance(value, Traced)).lift, values))


def apply(op: str, *operands: Any) -> Traced:
    """One of the IR's elementwise operations."""
    lifted = traced(*operands)
    return Traced(lifted[0].tracer, lifted[0].tracer.map(op, *(x.value for x in lifted)))


def _picked(indices: range, item: Any) -> range:
    return indices[item] if isinstance(item, slice) else indices[operator.index(item) :][:1]


def _update(target: Any, result: Traced) -> Traced:
    if not isinstance(target, Traced) or target.shares_memory:
        hint = "write `x = x + y` in place of `x += y`"
        raise unsupported("updating an argument, a constant, or an array that has views", hint)
    if result.shape != target.shape or result.is_float > target.is_float:
        raise Error(
            f"a result of {result.dtype}{list(result.shape)} does not fit in {target.dtype}{list(target.shape)}"
        )
    target.value = (result.astype(target.dtype) if target.cast else result).value
    return target
