"""Stopping the machine from anywhere in native code."""

from __future__ import annotations

from ptoc.emulator.machine.state import Finding, Machine, Warp
from ptoc.emulator.native.control import call_c, when
from ptoc.emulator.native.jit import routine
from ptoc.emulator.native.values import U32, U64, Number, Value, constant, text, trailing_zeros


def escape(machine: Machine) -> None:
    """Leave `scheduler.run` at once. Native code holds nothing that would need releasing."""
    call_c("_longjmp", U32, machine.escape.address, constant(1, U32))


@routine(Finding, Warp, U32, U64, U64, U64, U64, U64)
def describe(
    finding: Finding, warp: Warp, lane: Value, kind: Value, template: Value, place: Value, first: Value, second: Value
) -> None:
    finding.set(kind=kind, template=template, place=place)
    finding.set(cluster=warp.cluster.number, thread=warp.first_thread + lane, pc=warp.current)
    finding.values[0], finding.values[1] = first, second


def fail(
    warp: Warp, lane: Number, kind: str, template: str, place: Number = 0, first: Number = 0, second: Number = 0
) -> None:
    """`template` follows the thread's name in the message, and may mention {place}, {0} and {1}."""
    describe(warp.machine.finding, warp, lane, text(kind), text(template), place, first, second)
    escape(warp.machine)


def fail_if(warp: Warp, lanes: Value, kind: str, template: str, *details: Number) -> None:
    """Blame the first of `lanes`, if there is any. Details that are vectors give that lane's element."""
    with when(lanes):
        lane = trailing_zeros(lanes)
        fail(warp, lane, kind, template, *(d[lane] if isinstance(d, Value) and d.length else d for d in details))
