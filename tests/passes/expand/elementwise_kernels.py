"""Many elementwise results from one compiled kernel, since compiling costs more than running."""

import shutil
import subprocess

import numpy as np
from oracle.ir_kernels import Kernel

from ptoc.isa import dtypes, formats
from ptoc.options import Options

TILE = 128


def assemble(binary):
    """ptxas must accept the code, where there is one to ask."""
    if ptxas := shutil.which("ptxas"):
        command = [ptxas, "-O0", f"-arch={binary.target}", "-o", "/dev/null", "-"]
        done = subprocess.run(command, input=binary.ptx, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


class Batch(Kernel):
    """4-bit elements travel one to a byte, so that this does not depend on their packing."""

    def __init__(self, dtype, *inputs):
        super().__init__()
        self.inputs, self.cases = inputs, []
        self.origin = (self.b.mul(self.b.block_id(0), TILE),)
        self.tiles = [self._load(host, dtype) for host in inputs]

    def _load(self, host, dtype):
        if dtype.bits > 4:
            return self.b.load(self.array(host, dtype), self.origin, (TILE,))
        return self.b.bitcast(self.b.convert(self._load(formats.to_bits(host, dtype), dtypes.u8), dtypes.u4), dtype)

    def result(self, tile):
        """The array that will hold a tile's elements."""
        host = np.zeros(len(self.inputs[0]), tile.dtype.host)
        if tile.dtype.bits == 4:
            tile = self.b.convert(self.b.bitcast(tile, dtypes.u4), dtypes.u8)
        self.b.store(self.array(host.view(tile.dtype.host), tile.dtype), self.origin, tile)
        return host

    def expect(self, label, tile, expected):
        self.cases.append((label, tile.dtype, self.result(tile), expected))

    def run(self, options):
        options = Options(**{**vars(options), "warps": TILE // 32})
        assemble(self.emulate((-(-len(self.inputs[0]) // TILE),), options))

    def check(self, options):
        """Bit for bit, except that only `strict` promises which NaN it gives."""
        self.run(options)
        for label, dtype, actual, expected in self.cases:
            wrong = formats.to_bits(actual, dtype) != formats.to_bits(expected, dtype)
            if dtype.is_float and not options.strict:
                wrong &= ~(np.isnan(formats.to_numbers(actual, dtype)) & np.isnan(formats.to_numbers(expected, dtype)))
            at = np.flatnonzero(wrong)[:4]
            assert not wrong.any(), f"{label} of {[x[at] for x in self.inputs]} is {actual[at]}, not {expected[at]}"
