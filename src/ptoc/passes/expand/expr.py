"""IR values with Python's operators, so that an expansion reads as its formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ptoc.ir import Builder, Shape, Value
from ptoc.ir.builder import common_shape
from ptoc.isa import dtypes
from ptoc.isa.dtypes import DType
from ptoc.isa.formats import FORMATS
from ptoc.isa.rounding import round_float

Term: TypeAlias = "Expr | int | float"  # a Python number takes the type of the value beside it


def _operator(name: str, reflected: bool = False) -> Callable[[Expr, Term], Expr]:
    if reflected:
        return lambda self, other: self.like(other).map(name, self)
    return lambda self, other: self.map(name, other)


class Expr:
    """Each method appends operations that the back end knows, provided that the types are `NATIVE`."""

    __slots__ = ("b", "dtype", "shape", "value")

    def __init__(self, b: Builder, value: Value) -> None:
        self.b, self.value, self.dtype, self.shape = b, value, value.dtype, value.shape

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __and__, __or__, __xor__ = _operator("shr"), _operator("and"), _operator("or"), _operator("xor")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    eq, ne, min, max = _operator("eq"), _operator("ne"), _operator("min"), _operator("max")

    def __neg__(self) -> Expr:
        return self.map("neg")

    def __abs__(self) -> Expr:
        return self.map("abs")

    def __invert__(self) -> Expr:
        return self.map("not")

    def __bool__(self) -> bool:
        raise TypeError("this value is not known until the kernel runs")

    def wrap(self, value: Value) -> Expr:
        return Expr(self.b, value)

    def like(self, term: Term) -> Expr:
        if isinstance(term, Expr):
            return term
        if self.dtype is dtypes.f32:
            term = round_float(term, self.dtype).item()  # type: ignore[arg-type]
        return self.wrap(self.b.const(term, self.dtype))

    def map(self, name: str, *others: Term) -> Expr:
        return self.wrap(self.b.map(name, self.value, *(self.like(other).value for other in others)))

    def fma(self, factor: Term, addend: Term) -> Expr:
        return self.map("fma", factor, addend)

    def clamp(self, low: Term, high: Term) -> Expr:
        return self.max(low).min(high)

    def to(self, dtype: DType) -> Expr:
        return self.wrap(self.b.convert(self.value, dtype))

    def view(self, dtype: DType) -> Expr:
        return self.wrap(self.b.bitcast(self.value, dtype))

    def intrinsic(self, opcode: str, *others: Term, gives: DType | None = None) -> Expr:
        operands = (self.like(other).value for other in others)
        return self.wrap(self.b.intrinsic(opcode, gives or self.dtype, self.value, *operands))

    def broadcast(self, shape: Shape) -> Expr:
        return self.wrap(self.b.broadcast(self.value, shape))

    @property
    def bits(self) -> Expr:
        """The encoding, as a u32 or a u64."""
        word = self.view(dtypes.unsigned(self.dtype.bits))
        return word if self.dtype.bits >= 32 else word.to(dtypes.u32)

    def as_bits_of(self, dtype: DType) -> Expr:
        return self.to(dtypes.unsigned(dtype.bits)).view(dtype)

    def is_nan(self) -> Expr:
        return self.ne(self)

    def with_sign_of(self, other: Expr) -> Expr:
        """For a float whose own sign is clear."""
        return (self.bits | other.bits & 1 << self.dtype.bits - 1).view(self.dtype)

    def anywhere(self) -> Expr:
        """A scalar: whether any of these booleans holds."""
        value = self.value
        for axis, size in enumerate(self.shape):
            value = self.b.reduce("or", value, axis) if size > 1 else value
        return self.wrap(self.b.reshape(value, ()))


NATIVE = frozenset((dtypes.i32, dtypes.u32, dtypes.i64, dtypes.u64, dtypes.f32, dtypes.f64))


def where(condition: Expr, a: Term, b: Term) -> Expr:
    typed = a if isinstance(a, Expr) else b
    assert isinstance(typed, Expr)
    return condition.wrap(condition.b.select(condition.value, typed.like(a).value, typed.like(b).value))


def shape_of(*operands: Expr) -> Shape:
    return common_shape([x.value for x in operands])


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def signed(dtype: DType) -> DType:
    """The signed integer as wide as f32 or f64."""
    return dtypes.i64 if dtype.bits == 64 else dtypes.i32


def fields(dtype: DType) -> tuple[int, int]:
    """The number of fraction bits and the exponent's bias."""
    return FORMATS[dtype].fraction_bits, 1 - FORMATS[dtype].min_exponent


def power_of_two(exponent: Expr, dtype: DType) -> Expr:
    """For exponents of normal numbers."""
    fraction_bits, bias = fields(dtype)
    return ((exponent + bias).to(signed(dtype)) << fraction_bits).view(dtype)
