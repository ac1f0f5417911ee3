"""Compiling routines, caching their machine code on disk, and linking it into this process."""

from __future__ import annotations

import hashlib
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import binding, ir

from ptoc.emulator.native.control import give
from ptoc.emulator.native.structs import Struct
from ptoc.emulator.native.values import BUILDER, U32, U64, Type, Value, as_value, call_symbol
from ptoc.storage import read_cached, write_cached

Kind = Type | type[Struct]

_CALLABLE: dict[str, Routine] = {}
_LOCK = threading.Lock()


def _type_of(kind: Kind) -> Type:
    return kind if isinstance(kind, Type) else U64


def _wrap(kind: Kind, llvm: ir.Value) -> Any:
    return Value(llvm, kind) if isinstance(kind, Type) else kind(Value(llvm, U64))


class Routine:
    """A native function, described by a Python one. Calling it emits a call."""

    def __init__(self, name: str, body: Callable[..., None], parameters: Sequence[Kind], result: Kind = U32) -> None:
        self.name, self.body, self.parameters, self.result = name, body, parameters, result

    def __call__(self, *arguments: Any) -> Any:
        values = [
            as_value(argument.address if isinstance(argument, Struct) else argument, _type_of(kind)).llvm
            for argument, kind in zip(arguments, self.parameters, strict=True)
        ]
        return _wrap(self.result, call_symbol(self.name, _type_of(self.result).llvm(), *values))

    def build(self) -> ir.Module:
        module = ir.Module()
        signature = ir.FunctionType(_type_of(self.result).llvm(), [_type_of(kind).llvm() for kind in self.parameters])
        function = ir.Function(module, signature, self.name)
        function.attributes.add("nounwind")
        stack, start = function.append_basic_block(), function.append_basic_block()
        ir.IRBuilder(stack).branch(start)
        builder = ir.IRBuilder(start)
        token = BUILDER.set(builder)
        try:
            self.body(*map(_wrap, self.parameters, function.args))
            give()
            builder.unreachable()
        finally:
            BUILDER.reset(token)
        return module


def routine(*parameters: Kind, result: Kind = U32) -> Callable[[Callable[..., None]], Routine]:
    """Compile a function once, for others to call. A plain Python function is expanded at each use instead."""

    def define(body: Callable[..., None]) -> Routine:
        name = f"{body.__module__.rpartition('.')[2]}.{body.__name__}"
        _CALLABLE[name] = Routine(name, body, parameters, result)
        return _CALLABLE[name]

    return define


class _Linker:
    def __init__(self) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        binding.initialize_native_asmparser()
        cpu, features = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
        target = binding.Target.from_default_triple()
        self.machine = target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")
        # JITLink keeps a routine's code and constants together. The older linker maps them one by one, and aborts
        # if an array of 2 GiB lies between them; but on Windows it is the only complete one.
        self.engine = binding.create_lljit_compiler(use_jit_link=sys.platform != "win32")
        self.libraries: list[Any] = []  # dropping one unloads its code
        self.addresses: dict[str, int] = {}
        # The emulator's source decides every routine's code, so a cached one needs no IR to be built.
        digest = hashlib.sha256(f"{binding.llvm_version_info} {target.triple} {cpu} {features}".encode())
        for path in sorted(Path(__file__).parents[1].rglob("*.py")):
            digest.update(path.read_bytes())
        self.version = digest.hexdigest()

    def compile(self, routine: Routine) -> bytes:
        """A line that names the routines it calls, then its object code."""
        source = routine.build()
        source.triple, source.data_layout = self.machine.triple, str(self.machine.target_data)
        module = binding.parse_assembly(str(source))
        module.verify()
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, binding.create_pass_builder(self.machine, binding.create_pipeline_tuning_options(1)))
        callees = " ".join(name for name in source.globals if name in _CALLABLE)
        return callees.encode() + b"\n" + self.machine.emit_object(module)

    def link(self, routines: Iterable[Routine]) -> None:
        library, pending = binding.JITLibraryBuilder().add_current_process(), list(routines)
        added: set[str] = set()
        while pending:
            routine = pending.pop()
            if routine.name in self.addresses:
                library.import_symbol(routine.name, self.addresses[routine.name])
            elif routine.name not in added:
                key = f"{self.version} {routine.name}"
                if (entry := read_cached("emulator", key)) is None:
                    write_cached("emulator", key, entry := self.compile(routine))
                callees, _, code = entry.partition(b"\n")
                library.add_object_img(code).export_symbol(routine.name)
                added.add(routine.name)
                pending += [_CALLABLE[name] for name in callees.decode().split()]
        if added:
            self.libraries.append(None)  # takes the name even if linking is interrupted
            self.libraries[-1] = linked = library.link(self.engine, f"library{len(self.libraries)}")
            self.addresses |= {name: linked[name] for name in added}


_linker = cache(_Linker)


def addresses_of(routines: Sequence[Routine]) -> list[int]:
    """Where each routine's code is, after loading or compiling whatever is missing."""
    with _LOCK:
        linker = _linker()
        linker.link([routine for routine in reversed(routines) if routine.name not in linker.addresses])
        return [linker.addresses[routine.name] for routine in routines]
