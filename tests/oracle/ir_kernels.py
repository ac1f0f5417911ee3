"""Writes small IR functions over host arrays, and runs them in the interpreter or as PTX in the emulator."""

from dataclasses import replace

import numpy as np

from ptoc import emulator
from ptoc.ir import Builder, Function, verify
from ptoc.ir.arguments import ArraySpec, ScalarSpec, declare_array
from ptoc.isa import dtypes
from ptoc.options import Options
from ptoc.oracle.compare import compare
from ptoc.oracle.interpreter import interpret


class Kernel:
    """`array` declares an argument and gives its view. Its extents and strides are constants."""

    def __init__(self):
        self.function = Function("test")
        self.b = Builder(self.function.body)
        self.arrays, self.types = {}, {}

    def array(self, host, dtype=None, name=None, packed_axis=None):
        name = name or f"x{len(self.arrays)}"
        dtype = dtype or next(dtype for dtype in reversed(dtypes.ALL) if dtype.host == host.dtype and _is_plain(dtype))
        extents = [size << (axis == packed_axis) for axis, size in enumerate(host.shape)]
        exactly, address = ScalarSpec.exactly, host.ctypes.data
        extents, strides = tuple(map(exactly, extents)), tuple(map(exactly, host.strides))
        spec = ArraySpec(dtype, min(address & -address, 16), extents, strides, False, len(self.arrays), packed_axis)
        self.arrays[name], self.types[name] = host, dtype
        return declare_array(self.b, name, spec)

    def input(self, host, dtype=None):
        """The whole of an array as a tile."""
        return self.b.load(self.array(host, dtype), (0,) * host.ndim, host.shape)

    def output(self, tile, name=None):
        """An array that will receive a tile."""
        host = np.zeros(tile.shape, tile.dtype.host)
        self.b.store(self.array(host, tile.dtype, name), (0,) * host.ndim, tile)
        return host

    def interpret(self, grid=(1,), options=None, bounds=None):
        verify(self.function)
        return interpret(self.function, self.arrays, grid, options, bounds)

    def emulate(self, grid=(1,), options=None):
        from ptoc.pipeline import compile_function

        options = options or Options()  # by default for sm_80, since this launch builds no tensor maps
        binary = compile_function(self.function, replace(options, target=options.target or "sm_80"))
        args = [self.arrays[parameter.source.argument] for parameter in binary.parameters]
        emulator.launch(binary.ptx, args, binary.entry, grid, binary.threads, binary.shared_bytes)
        return binary

    def agrees(self, options, grid=(1,)):
        """Runs the function both ways, from the same arrays, and compares."""
        before = {name: array.copy() for name, array in self.arrays.items()}
        bounds = self.interpret(grid, options)
        expected = {name: self.arrays[name].copy() for name in bounds}
        for name in bounds:
            self.arrays[name][...] = before[name]
        binary = self.emulate(grid, options)
        for name, bound in bounds.items():
            compare(name, self.arrays[name], expected[name], bound, self.types[name], options.strict)
        return binary


def _is_plain(dtype):
    return dtype.name not in ("tf32", "hf32", "hif8", "e1m2", "hif4")
