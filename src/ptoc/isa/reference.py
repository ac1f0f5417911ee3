"""Writes the manual's operation reference from the table: `python -m ptoc.isa.reference > docs/operations.md`."""

from __future__ import annotations

from collections.abc import Iterator

from ptoc.isa import operations
from ptoc.isa.dtypes import DType
from ptoc.isa.matrix import QUANTIZATIONS
from ptoc.isa.operations import OPERATIONS, Operation

_SETS = ("F3", "F8", "I8", "A9", "A16", "B32", "UNPACKED", "MOVABLE", "CUBE_TYPES", "MATRIX_TYPES", "MX_TYPES", "EVERY")
_SECTIONS = {
    "Elementwise": ("map", "compare", "select", "fill", "convert"),
    "Reductions and broadcasts": ("reduce", "locate", "broadcast"),
    "Memory and movement": ("load", "store", "move", "prefetch", "load_at", "store_at", "swap_at", "exchange"),
    "Matrix": ("matrix",),
}
_OTHERS = "Generation, sorting, quantization and rearrangement"
_INTRODUCTION = """\
# Operations

The {count} tile operations of [PTO assembly](assembly.md). `python -m ptoc.isa.reference` writes this page from
the table that the compiler and the oracle use. [Numbers](numbers.md) has the rules for rounding, NaN and accuracy.

- **Start** is the engine and the selector: `BSTART.VEC TADD, FP32`, or by number `BSTART.TEPL 0, 0, FP32`.
  A selector is 32 times the first number plus the second.
- **Operands** are the sources in binding order, the destinations after `->`, and the `B.IOR` registers in brackets.
- **B.DATR** lists the fields that the operation reads.
- An operation marked † also takes CUBE_M16 and CUBE_M32 tiles; TPERMUTE, TSHUF, TPACK and TUNPACK take only those.
- One marked ‡ cannot be rolled back, so it may not write a piece of a `B.ASSEMBLE` parent.
"""


def _names(types: tuple[DType, ...]) -> str:
    return ", ".join(dtype.isa_name for dtype in types)


def _types(types: tuple[DType, ...]) -> str:
    """The largest named set in them, and the rest."""
    inside = [name for name in _SETS if set(getattr(operations, name)) <= set(types)]
    name = max(inside, key=lambda name: len(getattr(operations, name)), default="")
    rest = tuple(dtype for dtype in types if dtype not in getattr(operations, name, ()))
    return ", ".join(filter(None, (name, _names(rest))))


def _row(operation: Operation) -> str:
    marks = "†" * operation.takes_cube + "‡" * (operation.effect == "non-rollback")
    operands = [", ".join(operation.sources)]
    operands += [f"-> {', '.join(operation.destinations)}"] * bool(operation.destinations)
    operands += [f"[{', '.join(operation.scalars)}]"] * bool(operation.scalars)
    cells = (
        operation.name + marks,
        f"{operation.engine} {operation.selector:#04x}",
        f"`{' '.join(operands).strip()}`",
        _types(operation.types),
        ", ".join(operation.attributes),
        operation.meaning.replace("*", "\\*"),
    )
    return f"| {' | '.join(cells)} |"


def _lines() -> Iterator[str]:
    yield _INTRODUCTION.format(count=len(OPERATIONS))
    yield "## Sets of types\n\n| Set | Types |\n|---|---|"
    yield from (f"| {name} | {_names(getattr(operations, name))} |" for name in _SETS)
    section_of = {family: title for title, families in _SECTIONS.items() for family in families}
    for title in (*_SECTIONS, _OTHERS):
        yield f"\n## {title}\n\n| Operation | Start | Operands | Types | B.DATR | Result |\n|---|---|---|---|---|---|"
        yield from (_row(row) for row in OPERATIONS.values() if section_of.get(row.family, _OTHERS) == title)
    yield "\n## PreQuant modes of B.FPATR\n\n| Mode | Sums | Result | Parameter | Rounding |\n|---|---|---|---|---|"
    for code, mode in sorted(QUANTIZATIONS.items()):
        types = (dtype.isa_name if dtype else "any" for dtype in (mode.accumulator, mode.output))
        parameter = (mode.parameter or "none") + f" and {mode.offset_bits}-bit offset" * bool(mode.offset_bits)
        rounding = mode.rounding or ("RMode" if mode.parameter == "scale" else "none")
        yield f"| {code} | {' | '.join(types)} | {parameter}{', per column' * mode.per_column} | {rounding} |"


def markdown() -> str:
    return "\n".join(_lines()) + "\n"


if __name__ == "__main__":
    print(markdown(), end="")
