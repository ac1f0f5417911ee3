"""Instructions to PTX text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from ptoc.backends.ptx.code import PREFIXES, Address, Instruction, Operand
from ptoc.targets import Target

# The first version of PTX that has each form of instruction, where its targets are older.
_VERSIONS = {
    r"cvt\.f32\.bf16": (7, 1),
    r"L1::no_allocate": (7, 4),
    r"cvt\S*\.(e4m3|e5m2|satfinite)": (8, 1),
    r"\bmma\.sync\S*\.(e4m3|e5m2)": (8, 4),
    r"wgmma\S*\.(s8\.u8|u8\.s8)": (8, 4),
}


def identifier(name: str) -> str:
    """A user's name, as much of it as PTX allows."""
    plain = re.sub(r"[^A-Za-z0-9_]", "_", name)[:200]
    return plain if plain[:1].isalpha() else f"p{plain}"


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[^ -~]|["\\]', "?", text) + '"'


def _operand(operand: Operand) -> str:
    if isinstance(operand, Address) and operand.coordinates:
        return f"[{operand.base}, {_operand(operand.coordinates)}]"
    if isinstance(operand, Address):
        return f"[{operand.base}+{operand.offset}]" if operand.offset else f"[{operand.base}]"
    if isinstance(operand, tuple):
        return "{" + ", ".join(map(str, operand)) + "}"
    return hex(operand) if isinstance(operand, int) and operand > 0xFFFFF else str(operand)


def _lines(instructions: Sequence[Instruction], files: dict[str, int]) -> Iterator[str]:
    shown = None
    for opcode, result, operands, guard, location, _ in instructions:
        if opcode[-1] == ":":
            yield opcode
            continue
        if location is not shown and location is not None and opcode[0] != ".":
            yield f"    .loc {files.setdefault(location.file, len(files) + 1)} {location.line} {location.column}"
            shown = location
        shown_operands = operands if result is None else (result, *operands)
        text = ", ".join([x if type(x) is str else _operand(x) for x in shown_operands])
        yield f"    {f'@{guard} ' if guard else ''}{opcode} {text}".rstrip() + ";"


def module_text(
    target: Target,
    header: Sequence[str],
    declarations: Sequence[str],
    registers: Mapping[str, int],
    instructions: Sequence[Instruction],
) -> str:
    """`header` runs from the module's variables to the entry's directives; `declarations` open its body."""
    opcodes = " ".join({instruction.opcode for instruction in instructions})
    major, minor = max([target.ptx_version, *(first for form, first in _VERSIONS.items() if re.search(form, opcodes))])
    files: dict[str, int] = {}
    body = list(_lines(instructions, files))
    lines = [
        f".version {major}.{minor}",
        f".target {target.name}",
        ".address_size 64",
        "",
        *(f".file {number} {_quoted(name)}" for name, number in files.items()),
        *header,
        "{",
        *(f"    .reg .{kind} {PREFIXES[kind]}<{count + 1}>;" for kind, count in registers.items()),
        *(f"    {declaration}" for declaration in declarations),
        "",
        *body,
        "    ret;",
        "}",
    ]
    return "\n".join(lines) + "\n"
