"""The warm launch path. A call on device arrays takes the first of three ways that it can:

1. It was made before on the same addresses: one lookup finds its launches, packed and ready.
2. It was made before on arrays laid out alike: their `Recipe` is packed for the new addresses.
3. It is planned, checked and, if its dispatch key is new, compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import Any, TypeVar

import numpy as np

from ptoc.errors import Error
from ptoc.runtime.arrays import Array, intersect
from ptoc.runtime.dispatch import constant_key
from ptoc.runtime.gpu_run import Pointers, run_on_gpu, templates
from ptoc.runtime.libraries import describe, is_array, library_of, pointer_of
from ptoc.runtime.work import Work, as_result
from ptoc.targets import VECTOR_BYTES

Planner = Callable[[Sequence[Any], Mapping[str, Any]], Work]
Guard = Callable[[], bool]
T = TypeVar("T")

MOST_REMEMBERED = 4096  # in any one table; a full table starts afresh


class Recipe:
    """A call's work, apart from where its arrays lie."""

    def __init__(self, work: Work, arrays: Sequence[Array]) -> None:
        work.validate()
        self.guard = _all_of(work.guards)
        self._makers = [make for _, make in work.allocations]
        made = [array for array, _ in work.allocations]
        self._templates = templates(work, [*arrays, *made])
        self._outputs = [made.index(array) for array, _ in work.outputs or () if array in made]
        self._is_bare_launch = work.outputs is None and len(self._templates) == 1

    def launches(self, pointers: Pointers) -> list[Callable[[], None]]:
        return [template.at(pointers) for template in self._templates]

    def at(self, pointers: Pointers) -> Callable[..., Any]:
        """A function that does the work on arrays at these addresses. It takes the call's `out`, if there is one."""
        if self._is_bare_launch:
            return self._templates[0].at(pointers)
        ready: dict[tuple[int, ...], list[Callable[[], None]]] = {}

        def run(out: Any = None) -> Any:
            made = [make() for make in self._makers]
            fresh = tuple(map(pointer_of, made))
            for launch in ready.get(fresh) or remember(ready, fresh, self.launches([*pointers, *fresh]), 16):
                launch()
            return out if out is not None else as_result([made[index] for index in self._outputs])

        return run


class WarmPath:
    """`enter` is the function to call. It is generated for the types of the latest call, and passes on any other."""

    def __init__(self, plan: Planner, returns_out: bool) -> None:
        self.enter: Callable[..., Any] = lambda *args, **kwargs: self._dispatch(args, kwargs)
        self._plan, self._returns_out = plan, returns_out
        self._entries: dict[Hashable, tuple[Callable[..., Any], Callable[..., Hashable], dict[Hashable, Any]]] = {}
        self._recipes: dict[Hashable, Recipe] = {}

    def _dispatch(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        values = (*args, *kwargs.values())
        form = tuple(kwargs), *map(type, values)
        if form in self._entries and (enter := self._entries[form][0]) is not self.enter:
            self.enter = enter
            return enter(*args, **kwargs)

        arrays: list[Array] = []
        try:
            layout = tuple(kwargs), _layout(values, arrays), _placement(arrays)
        except (TypeError, Error):  # a constant that cannot be a key, or a mistake that planning will name
            return self._run_once(args, kwargs)
        if not arrays or arrays[0].device is None:
            return self._run_once(args, kwargs)

        pointers = [array.pointer for array in arrays]
        recipe = self._recipes.get(layout)
        if recipe is None or not (recipe.guard is None or recipe.guard()):
            recipe = remember(self._recipes, layout, Recipe(self._plan(args, kwargs), arrays))
        run = recipe.at(pointers)

        if form not in self._entries:
            table: dict[Hashable, Any] = {}
            make = _entry_maker(tuple(map(_reading, values)), tuple(kwargs), self._returns_out)
            enter, key_of = make(form[1:], table, self._dispatch, _exact)
            self._entries[form] = enter, key_of, table
        self.enter, key_of, table = self._entries[form]
        remember(table, key_of(*values), (run, recipe.guard))
        return run(kwargs["out"]) if self._returns_out and "out" in kwargs else run()

    def _run_once(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        work = self._plan(args, kwargs)
        work.validate()
        if work.device is None:
            for launch in work.launches:
                launch.emulate(launch.call, check=False)
        else:
            run_on_gpu(work)
        return work.result


def remember(table: dict[Any, T], key: Hashable, value: T, limit: int = MOST_REMEMBERED) -> T:
    if len(table) >= limit:
        table.clear()
    table[key] = value
    return value


def _all_of(guards: Sequence[Guard]) -> Guard | None:
    if len(guards) <= 1:
        return next(iter(guards), None)
    return lambda: all(guard() for guard in guards)


def _layout(value: Any, arrays: list[Array]) -> tuple[Any, ...]:
    """All of an argument but its addresses. Its arrays are appended to `arrays`."""
    if is_array(value):
        arrays.append(array := describe(value))
        where = array.device, array.pointer % VECTOR_BYTES, array.readonly
        return type(array.owner), array.dtype, array.shape, array.strides, array.packed_axis, where
    if isinstance(value, tuple | list):
        return type(value), *[_layout(item, arrays) for item in value]
    return constant_key(value.item() if isinstance(value, np.generic) else value)


def _placement(arrays: Sequence[Array]) -> Hashable:
    """How far apart those arrays lie that may overlap."""
    pairs = combinations(enumerate(array.span for array in arrays), 2)
    return tuple((i, j, a.start - b.start) for (i, a), (j, b) in pairs if intersect(a, b))


def _exact(value: Any) -> Hashable:
    arrays: list[Array] = []
    return _layout(value, arrays), *[array.pointer for array in arrays]


def _reading(value: Any) -> tuple[str, ...]:
    """The expressions that tell all about an argument `{}` of this type. The last of an array's gives its device."""
    if value is None or type(value) in (int, bool, str):
        return ("{}",)
    if type(value) is float:
        return ("{}.hex()",)
    match library_of(value):
        case "cupy":
            return "{}.data.ptr", "{}.shape", "{}.strides", "{}.dtype", "{}.data.device_id"
        case "torch":
            return "{}.data_ptr()", "{}.shape", "{}.stride()", "{}.dtype", "{}.get_device()"
    return ("exact({})",)


_ENTRY = """
def make(types, table, dispatch, exact):
    {types}, = types

    def enter(*args, **kwargs):
        if len(args) == {positional} and {count_keywords}:
            try:
                {unpack}
                run, guard = table[{key}] if {same_types} else table[None]
            except (KeyError, TypeError, Error):
                pass
            else:
                if guard is None or guard():
                    return run({out})
        return dispatch(args, kwargs)

    return enter, lambda {values}: ({key})
"""


@cache
def _entry_maker(readings: tuple[tuple[str, ...], ...], keywords: tuple[str, ...], returns_out: bool) -> Any:
    """Straight-line code for one form of call: a loop over the arguments would cost twice as much."""
    values = [f"x{index}" for index in range(len(readings))]
    positional = len(values) - len(keywords)
    key, has_device = [], False
    for value, reading in zip(values, readings):
        key += [each.format(value) for each in (reading[:-1] if has_device and len(reading) > 1 else reading)]
        has_device |= len(reading) > 1
    unpack = [f"[{', '.join(values[:positional])}] = args"]
    unpack += [f"{value} = kwargs[{name!r}]" for value, name in zip(values[positional:], keywords)]
    source = _ENTRY.format(
        types=", ".join(f"type_{value}" for value in values),
        values=", ".join(values),
        positional=positional,
        count_keywords=f"len(kwargs) == {len(keywords)}" if keywords else "not kwargs",
        unpack="; ".join(unpack),
        key=", ".join(key) + ",",
        same_types=" and ".join(f"type({value}) is type_{value}" for value in values),
        out="kwargs['out']" if returns_out and "out" in keywords else "",
    )
    namespace: dict[str, Any] = {"Error": Error}
    exec(source, namespace)
    return namespace["make"]
