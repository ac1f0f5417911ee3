"""A kernel that is ready to run: its steps as a table of handlers and their operands."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ptoc.emulator.decode import Kernel, decode
from ptoc.emulator.instructions.handler import handler_for
from ptoc.emulator.machine import scheduler
from ptoc.emulator.machine.state import ALL_LANES, Channel
from ptoc.emulator.native import jit
from ptoc.emulator.operands import Form, Unreadable
from ptoc.emulator.register_flow import forget_unused_results, watch_fragments
from ptoc.emulator.syntax import Function, Module, parse

_INSTRUCTION = np.dtype("u8, u8, u4, u4, u4, u4")  # as `state.Instruction`
_BULK = ("cp.async.bulk", "cp.reduce")
_FENCES = ("membar", *(f"fence.{word}" for word in ("sc", "acq", "release", "cta", "cluster", "gpu", "sys")))
_CHANNEL_USERS = {
    Channel.PROGRAM: ("",),
    Channel.COPY: ("cp.async.ca", "cp.async.cg", "cp.async.mbarrier"),
    Channel.PROXY_PROGRAM: ("wgmma", *_BULK),
    Channel.PROXY_COPY: ("cp.async.ca", "cp.async.cg"),
    Channel.PROXY_GLOBAL: _BULK,
    Channel.FENCED_NEAR: _FENCES,
    Channel.FENCED_FAR: _FENCES,
    Channel.BULK_READ: _BULK,
    Channel.BULK_WRITE: _BULK,
}


@dataclass(frozen=True)
class Program:
    kernel: Kernel
    table: np.ndarray
    words: np.ndarray
    scheduler: int  # the address of `scheduler.run`
    thread_channels: int  # a bit for each that its clocks need
    has_mbarriers: bool
    has_wgmma: bool
    uses_reserved_shared: bool


@lru_cache(maxsize=64)
def load(text: str, entry: str | None) -> Program:
    module = parse(text)
    kernel = decode(module, _find_entry(module, entry))
    forget_unused_results(kernel)
    watch_fragments(kernel)
    first_uses = {step.form: step.origin.position for step in reversed(kernel.steps)}
    forms = sorted(first_uses, key=first_uses.__getitem__)
    try:
        run, *addresses = jit.addresses_of([scheduler.run, *map(handler_for, forms)])
    except Unreadable as problem:
        raise module.error(problem.args[0], first_uses[problem.args[1]]) from None
    handlers: dict[Form, int] = dict(zip(forms, addresses))
    words = np.array([word for step in kernel.steps for word in step.words], np.uint64)
    rows, address = [], words.ctypes.data
    for pc, step in enumerate(kernel.steps):
        guard, negation = (step.guard[1][0], ALL_LANES * (step.guard[0].kind == "not")) if step.guard else (0, 0)
        target = step.target.step if step.target else pc
        rows.append((handlers[step.form], address, guard, negation, target, step.counted))
        address += 8 * len(step.words)

    def uses(*prefixes: str) -> bool:
        return any(form.opcode.startswith(prefixes) for form in forms)

    channels = sum(1 << channel for channel, prefixes in _CHANNEL_USERS.items() if uses(*prefixes))
    reserved = any(shape.kind.startswith("%reserved_smem") for form in forms for shape in form.shapes)
    return Program(
        kernel, np.array(rows, _INSTRUCTION), words, run, channels, uses("mbarrier"), uses("wgmma"), reserved
    )


def _find_entry(module: Module, name: str | None) -> Function:
    entries = {each.name: each for each in module.functions.values() if each.is_entry and each.body is not None}
    if name is None and len(entries) == 1:
        return next(iter(entries.values()))
    if name in entries:
        return entries[name]
    position = next((each.position for each in entries.values()), 0)
    if not entries:
        raise module.error("the PTX has no .entry", position)
    cause = "say which kernel to launch with entry=" if name is None else f"there is no kernel {name!r}"
    raise module.error(f"{cause}; the PTX has {', '.join(entries)}", position)
