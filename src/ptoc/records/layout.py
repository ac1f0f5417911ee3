"""Where the fields of an aggregate lie. Every size and offset, on the host and in a kernel, comes from here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from ptoc.isa.dtypes import DType, f32, f64, i32

Shape = tuple[int, ...]
Path = tuple[str, ...]

TAG = "tag"
VARIANT_MARK = {"ptoc": "variant"}  # in a numpy type's metadata


class Field(NamedTuple):
    name: str
    type: DType | Aggregate | None  # None: a variant's case that has no payload
    shape: Shape = ()  # of a fixed-size array
    offset: int = 0

    @property
    def size(self) -> int:
        return size_of(self.type) * prod(self.shape)

    @property
    def strides(self) -> Shape:
        return tuple(size_of(self.type) * prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    @property
    def spelling(self) -> str:
        return f"{self.type}{list(self.shape) if self.shape else ''}"


class Leaf(NamedTuple):
    """A number in an aggregate, or an array of them: each array field on its path adds axes."""

    path: Path
    dtype: DType
    offset: int
    shape: Shape
    strides: Shape
    cases: tuple[tuple[Path, int], ...]  # it has a meaning only where each of these tags has this value

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def size(self) -> int:
        return self.dtype.bytes * prod(self.shape)


class Aggregate(NamedTuple):
    """A variant's first field is its tag, and the others are its cases, in order."""

    kind: Literal["record", "variant", "complex"]
    fields: tuple[Field, ...]
    size: int
    alignment: int

    def __str__(self) -> str:
        if self.kind == "complex":
            return f"c{8 * self.size}"
        if self.kind == "variant":
            return " | ".join(f"{case.name}({case.spelling})" if case.type else case.name for case in self.fields[1:])
        return f"{{{', '.join(f'{field.name}: {field.spelling}' for field in self.fields)}}}"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields)

    @property
    def dtype(self) -> np.dtype:
        """numpy's type with this layout. A case that has no payload is a field of no bytes."""
        if self.kind == "complex":
            return np.dtype(f"c{self.size}")
        description: Any = {
            "names": self.names,
            "formats": [(_host_type(field.type), field.shape) for field in self.fields],
            "offsets": [field.offset for field in self.fields],
            "itemsize": self.size,
        }
        is_aligned = all(
            at % _alignment_of(field.type) == 0 for field in self.fields for at in (field.offset, self.size)
        )
        marks: dict[str, Any] = {"metadata": VARIANT_MARK} if self.kind == "variant" else {}
        return np.dtype(description, align=is_aligned and self.alignment > 1, **marks)

    def leaves(self) -> Iterator[Leaf]:
        for index, field in enumerate(self.fields):
            own = (((TAG,), index - 1),) if self.kind == "variant" and index else ()
            if isinstance(field.type, DType):
                yield Leaf((field.name,), field.type, field.offset, field.shape, field.strides, own)
            elif field.type is not None:
                for path, dtype, offset, shape, strides, cases in field.type.leaves():
                    cases = own + tuple(((field.name, *tag), case) for tag, case in cases)
                    axes = field.shape + shape, field.strides + strides
                    yield Leaf((field.name, *path), dtype, field.offset + offset, *axes, cases)

    def bytes_of(self, leaves: Iterable[Leaf]) -> np.ndarray:
        """For each byte, whether one of these leaves lies in it."""
        used = np.zeros(self.size, bool)
        for leaf in leaves:
            np.ndarray((*leaf.shape, leaf.dtype.bytes), bool, used, leaf.offset, (*leaf.strides, 1))[...] = True
        return used

    def widened(self) -> Aggregate:
        """The same with every float as f64, for a reference to compute in."""

        def wide(type: DType | Aggregate | None) -> DType | Aggregate | None:
            return type.widened() if isinstance(type, Aggregate) else f64 if type and type.is_float else type

        fields = [field._replace(type=wide(field.type)) for field in self.fields]
        return variant_of(fields[1:]) if self.kind == "variant" else record_of(fields)._replace(kind=self.kind)

    def block(self, length: int) -> Aggregate:
        """One block of an AoSoA array: `length` of the first leaf, then of the second, and so on."""
        return record_of(Field(leaf.name, leaf.dtype, (length, *leaf.shape)) for leaf in self.leaves())


class Storage(NamedTuple):
    """How an argument holds its aggregates. Each leaf of an argument `p` is an argument too, named like `p.x`."""

    type: Aggregate
    form: Literal["AoS", "SoA", "AoSoA", "value"]
    block: int = 0  # of an AoSoA array, in elements
    dense_axes: tuple[int, ...] = ()  # those along which the elements of an AoS array touch


def leaf_argument(parameter: str, path: Path) -> str:
    return ".".join((parameter, *path))


def parameter_of(argument: str) -> str:
    return argument.partition(".")[0]


def size_of(type: DType | Aggregate | None) -> int:
    return type.size if isinstance(type, Aggregate) else type.bytes if type else 0


def record_of(fields: Iterable[Field]) -> Aggregate:
    """C's rules: each field at the next multiple of its alignment, and the size a multiple of the strictest."""
    placed, end = [], 0
    for field in fields:
        placed.append(field._replace(offset=_rounded_up(end, _alignment_of(field.type))))
        end = placed[-1].offset + field.size
    alignment = max(_alignment_of(field.type) for field in placed)
    return Aggregate("record", tuple(placed), _rounded_up(end, alignment), alignment)


def variant_of(cases: Iterable[Field]) -> Aggregate:
    """A 32-bit tag, and then all the payloads in one place."""
    cases = list(cases)
    start = max(i32.bytes, *(_alignment_of(case.type) for case in cases))
    fields = Field(TAG, i32), *(case._replace(offset=start if case.type else 0) for case in cases)
    return Aggregate("variant", fields, _rounded_up(start + max(case.size for case in cases), start), start)


def complex_of(part: DType) -> Aggregate:
    return record_of([Field("real", part), Field("imag", part)])._replace(kind="complex")


def _alignment_of(type: DType | Aggregate | None) -> int:
    return type.alignment if isinstance(type, Aggregate) else type.bytes if type else 1


def _host_type(type: DType | Aggregate | None) -> np.dtype:
    return type.dtype if isinstance(type, Aggregate) else type.host if type else np.dtype([])


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


c64, c128 = complex_of(f32), complex_of(f64)
