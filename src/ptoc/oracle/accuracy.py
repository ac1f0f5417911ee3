"""How far the compiled approximate functions may lie from the true ones. `docs/numbers.md` lists the same figures."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ptoc.isa import dtypes
from ptoc.isa.dtypes import DType
from ptoc.isa.formats import FORMATS
from ptoc.options import Options

LEAST_NORMAL_F32 = 2.0**-126


class Accuracy(NamedTuple):
    """The error of f(x) is at most `ulps + ulps_per_x * |x|` ulps, plus `absolute + absolute_per_x * |x|`."""

    ulps: float
    ulps_per_x: float = 0.0
    absolute: float = 0.0
    absolute_per_x: float = 0.0
    dtype: DType = dtypes.f32  # in which it is computed, before it is rounded to the operand's type

    def error(self, x: np.ndarray, result: np.ndarray) -> np.ndarray:
        """An ulp counts as the most it can be, `epsilon * |result|`."""
        form, size = FORMATS[self.dtype], np.abs(x)
        ulp = np.maximum(np.abs(result) * form.epsilon, form.smallest)
        error = (self.ulps + self.ulps_per_x * np.minimum(size, 128)) * ulp + self.absolute + self.absolute_per_x * size
        return np.where(np.isfinite(result) & np.isfinite(x), error, 0.0)


# Each allows for the whole error that the PTX ISA permits its approximate instructions.
DEFAULT = {
    "exp": Accuracy(6, 0.75),
    "exp2": Accuracy(2),
    "log": Accuracy(2),
    "log2": Accuracy(2),
    "rsqrt": Accuracy(2),
    "tanh": Accuracy(5),
    "erf": Accuracy(2),
    "sin": Accuracy(2),
    "cos": Accuracy(2),
}
FAST = {
    **DEFAULT,
    "exp": Accuracy(2, 0.75, LEAST_NORMAL_F32),
    "exp2": Accuracy(2, 0, LEAST_NORMAL_F32),
    "log": Accuracy(3, 0, 2.0**-22),
    "log2": Accuracy(2, 0, 2.0**-22),
    "tanh": Accuracy(2**12, 0, LEAST_NORMAL_F32),
    "sin": Accuracy(0, 0, 2.0**-20, 2.0**-22),
    "cos": Accuracy(0, 0, 2.0**-20, 2.0**-22),
    "div": Accuracy(2, 0, LEAST_NORMAL_F32),
    "sqrt": Accuracy(2),
}
DOUBLE = dict.fromkeys(DEFAULT, Accuracy(4, dtype=dtypes.f64))  # with room for numpy's own error


def accuracy(name: str, dtype: DType, options: Options) -> Accuracy | None:
    """None for an operation that is correctly rounded."""
    return (DOUBLE if dtype is dtypes.f64 or options.strict else FAST if options.fast_math else DEFAULT).get(name)
