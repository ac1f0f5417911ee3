"""The PTX emitter."""

from __future__ import annotations

from ptoc.backends.ptx.code import parts
from ptoc.backends.ptx.emitter import Emitter
from ptoc.backends.ptx.memory import local, shared
from ptoc.backends.ptx.printer import identifier, module_text
from ptoc.compiled import Parameter
from ptoc.ir import Function
from ptoc.options import Options


def emit(
    function: Function, options: Options, threads: int, local_bytes: int
) -> tuple[str, str, tuple[Parameter, ...]]:
    """The PTX, the name of its entry, and the parameters that it reads."""
    emitter = Emitter(function, options.hardware)
    emitter.block(function.body)
    instructions = emitter.code.finish()
    named = set(parts([operand for i in instructions if i.opcode[:3] in ("ld.", "mov") for operand in i.operands]))
    parameters = tuple(parameter for parameter in emitter.parameters if parameter.name in named)
    entry = f"{identifier(function.name)}_kernel"
    header = [
        f".extern .shared .align 1024 .b8 {shared.ARENA}[];" if shared.ARENA in named else "",
        f".visible .entry {entry}(",
        ",\n".join(f"    .param .u{parameter.dtype.bits} {parameter.name}" for parameter in parameters),
        ")",
        f".reqntid {threads}, 1, 1",
        ".minnctapersm 1",
    ]
    declarations = [f".local .align 16 .b8 {local.ARENA}[{local_bytes}];"] if local_bytes else []
    return module_text(options.hardware, header, declarations, emitter.code.counts, instructions), entry, parameters
