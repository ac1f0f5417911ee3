"""The IR as text, for people."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ptoc.ir.core import Block, Function, Op, Space, Type, Value


def type_text(type: Type) -> str:
    sizes = ("?" if type.space is Space.GLOBAL else str(size) for size in type.shape)
    text = f"{type.dtype}[{', '.join(sizes)}]" if type.shape else str(type.dtype)
    if type.space is not Space.REGISTERS:
        text = f"{type.space.value} {text}"
    return f"{text} {type.layout}" if type.layout is not None and type.shape else text


class _Printer:
    def __init__(self) -> None:
        self.numbers: dict[Value, int] = {}

    def names(self, values: Iterable[Value]) -> str:
        return ", ".join(f"%{self.numbers.setdefault(value, len(self.numbers))}" for value in values)

    def typed(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.names([value])}: {type_text(value.type)}" for value in values)

    def op(self, op: Op, indent: str) -> Iterator[str]:
        results = f"{self.typed(op.results)} = " if op.results else ""
        shown = {key: value for key, value in op.attrs.items() if value is not None and key != "spec"}
        attrs = " ".join(f"{key}={value}" for key, value in shown.items() if (op.name, key) != ("param", "array"))
        yield indent + results + " ".join(filter(None, (op.name, self.names(op.operands), attrs)))
        for block in op.blocks:
            yield f"{indent}{{ {self.typed(block.args)}".rstrip()
            yield from self.block(block, indent + "  ")
            yield f"{indent}}}"

    def block(self, block: Block, indent: str) -> Iterator[str]:
        for op in block.ops:
            yield from self.op(op, indent)
        if block.yields:
            yield f"{indent}yield {self.names(block.yields)}"


def to_text(function: Function) -> str:
    return "\n".join([f"function {function.name} {{", *_Printer().block(function.body, "  "), "}\n"])
