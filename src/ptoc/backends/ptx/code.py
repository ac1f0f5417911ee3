"""PTX instructions as objects, collected in scopes that follow the loops and branches.

A pure instruction is made once, and placed outside every loop that leaves its operands alone. So the code that writes
an access may spell out its address in full each time, and still find only the part that changes inside the loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ptoc.errors import Location
from ptoc.isa.dtypes import DType, boolean

Register = str
Number = Register | int

PREFIXES = {"pred": "%p", "b16": "%h", "b32": "%r", "b64": "%d"}


class Address(NamedTuple):
    base: str
    offset: int = 0
    coordinates: tuple[Number, ...] = ()  # of a box, if the base is a tensor map


Operand = Number | Address | tuple[Number, ...]  # a plain tuple is a vector


class Instruction(NamedTuple):
    opcode: str  # or a label, with its colon
    result: Register | tuple[Register, ...] | None = None
    operands: Sequence[Operand] = ()
    guard: Register | None = None  # "!" before it negates
    location: Location | None = None
    is_removable: bool = False  # if nothing reads its result


def register_class(dtype: DType) -> str:
    """An 8-bit value lies in a 16-bit register, whose high bits mean nothing."""
    return "pred" if dtype is boolean else f"b{max(dtype.bits, 16)}"


class _Scope(NamedTuple):
    instructions: list[Instruction]
    keys: list[Hashable]


class Code:
    def __init__(self) -> None:
        self.location: Location | None = None
        self.counts: Counter[str] = Counter()
        self.scopes = [_Scope([], [])]
        self.loops: list[int] = []  # the depths of the scopes that repeat
        self.depths: dict[Operand, int] = {}  # of the scope that sets each register
        self.known: dict[Hashable, Any] = {}
        self.makers: dict[Operand, Instruction] = {}  # of the registers that pure instructions set
        self.labels = 0

    @property
    def instructions(self) -> list[Instruction]:
        return self.scopes[-1].instructions

    def register(self, kind: str, depth: int | None = None) -> Register:
        self.counts[kind] += 1
        register = f"{PREFIXES[kind]}{self.counts[kind]}"
        self.depths[register] = len(self.scopes) - 1 if depth is None else depth
        return register

    def label(self, hint: str) -> str:
        self.labels += 1
        return f"${hint}{self.labels}"

    def emit(
        self,
        opcode: str,
        result: Register | tuple[Register, ...] | None = None,
        *operands: Operand,
        guard: Register | bool = True,
        is_removable: bool = False,
    ) -> None:
        if guard is not False:
            condition = None if guard is True else guard
            self.instructions.append(Instruction(opcode, result, operands, condition, self.location, is_removable))

    def placed(self, opcode: str, kind: str, *operands: Operand) -> Register:
        """An instruction that stays where it is, because it reads memory, other lanes or a register that changes."""
        register = self.register(kind)
        self.emit(opcode, register, *operands, is_removable=True)
        return register

    def pure(self, opcode: str, kind: str, *operands: Operand) -> Register:
        return self.known.get((opcode, operands)) or self._make(opcode, kind, 0, operands)

    def once(self, key: Hashable, make: Callable[[], Number]) -> Number:
        """Remembers a whole expression of pure instructions, to save spelling it out again."""
        if key not in self.known:
            self.known[key] = make()
            self.scopes[-1].keys.append(key)
        return self.known[key]

    def pure_vector(self, opcode: str, kind: str, count: int, *operands: Operand) -> tuple[Register, ...]:
        return tuple(self.known.get((opcode, operands, count)) or self._make(opcode, kind, count, operands))

    def _make(self, opcode: str, kind: str, count: int, operands: tuple[Operand, ...]) -> Any:
        depth = len(self.scopes) - 1
        if self.loops:
            needed = max([self.depths.get(part, 0) for part in parts(operands)], default=0)
            depth = next((loop - 1 for loop in self.loops if loop > needed), depth)
        result = tuple([self.register(kind, depth) for _ in range(count)]) if count else self.register(kind, depth)
        key = (opcode, operands, count) if count else (opcode, operands)
        self.known[key] = result
        self.makers[result] = instruction = Instruction(opcode, result, operands, None, self.location, True)
        self.scopes[depth].instructions.append(instruction)
        self.scopes[depth].keys.append(key)
        return result

    def source(self, register: Number, opcode: str) -> Operand | None:
        """The operand from which a pure instruction with this opcode made a register."""
        maker = self.makers.get(register)
        return maker.operands[0] if maker is not None and maker.opcode == opcode else None

    def number(self, register: Number) -> int | None:
        """The bits that a register is known to hold."""
        maker = self.makers.get(register)
        held = maker.operands[0] if maker is not None and maker.opcode.startswith("mov.") else register
        return held if isinstance(held, int) else None

    def constant(self, bits: int, kind: str = "b32") -> Register:
        return self.pure(f"mov.{kind}", kind, bits)

    @contextmanager
    def scope(self, repeats: bool = False) -> Iterator[list[Instruction]]:
        """Collects instructions in a list of their own, for the caller to put between its labels."""
        outer_loops = self.loops
        self.loops = [*outer_loops, len(self.scopes)] if repeats else outer_loops
        self.scopes.append(scope := _Scope([], []))
        yield scope.instructions
        self.scopes.pop()
        self.loops = outer_loops
        for key in scope.keys:
            del self.known[key]

    def belong_here(self, registers: Sequence[Register]) -> None:
        """Says that the current scope sets these registers."""
        self.depths.update(dict.fromkeys(registers, len(self.scopes) - 1))

    def finish(self) -> list[Instruction]:
        """The instructions, without those whose results nothing reads."""
        kept, read = [], set[Number]()
        for instruction in reversed(self.instructions):
            _, result, operands, guard, _, is_removable = instruction
            if not is_removable or result in read or (type(result) is tuple and not read.isdisjoint(result)):
                kept.append(instruction)
                read.update(parts(operands))
                if guard:
                    read.add(guard.lstrip("!"))
        return kept[::-1]


def parts(operands: Sequence[Operand]) -> list[Number]:
    flat: list[Any] = []
    for operand in operands:
        if type(operand) is tuple:
            flat += operand
        elif type(operand) is Address:
            flat += (operand.base, *operand.coordinates)
        else:
            flat.append(operand)
    return flat
