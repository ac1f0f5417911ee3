"""Records that Python and native code share.

A `Struct` is an address. If that is an `int`, its fields read and write memory now; if it is a `Value`, they emit
loads and stores.
"""

from __future__ import annotations

import ctypes
from typing import Any, ClassVar, Self

from ptoc.emulator.native.values import U64, Number, Type, Value, as_value, flags_of, load, select, store

_C_TYPES = {("u", 8): ctypes.c_uint8, ("u", 16): ctypes.c_uint16, ("u", 32): ctypes.c_uint32}
_C_TYPES |= {("u", 64): ctypes.c_uint64, ("s", 32): ctypes.c_int32, ("s", 64): ctypes.c_int64}
_STRUCTS: dict[str, type[Struct]] = {}


def _read(type: Type, address: Any) -> Any:
    return load(type, address) if isinstance(address, Value) else _C_TYPES[type].from_address(address).value


def _write(type: Type, address: Any, number: Any) -> None:
    if isinstance(address, Value):
        store(address, as_value(number, type))
    else:
        _C_TYPES[type].from_address(address).value = number


def _advance(address: Any, index: Any, size: int) -> Any:
    return address + (index.to(U64) if isinstance(index, Value) else index) * size


class Array:
    def __init__(self, type: Type, address: Any, length: int = 32) -> None:
        self.type, self.address, self.length = type, address, length

    def __getitem__(self, index: Value | int) -> Any:
        return _read(self.type, _advance(self.address, index, self.type.size))

    def __setitem__(self, index: Value | int, number: Number) -> None:
        _write(self.type, _advance(self.address, index, self.type.size), number)

    def from_index(self, index: Value | int) -> Array:
        return Array(self.type, _advance(self.address, index, self.type.size), self.length)

    @property
    def all(self) -> Value:
        return load(self.type, self.address, self.length)

    @all.setter
    def all(self, values: Number) -> None:
        store(self.address, as_value(values, self.type).repeated(self.length))

    def update(self, mask: Value, values: Number) -> None:
        """Set the elements whose bits are in `mask`."""
        self.all = select(flags_of(mask), as_value(values, self.type), self.all)


class Field:
    """A number, or with a length an `Array` of them."""

    def __init__(self, type: Type, length: int = 0) -> None:
        self.type, self.length, self.offset = type, length, 0
        self.alignment, self.size = type.size, type.size * max(length, 1)

    def __get__(self, struct: Struct, owner: type) -> Any:
        address = struct.address + self.offset
        return Array(self.type, address, self.length) if self.length else _read(self.type, address)

    def __set__(self, struct: Struct, number: Any) -> None:
        _write(self.type, struct.address + self.offset, number)


class Link(Field):
    """A pointer to a struct, or to the first of many. The struct is named, since it may be defined later."""

    def __init__(self, target: str) -> None:
        super().__init__(U64)
        self.target = target

    def __get__(self, struct: Struct, owner: type) -> Any:
        return _STRUCTS[self.target](super().__get__(struct, owner))

    def __set__(self, struct: Struct, target: Any) -> None:
        super().__set__(struct, target.address if isinstance(target, Struct) else target)


class Inline(Field):
    """Structs held inside another."""

    def __init__(self, struct: type[Struct], count: int = 1) -> None:
        super().__init__(U64)
        self.struct, self.size = struct, struct.SIZE * count

    def __get__(self, struct: Struct, owner: type) -> Any:
        return self.struct(struct.address + self.offset)


class Struct:
    SIZE: ClassVar[int]

    def __init_subclass__(cls) -> None:
        end = 0
        for field in vars(cls).values():
            if isinstance(field, Field):
                field.offset = end + -end % field.alignment
                end = field.offset + field.size
        cls.SIZE = end + -end % 8
        _STRUCTS[cls.__name__] = cls

    def __init__(self, address: Any) -> None:
        self.address = address

    def __getitem__(self, index: Value | int) -> Self:
        return type(self)(_advance(self.address, index, self.SIZE))

    def address_of(self, field: str) -> Any:
        return self.address + vars(type(self))[field].offset

    def set(self, **fields: Any) -> Self:
        for name, value in fields.items():
            vars(type(self))[name].__set__(self, value)
        return self
