"""Rewrites of integer and boolean operations that follow from what is known about their operands."""

from __future__ import annotations

from ptoc.ir import Builder, Op, Value
from ptoc.ir.facts import facts, fits, interval, multiple
from ptoc.ir.ops import COMPARISONS
from ptoc.ir.prover import at_most
from ptoc.isa.dtypes import boolean, i64, u64

_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_SIGN_MATTERS = ("div", "rem", "floordiv", "mod", "shr", "min", "max", *COMPARISONS)


def fold_integers(b: Builder, op: Op) -> Value | None:
    result, x, y = op.result, op.operands[0], op.operands[-1]
    if result.dtype.is_integer and op.name != "intrinsic":
        known = facts(result)
        if known.low == known.high or known.polynomial.constant is not None:
            return b.const(known.low if known.low == known.high else known.polynomial.offset, result.dtype)
        for same in (*op.operands, *known.polynomial.atoms[:1]):
            if same is not result and same.dtype is result.dtype and facts(same).polynomial == known.polynomial:
                return same
    if op.name in _SIGN_MATTERS and x.dtype is u64 and fits(x, i64.limits) and fits(y, i64.limits):
        signed = b.map(op.name, b.convert(x, i64), b.convert(y, i64))
        return b.convert(signed, result.dtype)
    if op.name in COMPARISONS:
        return _compare(b, op.name, x, y) or _isolate_index(b, op)
    match op.name:
        case "min" | "max":
            small, large = (x, y) if at_most(x, y) else (y, x) if at_most(y, x) else (None, None)
            return small if op.name == "min" else large
        case "div" | "rem" if facts(x).low >= 0 and facts(y).low >= 0:
            return b.map("floordiv" if op.name == "div" else "mod", x, y)
        case "shr" if y.constant is not None and x.dtype is i64 and y.constant % 64 < 63:
            return b.map("floordiv", x, 1 << y.constant % 64)
        case "shr" if y.constant == 0:
            return x
        case "floordiv" | "mod" if (y.constant or 0) > 0:
            return _divide(b, op.name, x, y.constant)
        case "and" | "or" | "xor":
            return _bitwise(op.name, x, y) or _bitwise(op.name, y, x)
        case "not" if x.op is not None and x.dtype is boolean:
            return _negate(b, x.op)
        case "convert" if (inner := x.made_by("convert")) and not op.attrs["saturate"]:
            source = inner.operands[0]
            if not source.dtype.is_float and fits(source, x.dtype.limits):
                return b.convert(source, result.dtype)
    return None


def _compare(b: Builder, name: str, x: Value, y: Value) -> Value | None:
    if y.constant == 0 and name in ("eq", "ne") and (truth := _as_boolean(x)):
        return truth if name == "ne" else b.map("not", truth)
    if name in ("gt", "ge"):
        name, x, y = "lt" if name == "gt" else "le", y, x
    if not (facts(x).exact and facts(y).exact):
        return None
    gap = facts(y).polynomial - facts(x).polynomial
    if name in ("eq", "ne"):
        decided = not gap.terms or at_most(1, gap) or at_most(gap, -1)
        return b.const((not gap.terms) == (name == "eq"), boolean) if decided else None
    least = int(name == "lt")
    return b.const(True, boolean) if at_most(least, gap) else b.const(0, boolean) if at_most(gap, least - 1) else None


def _isolate_index(b: Builder, comparison: Op) -> Value | None:
    """`start + index < end` as `index < end - start`, which leaves nothing to add for each element."""
    name, (x, y), shape = comparison.name, comparison.operands, comparison.result.shape
    if not shape or x.dtype is not i64 or not (facts(x).exact and facts(y).exact):
        return None
    gap = facts(x).polynomial - facts(y).polynomial
    indices = [atom for atom in gap.atoms if atom.made_by("iota") and atom.shape[-1] == shape[-1] > 1]
    if len(indices) != 1 or indices[0] is x or indices[0].dtype is not i64:
        return None
    slope, rest = gap.split(indices[0])
    low, high = interval(rest)
    if slope.constant not in (1, -1) or max(-low, high) > i64.limits[1]:
        return None
    if any(atom.shape and atom.shape[-1] > 1 for atom in rest.atoms):
        return None
    return b.map(name if slope.constant == 1 else _MIRRORED.get(name, name), indices[0], (-rest * slope).build(b))


def _as_boolean(x: Value) -> Value | None:
    """The condition that this 0 or 1 was made from."""
    op = x.op
    if op and op.name == "convert" and op.operands[0].dtype is boolean:
        return op.operands[0]
    if op and op.name == "select" and op.operands[1].constant and op.operands[2].constant == 0:
        return op.operands[0]
    return x if x.dtype is boolean else None


def _negate(b: Builder, op: Op) -> Value | None:
    if op.name in COMPARISONS and not op.operands[0].dtype.is_float:
        return b.map(_OPPOSITE[op.name], *op.operands)
    return op.operands[0] if op.name == "not" else None


def _divide(b: Builder, name: str, x: Value, divisor: int) -> Value | None:
    known = facts(x)
    if known.low // divisor == known.high // divisor:
        quotient = b.const(known.low // divisor, x.dtype)
        return quotient if name == "floordiv" else b.sub(x, b.mul(quotient, divisor))
    if name == "mod" and multiple(x) % divisor == 0:
        return b.const(0, x.dtype)
    if known.exact and not any(factor % divisor for factor in known.polynomial.terms.values()):
        return known.polynomial.divided(divisor).build(b, x.dtype) if name == "floordiv" else b.const(0, x.dtype)
    return None


def _bitwise(name: str, x: Value, mask: Value) -> Value | None:
    number, ones = mask.constant, x.dtype.wrap(-1)
    if x is mask and name != "xor":
        return x
    if number is None:
        return None
    if name != "and":
        return x if number == 0 else mask if number == ones and name == "or" else None
    keeps_all = number == ones or (number & number + 1 == 0 and fits(x, (0, number)))
    return x if keeps_all else mask if number == 0 else None
