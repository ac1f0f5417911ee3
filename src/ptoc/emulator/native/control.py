"""Variables, branches and loops. A `with` or `for` body runs once in Python, and emits the code that runs later."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from llvmlite import ir

from ptoc.emulator.native.values import (
    BOOL,
    BUILDER,
    U32,
    U64,
    Number,
    Type,
    Value,
    as_value,
    call_symbol,
    constant,
    trailing_zeros,
)


def _stack_slot(type: ir.Type) -> ir.Value:
    entry = ir.IRBuilder(BUILDER.get().function.entry_basic_block)
    entry.position_at_start(entry.block)
    slot = entry.alloca(type)
    slot.align = 64
    return slot


def scratch(size: int) -> Value:
    """The address of some bytes on the stack."""
    return Value(BUILDER.get().ptrtoint(_stack_slot(ir.ArrayType(ir.IntType(8), size)), U64.llvm()), U64)


class Variable:
    """A value that branches and loops may change."""

    def __init__(self, initial: Value | int, type: Type = U32) -> None:
        first = initial if isinstance(initial, Value) else constant(initial, type)
        self._type, self._slot = first.type, _stack_slot(first.llvm.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(BUILDER.get().load(self._slot), self._type)

    @value.setter
    def value(self, new: Number) -> None:
        BUILDER.get().store(as_value(new, self._type).llvm, self._slot)


def _truth(condition: Value) -> ir.Value:
    return (condition if condition.type == BOOL else condition != 0).llvm


@contextmanager
def when(condition: Value) -> Iterator[None]:
    builder = BUILDER.get()
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(_truth(condition), body, after)
    builder.position_at_end(body)
    yield
    builder.branch(after)
    builder.position_at_end(after)


class Loop:
    def __init__(self) -> None:
        self.top, self.end = BUILDER.get().append_basic_block(), BUILDER.get().append_basic_block()

    def stop_if(self, condition: Value) -> None:
        builder = BUILDER.get()
        rest = builder.append_basic_block()
        builder.cbranch(_truth(condition), self.end, rest)
        builder.position_at_end(rest)


@contextmanager
def forever() -> Iterator[Loop]:
    builder, loop = BUILDER.get(), Loop()
    builder.branch(loop.top)
    builder.position_at_end(loop.top)
    yield loop
    builder.branch(loop.top)
    builder.position_at_end(loop.end)


def below(limit: Value | int, step: Value | int = 1) -> Iterator[Value]:
    """`range(0, limit, step)`."""
    counter = Variable(0)
    with forever() as loop:
        index = counter.value
        loop.stop_if(index >= limit)
        yield index
        counter.value = index + step


def set_bits(mask: Value) -> Iterator[Value]:
    """The positions of a mask's ones, lowest first."""
    remaining = Variable(mask)
    with forever() as loop:
        rest = remaining.value
        loop.stop_if(rest == 0)
        yield trailing_zeros(rest)
        remaining.value = rest & rest - 1


def give(result: Number = 0) -> None:
    """Return from the routine."""
    builder = BUILDER.get()
    builder.ret(as_value(result, Type("u", builder.function.ftype.return_type.width)).llvm)
    builder.position_at_end(builder.append_basic_block())


def give_if(condition: Value, result: Number = 0) -> None:
    with when(condition):
        give(result)


def call_address(function: Value, result: Type, *arguments: Value) -> Value:
    builder = BUILDER.get()
    signature = ir.FunctionType(result.llvm(), [argument.llvm.type for argument in arguments])
    callee = builder.inttoptr(function.llvm, ir.PointerType(signature))
    return Value(builder.call(callee, [argument.llvm for argument in arguments]), result)


def call_c(name: str, result: Type, *arguments: Value) -> Value:
    return Value(call_symbol(name, result.llvm(), *(argument.llvm for argument in arguments)), result)


def with_rounding(mode: str, compute: Callable[..., Value], *operands: Value) -> Value:
    """Compute under the host's rounding mode "rz", "rn", "rp" or "rm"."""
    if mode == "rn":
        return compute(*operands)
    builder = BUILDER.get()

    def pinned(value: Value) -> Value:
        # LLVM believes arithmetic free to move, but not across an opaque use of its operands' and result's memory.
        slot = _stack_slot(value.llvm.type)
        builder.store(value.llvm, slot)
        builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r,~{memory}", [slot], side_effect=True)
        return Value(builder.load(slot), value.type)

    def set_mode(name: str) -> None:
        call_symbol("llvm.set.rounding", ir.VoidType(), constant(("rz", "rn", "rp", "rm").index(name), U32).llvm)

    set_mode(mode)
    result = pinned(compute(*map(pinned, operands)))
    set_mode("rn")
    return result
