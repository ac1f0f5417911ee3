"""Turns one kernel into a flat list of steps: names become offsets and addresses, and calls are expanded in place."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from ptoc.emulator import addresses
from ptoc.emulator.operands import Form, Resolved, Shape, Unreadable, group, integer, literal, split
from ptoc.emulator.syntax import NAME, TYPE_BITS, Body, Declaration, Function, Instruction, Label, Module

_MAX_STEPS = 2_000_000
_MAX_DEPTH = 300  # of braces and calls together
_CAPACITY = {"shared": 227 << 10, "local": 512 << 10, "param": 32764, "const": 64 << 10, "global": 1 << 32}
_SUM = re.compile(rf"({NAME}|\w+)\s*(?:\+\s*(-?\s*\w+)|(-\s*\w+))?", re.A)
# Operands that decide what code a handler holds, by the start of the opcode.
_FIXED = {"cp.async.ca": 2, "cp.async.cg": 2, "lop3": 4}


class Register(NamedTuple):
    operand: Resolved


@dataclass
class Symbol:
    """A variable in memory. Its address is within its state space."""

    declaration: Declaration
    space: str
    address: int
    content: bytes = b""  # what a constant or global variable starts with; zeros follow

    @property
    def size(self) -> int:
        return max(self.declaration.size, len(self.content))

    @property
    def generic_address(self) -> int:
        return self.address + addresses.window_start(addresses.WINDOWS.get(self.space, 0))


@dataclass
class Target:
    step: int = -1
    table: tuple[str, ...] = ()


@dataclass(slots=True)
class Step:
    origin: Instruction
    form: Form
    words: tuple[int, ...]
    guard: Resolved | None = None
    target: Target | None = None
    counted: bool = True  # False for what the emulator adds


@dataclass
class Kernel:
    module: Module
    function: Function
    steps: list[Step] = field(default_factory=list)
    symbols: list[Symbol] = field(default_factory=list)
    register_names: dict[int, str] = field(default_factory=dict)
    register_bytes: int = 64  # the first word is a predicate that is always true
    ends: dict[str, int] = field(
        default_factory=lambda: {"shared": addresses.SHARED_START, "local": 0, "param": 0, "const": 0}
    )
    dynamic_shared_start: int = 0

    def in_space(self, space: str) -> list[Symbol]:
        return [symbol for symbol in self.symbols if symbol.space == space]

    def reserve_register(self, size: int) -> int:
        offset = self.register_bytes + -self.register_bytes % min(size, 64)
        self.register_bytes = offset + size
        return offset


class _Scope:
    def __init__(self, parent: _Scope | None) -> None:
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.declared: dict[str, Declaration] = {}
        self.numbered: dict[str, Declaration] = {}
        self.bound: dict[str, Register | Symbol | Target] = {}
        self.operands: dict[str, Resolved] = {}

    def declare(self, declaration: Declaration) -> None:
        (self.declared if declaration.numbered is None else self.numbered)[declaration.name] = declaration

    def declaration_of(self, name: str) -> Declaration | None:
        if name in self.declared:
            return self.declared[name]
        for cut in range(max(len(name.rstrip("0123456789")), len(name) - 9), len(name)):
            if (family := self.numbered.get(name[:cut])) and int(name[cut:]) < (family.numbered or 0):
                return family
        return None


class _Frame(NamedTuple):
    callers: tuple[str, ...]
    end: Target | None  # where `ret` goes; None in the kernel itself


def decode(module: Module, function: Function) -> Kernel:
    return _Decoder(module, function).kernel


class _Decoder:
    def __init__(self, module: Module, function: Function) -> None:
        self.module, self.kernel = module, Kernel(module, function)
        # Without recursion a thread is in a function at most once, so all its expansions share their variables.
        self.storage: dict[tuple[int, str], Register | Symbol] = {}
        self.globals = _Scope(None)
        for declaration in module.variables:
            self.globals.declare(declaration)
        scope = _Scope(self.globals)
        for declaration in function.parameters:
            if declaration.space != "param" or not declaration.size:
                raise module.error("a kernel's parameter must be a .param of known size", declaration.position)
            scope.bound[declaration.name] = self.place(declaration, "param")
        self.place_dynamic_shared()
        self.expand(function.body or [], scope, _Frame((function.name,), None))
        self.emit(Instruction(function.position, None, "exit", "", ()), "exit", [], counted=False)

    def place_dynamic_shared(self) -> None:
        """It follows the static variables, so those are placed first: all that the kernel's code mentions."""
        if any(each.space == "shared" and each.elements is not None for each in self.module.variables):
            mentioned = {name for item in self.reachable() if isinstance(item, Instruction) for name in _names(item)}
        else:
            mentioned = set()
        variables = [each for each in self.module.variables if each.name in mentioned or each.elements is None]
        variables += [item for item in self.reachable() if isinstance(item, Declaration)]
        shared = [each for each in variables if each.space == "shared"]
        for declaration in shared:
            if declaration.elements is not None:
                self.allocate(declaration, declaration.name)
        end = self.kernel.ends["shared"]
        alignment = max((each.alignment for each in shared if each.elements is None), default=1)
        self.kernel.dynamic_shared_start = end + -end % alignment

    def reachable(self) -> list[Declaration | Instruction | Label]:
        """Everything in the kernel and in the functions that it calls."""
        items: list[Declaration | Instruction | Label] = []
        bodies, seen = [self.kernel.function.body or []], set()
        while bodies:
            for item in bodies.pop():
                if isinstance(item, list):
                    bodies.append(item)
                    continue
                items.append(item)
                if isinstance(item, Instruction) and item.opcode.startswith("call"):
                    callees = [name for name in _names(item) if name in self.module.functions and name not in seen]
                    seen.update(callees)
                    bodies += [self.module.functions[name].body or [] for name in callees]
        return items

    def place(self, declaration: Declaration, space: str) -> Symbol:
        kernel, symbol = self.kernel, Symbol(declaration, space, 0)
        kernel.symbols.append(symbol)
        self.storage[declaration.position, declaration.name] = symbol
        if space == "global":
            window = addresses.FIRST_ARRAY + len(kernel.function.parameters) + len(kernel.in_space(space)) - 1
            symbol.address = addresses.window_middle(window)
        if declaration.initializer:
            try:
                symbol.content = self.initial_bytes(declaration)
            except (Unreadable, OverflowError, RecursionError) as problem:
                raise self.module.error(
                    f"cannot initialise {declaration.name}: {problem}", declaration.position
                ) from None
        if space == "shared" and declaration.elements is None:
            symbol.address = kernel.dynamic_shared_start
        elif space != "global":
            symbol.address = kernel.ends[space] + -kernel.ends[space] % declaration.alignment
            kernel.ends[space] = symbol.address + symbol.size
        used = kernel.ends.get(space, symbol.size) - addresses.SHARED_START * (space == "shared")
        if used > _CAPACITY[space]:
            cause = f"{declaration.name} brings {space} memory to {used} bytes; the most is {_CAPACITY[space]}"
            raise self.module.error(cause, declaration.position)
        return symbol

    def initial_bytes(self, declaration: Declaration) -> bytes:
        content, bits = bytearray(), TYPE_BITS[declaration.type]
        for item in re.findall(r"[^\s,{}][^,{}]*", declaration.initializer):
            generic = "generic" in item
            shape, words = self.simple(re.sub(r"generic\s*\((.*?)\)", r"\1", item).strip(), self.globals, generic)
            if shape.kind not in ("int", "f32", "f64"):
                raise Unreadable(f"{item} is not a number or an address")
            encoded = words[0].to_bytes(8, "little")
            if declaration.type in ("f32", "f64") and shape.kind != declaration.type:
                (number,) = struct.unpack_from({"int": "<q", "f32": "<f", "f64": "<d"}[shape.kind], encoded)
                encoded = struct.pack("<f" if bits == 32 else "<d", number)
            content += encoded[: bits // 8]
        return bytes(content)

    def allocate(self, declaration: Declaration, name: str) -> Register | Symbol:
        key = declaration.position, name
        if key not in self.storage:
            if declaration.space == "reg":
                bits = TYPE_BITS[declaration.type]
                offset = self.kernel.reserve_register(4 if bits == 1 else 4 * max(bits, 32))
                self.kernel.register_names[offset] = name
                self.storage[key] = Register((Shape("pred") if bits == 1 else Shape("reg", bits), (offset,)))
            else:  # the parameters of a call live in the thread's own memory
                space = "local" if declaration.space == "param" else declaration.space
                self.place(declaration._replace(name=name), space)
        return self.storage[key]

    def look_up(self, name: str, innermost: _Scope) -> Register | Symbol | Target | None:
        scope: _Scope | None = innermost
        while scope:
            if name not in scope.bound and (declaration := scope.declaration_of(name)):
                scope.bound[name] = self.allocate(declaration, name)
            if name in scope.bound:
                return scope.bound[name]
            scope = scope.parent
        return None

    def label(self, name: str, scope: _Scope) -> Target:
        if not isinstance(target := self.look_up(name, scope), Target):
            raise Unreadable(f"there is no label {name}")
        return target

    def expand(self, body: Body, parent: _Scope, frame: _Frame) -> None:
        scope = _Scope(parent)
        for item in body:
            if isinstance(item, Label):
                if item.name in scope.bound:
                    raise self.module.error(f"the label {item.name} is defined twice", item.position)
                scope.bound[item.name] = Target(table=item.targets)
        for item in body:
            if isinstance(item, Instruction):
                try:
                    self.instruction(item, scope, frame)
                except Unreadable as problem:
                    raise self.module.error(str(problem), item.position) from None
            elif isinstance(item, Declaration):
                scope.declare(item)
                scope.operands.pop(item.name, None)
            elif isinstance(item, Label):
                self.label(item.name, scope).step = len(self.kernel.steps)
            else:
                self.expand(item, scope, frame)

    def emit(
        self,
        origin: Instruction,
        opcode: str,
        operands: list[Resolved],
        guard: Resolved | None = None,
        target: Target | None = None,
        counted: bool = True,
    ) -> None:
        if len(self.kernel.steps) >= _MAX_STEPS:
            raise self.module.error(f"the kernel has over {_MAX_STEPS} instructions", origin.position)
        shape, words = group("", operands)
        self.kernel.steps.append(Step(origin, Form(opcode, shape.items), words, guard, target, counted))

    def instruction(self, origin: Instruction, scope: _Scope, frame: _Frame) -> None:
        opcode, texts = origin.opcode, split(origin.operands)
        name = opcode.partition(".")[0]
        guard = self.simple(origin.guard, scope) if origin.guard else None
        if guard and guard[0].kind not in ("pred", "not"):
            raise Unreadable(f"{origin.guard} is not a predicate")
        if opcode in ("bra", "bra.uni") and len(texts) == 1:
            self.emit(origin, "bra", [], guard, self.label(texts[0], scope))
        elif opcode in ("brx.idx", "brx.idx.uni") and len(texts) == 2:
            index = self.simple(texts[0], scope)
            for number, label in enumerate(self.label(texts[1], scope).table):
                self.emit(origin, "@case", [index, integer(number)], guard, self.label(label, scope), number == 0)
            self.emit(origin, "trap", [], guard)
        elif opcode in ("ret", "ret.uni") and not texts:
            self.emit(origin, "bra" if frame.end else "exit", [], guard, frame.end)
        elif opcode in ("call", "call.uni"):
            self.call(origin, texts, guard, scope, frame)
        elif name in ("bra", "brx", "ret", "call"):
            raise Unreadable(f"{name} has the wrong modifiers or operands")
        else:
            if name in ("ld", "st") and ".param" in opcode and self.is_call_parameter(texts, scope, frame):
                opcode = re.sub(r"\.param(::func)?", ".local", opcode)
            generic = "[" in origin.operands and not re.search(r"\.(shared|local|param|const)", opcode)
            operands = [scope.operands.get(text) or self.operand(text, scope, generic) for text in texts]
            for prefix, at in _FIXED.items():
                if opcode.startswith(prefix) and at < len(operands) and operands[at][0].kind == "int":
                    operands[at] = Shape("fixed", operands[at][1][0]), ()
            self.emit(origin, opcode, operands, guard)

    def is_call_parameter(self, texts: list[str], scope: _Scope, frame: _Frame) -> bool:
        base = next((_SUM.match(text[1:].lstrip()) for text in texts if text.startswith("[")), None)
        symbol = self.look_up(base[1], scope) if base else None
        return symbol.space == "local" if isinstance(symbol, Symbol) else False

    def call(self, origin: Instruction, texts: list[str], guard: Resolved | None, scope: _Scope, frame: _Frame) -> None:
        results = split(texts.pop(0)[1:-1]) if texts and texts[0].startswith("(") else []
        name = texts[0] if texts else ""
        arguments = split(texts[1][1:-1]) if len(texts) > 1 else []
        function = self.module.functions.get(name)
        if function is None or function.is_entry:
            raise Unreadable(f"{name} is not a .func; the emulator does not support calls through pointers")
        if len(arguments) != len(function.parameters) or len(results) != len(function.results):
            raise Unreadable(f"this call does not match the parameters of {name}")
        if function.body is None:
            self.emit(origin, f"@extern.{name}", [], guard)
            return
        if name in frame.callers or scope.depth > _MAX_DEPTH:
            raise Unreadable(f"the emulator does not support recursion, or calls nested as deep as this of {name}")
        inner, end, after = _Scope(self.globals), Target(), Target()
        inner.depth = scope.depth + 1
        if guard:
            opposite = Shape("pred" if guard[0].kind == "not" else "not"), guard[1]
            self.emit(origin, "bra", [], opposite, after, counted=False)
        copies_back = []
        for index, (formal, actual) in enumerate(zip(function.results + function.parameters, results + arguments)):
            if formal.space == "param" and isinstance(symbol := self.look_up(actual, scope), Symbol):
                inner.bound[formal.name] = symbol
                continue
            # Anything else is passed by copying.
            inner.declare(formal)
            move = "mov.pred" if formal.type == "pred" else f"mov.b{TYPE_BITS[formal.type]}"
            own = self.operand(formal.name if formal.space == "reg" else f"[{formal.name}]", inner, False)
            if index < len(results):
                opcode = move if formal.space == "reg" else move.replace("mov", "ld.local")
                copies_back.append((opcode, [self.simple(actual, scope), own]))
            else:
                opcode = move if formal.space == "reg" else move.replace("mov", "st.local")
                self.emit(origin, opcode, [own, self.simple(actual, scope)], counted=False)
        self.expand(function.body, inner, _Frame((*frame.callers, name), end))
        end.step = len(self.kernel.steps)
        for opcode, operands in copies_back:
            self.emit(origin, opcode, operands, counted=False)
        after.step = len(self.kernel.steps)

    def operand(self, text: str, scope: _Scope, generic: bool) -> Resolved:
        if text.startswith("["):
            first, *rest = split(text[1:-1]) or [""]
            base, offset = self.sum(first)
            parts = [self.simple(base, scope, generic), integer(offset)]
            return group("address", parts + [self.operand(item, scope, generic) for item in rest])
        if text.startswith("{"):
            return group("vector", [self.simple(item, scope) for item in split(text[1:-1])])
        if "|" in text:
            return group("pair", [self.simple(item.strip(), scope) for item in text.split("|", 1)])
        scope.operands[text] = self.simple(text, scope)
        return scope.operands[text]

    def sum(self, text: str) -> tuple[str, int]:
        """The parts of `base+offset`."""
        match = _SUM.fullmatch(text)
        offset = literal(match[2] or match[3] or "0") if match else None
        if not match or not offset or offset[0].kind != "int":
            raise Unreadable(f"cannot read {' '.join(text.split())[:60]!r} as an operand")
        return match[1], offset[1][0]

    def simple(self, text: str, scope: _Scope, generic: bool = False) -> Resolved:
        """A register, a literal or a variable's address."""
        found = self.look_up(text, scope)
        if isinstance(found, Register):
            return found.operand
        if number := literal(text):
            return number
        if text.startswith("!"):
            found = self.look_up(text[1:].lstrip(), scope)
            if not isinstance(found, Register) or found.operand[0].kind != "pred":
                raise Unreadable(f"{text[1:]} is not a predicate")
            return Shape("not"), found.operand[1]
        if found is None and re.fullmatch(r"_|%\w+(\.[xyz])?", text, re.A):
            return Shape(text), ()  # the handler knows the special registers
        name, offset = self.sum(text)
        if not isinstance(symbol := self.look_up(name, scope), Symbol):
            raise Unreadable(f"{name} is not a declared register or variable")
        return integer((symbol.generic_address if generic else symbol.address) + offset)


def _names(instruction: Instruction) -> list[str]:
    return re.findall(NAME, instruction.operands)
