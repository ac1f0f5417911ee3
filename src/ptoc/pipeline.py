"""The compiler, from a front end's IR to PTX."""

from __future__ import annotations

import os

from ptoc.backends.ptx import emit
from ptoc.compiled import Binary
from ptoc.errors import Error
from ptoc.ir import Function, Space, to_text, verify
from ptoc.options import Options
from ptoc.passes.edges import split_edges
from ptoc.passes.expand import expand
from ptoc.passes.layouts import assign_layouts
from ptoc.passes.lift import lift
from ptoc.passes.plan import choose_warps, plan
from ptoc.passes.rings import build_rings
from ptoc.passes.simplify import simplify
from ptoc.passes.slicing import slice_loops
from ptoc.passes.slots import colour_slots, peak
from ptoc.passes.spills import spill_tiles
from ptoc.passes.sync import place_barriers
from ptoc.targets import KIB, WARP_SIZE

MIN_ROOM = 2 * KIB


def compile_function(function: Function, options: Options, keep_ir: bool = False) -> Binary:
    function = _checked(simplify(_checked(function), options.strict))
    function = _checked(lift(function, options))
    function = _checked(slice_loops(function, options))
    function = _checked(simplify(expand(function, options), options.strict))
    limit = room = options.hardware.shared_bytes
    while True:
        lowered, threads = _lower(function, options, room)
        slots = colour_slots(lowered, Space.SHARED)
        if peak(slots) <= limit:
            break
        # A plan that ends over budget is tried again, with less room for each ring, product and exchange.
        largest = max(slots, key=lambda slot: slot.bytes)
        room = min(room * 7 // 8, max(largest.bytes - (peak(slots) - limit), room // 2))
        if room < MIN_ROOM:
            raise Error(
                f"{function.name} needs {peak(slots)} bytes of shared memory ({largest.bytes} for the {largest.name}), "
                f"and {options.hardware.name} has {limit}; use smaller tiles"
            )
    local_bytes = peak(colour_slots(lowered, Space.LOCAL))
    lowered = _checked(place_barriers(lowered))
    ptx, entry, parameters = emit(lowered, options, threads, local_bytes)
    rings = [op.attrs["ring"] for op in lowered.body.walk() if op.name == "ring"]
    return Binary(
        ptx,
        entry,
        options.hardware.name,
        parameters,
        threads,
        peak(slots),
        rings[0] if rings else None,
        tuple(slots),
        tuple(dict.fromkeys(lowered.notes)),
        to_text(lowered) if keep_ir else "",
    )


def _lower(function: Function, options: Options, room: int) -> tuple[Function, int]:
    """From immutable tiles to threads, buffers and time."""
    function = _checked(plan(function, options, room))
    warps = choose_warps(function, options)
    function = _checked(assign_layouts(function, options, warps, room))
    function = _checked(build_rings(function, options, warps * WARP_SIZE, room))
    function = _checked(split_edges(function))
    return _checked(spill_tiles(function, warps * WARP_SIZE)), warps * WARP_SIZE


def _checked(function: Function) -> Function:
    if os.environ.get("PTOC_VERIFY"):
        verify(function)
    return function
