"""Gives each array a device address, and packs the kernel's parameters."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ptoc.emulator import addresses
from ptoc.emulator.decode import Kernel, Symbol
from ptoc.emulator.machine.state import Descriptor
from ptoc.emulator.tensor_map import ELEMENT_TYPES, TensorMap, element_size, objections


class Buffer(NamedTuple):
    """Host memory that the kernel can address."""

    name: str
    array: np.ndarray
    origin: int  # the device address of the array's first element
    start: int  # and of its lowest byte
    host: int  # the host address of that byte
    size: int


def _buffer(name: str, array: np.ndarray, origin: int) -> Buffer:
    first = array.ctypes.data
    low, high = byte_bounds(array) if array.size else (first, first)
    return Buffer(name, array, origin, origin + low - first, low, high - low)


def _offset_in_allocation(array: np.ndarray) -> int:
    """Modulo 256, as if the memory's owner began on a multiple of that. It equals the host's address modulo 16."""
    owner: Any = array
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    if not isinstance(owner, np.ndarray) or owner.itemsize == 1:  # carved from raw bytes, as allocators do
        return array.ctypes.data % 16
    return (array.ctypes.data - (owner.ctypes.data & -16)) % 256


def _aligned_bytes(size: int, content: bytes = b"") -> np.ndarray:
    raw = np.zeros(size + 16, np.uint8)
    array = raw[-raw.ctypes.data % 16 :][:size]
    array[: len(content)] = np.frombuffer(content, np.uint8)
    return array


def bind(kernel: Kernel, args: Sequence[Any], names: Mapping[str, str]) -> dict[int, Buffer]:
    """The buffer of each window that has one."""
    parameters = kernel.in_space("param")
    if not isinstance(args, Sequence) or len(args) != len(parameters):
        given = len(args) if isinstance(args, Sequence) else f"a {type(args).__name__}"
        cause = f"{kernel.function.name} takes a list of {len(parameters)} arguments, not {given}"
        raise kernel.module.error(cause, kernel.function.position)
    buffers: dict[int, Buffer] = {}
    contents = {"const": [(symbol, symbol.content) for symbol in kernel.in_space("const")], "param": []}
    for window, (parameter, argument) in enumerate(zip(parameters, args), addresses.FIRST_ARRAY):
        name = names.get(parameter.declaration.name, parameter.declaration.name)
        try:
            is_map = _is_tensor_map(argument)
            array, origin = argument.array if is_map else argument, 0
            if isinstance(array, np.ndarray):
                origin = addresses.window_middle(window) + _offset_in_allocation(array)
                buffers[window] = _buffer(name, array, origin)
                if array.dtype.hasobject or buffers[window].size >> addresses.WINDOW_BITS - 2:
                    raise ValueError("it holds Python objects, or spans 256 GiB or more")
            content = _encode_map(argument, origin) if is_map else _encode(argument, origin, parameter)
            if len(content) != parameter.size:
                raise ValueError(f"it takes {parameter.size} bytes, and {_describe(argument)} has {len(content)}")
        except (ValueError, TypeError, OverflowError) as problem:
            raise kernel.module.error(f"bad argument for {name}: {problem}", parameter.declaration.position) from None
        contents["param"].append((parameter, content))
    for space, items in contents.items():
        array = _aligned_bytes(kernel.ends[space])
        for symbol, content in items:
            array[symbol.address : symbol.address + len(content)] = np.frombuffer(content, np.uint8)
        array.flags.writeable = False
        window = addresses.WINDOWS[space]
        buffers[window] = _buffer(f"{space} memory", array, addresses.window_start(window))
    for symbol in kernel.in_space("global"):
        array = _aligned_bytes(symbol.size, symbol.content)
        buffers[symbol.address >> addresses.WINDOW_BITS] = _buffer(symbol.declaration.name, array, symbol.address)
    return buffers


def _is_tensor_map(argument: Any) -> bool:
    return all(hasattr(argument, name) for name in TensorMap.__dataclass_fields__)


def _describe(argument: Any) -> str:
    return "a pointer" if argument is None or isinstance(argument, np.ndarray) else f"a {type(argument).__name__}"


def _encode(argument: Any, origin: int, parameter: Symbol) -> bytes:
    type = parameter.declaration.type
    if argument is None or isinstance(argument, np.ndarray):
        if type[0] == "f":
            raise TypeError(f"it is an .{type}, not a pointer")
        return origin.to_bytes(8, "little")
    if isinstance(argument, np.generic):
        if type in ("f32", "f64") and argument.dtype.kind in "iub":
            raise TypeError(f"it is an .{type}, not {_describe(argument)}")
        return argument.tobytes()
    if isinstance(argument, int) and type[0] in "bus":
        return argument.to_bytes(parameter.size, "little", signed=argument < 0)
    if isinstance(argument, int | float) and type in ("f32", "f64"):
        return np.array(argument, f"f{parameter.size}").tobytes()
    raise TypeError(f"expected a numpy array, a numpy scalar, None or a TensorMap, not {_describe(argument)}")


def _encode_map(tensor: TensorMap, origin: int) -> bytes:
    if not origin:
        raise TypeError("its array is not a numpy array")
    for objection in objections(tensor):
        raise ValueError(objection)
    content = ctypes.create_string_buffer(128)
    size, rank = element_size(tensor.element_type), len(tensor.dims)
    descriptor = Descriptor(ctypes.addressof(content))
    descriptor.set(start=origin, last_axis=rank - 1, swizzle=int(tensor.swizzle))
    descriptor.element_type = list(ELEMENT_TYPES).index(tensor.element_type)
    for axis, (extent, stride, side) in enumerate(zip(tensor.dims, (size, *tensor.strides), tensor.box)):
        descriptor.dims[axis], descriptor.strides[axis], descriptor.box[axis] = int(extent), int(stride), int(side)
    return content.raw
