"""The compiler, from a front end's IR to PTX. With PTOC_VERIFY set, the IR is verified after every pass."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ptoc.backends.ptx import emit
from ptoc.compiled import Binary, Slot, peak
from ptoc.errors import Error
from ptoc.ir import Function, Space, to_text, verify
from ptoc.options import MAX_WARPS, Options
from ptoc.passes import hopper
from ptoc.passes.edges import split_edges
from ptoc.passes.expand import expand
from ptoc.passes.layouts import assign_layouts
from ptoc.passes.lift import lift
from ptoc.passes.plan import check_length, choose_warps, plan
from ptoc.passes.records import lower_records
from ptoc.passes.rings import build_rings, fetched_loops
from ptoc.passes.simplify import simplify
from ptoc.passes.slicing import slice_loops
from ptoc.passes.slots import colour_slots
from ptoc.passes.spills import spill_tiles
from ptoc.passes.sync import place_barriers
from ptoc.targets import KIB, WARP_SIZE, WARPGROUP

MIN_ROOM = 2 * KIB


@contextmanager
def _without_collection() -> Iterator[None]:
    """Passes make many objects and free few, so that Python's collector would only waste time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collection()
def compile_function(function: Function, options: Options, keep_ir: bool = False) -> Binary:
    function = _checked(simplify(_checked(function), options.strict))
    function, options = lower_records(function, options)
    function = _checked(lift(_checked(function), options))
    function = _checked(slice_loops(function, options))
    function = _checked(simplify(expand(function, options), options.strict))
    function, threads, slots = _lower_to_fit(function, options)
    local_bytes = peak(colour_slots(function, Space.LOCAL))
    function = _checked(place_barriers(hopper.place_fences(function)))
    binary = emit(function, options.hardware, threads, slots, local_bytes)
    return replace(binary, ir=to_text(function)) if keep_ir else binary


def _lower(function: Function, options: Options, room: int) -> tuple[Function, int]:
    """From immutable tiles to threads, buffers and time. `room` limits the shared memory of any one buffer or ring."""
    function = _checked(plan(function, options, room))
    warps = choose_warps(function, options)
    check_length(function, warps)
    function = _checked(assign_layouts(function, options, warps, room, hopper.sendable_stores(function, options, room)))
    function = _checked(_feed_loops(function, options, warps, room))
    function = _checked(split_edges(function))
    function = _checked(spill_tiles(function, warps * WARP_SIZE))
    return _checked(hopper.overlap_products(function, options, warps)), warps * WARP_SIZE


def _feed_loops(function: Function, options: Options, warps: int, room: int) -> Function:
    threads = warps * WARP_SIZE
    if options.uses("roles") and (fed := fetched_loops(function, options, threads)):
        walking = hopper.send_stores(hopper.walk_grid(function, options, fed))
        split = hopper.split_roles(build_rings(walking, options, threads, room))
        if split is not None and warps + WARPGROUP <= MAX_WARPS:
            return split
        function.note("roles", "there is no producer warpgroup: it could not find its tiles alone, or has no room")
        options = replace(options, without=(*options.without, "roles"))
    return build_rings(hopper.send_stores(function), options, threads, room)


def _lower_to_fit(function: Function, options: Options) -> tuple[Function, int, list[Slot]]:
    """A plan that ends over budget is tried again, with less room for each ring, product and exchange."""
    limit = room = options.hardware.shared_bytes
    while True:
        lowered, threads = _lower(replace(function, notes=list(function.notes)), options, room)
        slots = colour_slots(lowered, Space.SHARED)
        if peak(slots) <= limit:
            return lowered, threads, slots
        largest = max(slots, key=lambda slot: slot.bytes)
        room = min(room * 7 // 8, max(largest.bytes - (peak(slots) - limit), room // 2))
        if room < MIN_ROOM:
            raise Error(
                f"{function.name} needs {peak(slots)} bytes of shared memory ({largest.bytes} for the {largest.name}), "
                f"and {options.hardware.name} has {limit}; use smaller tiles"
            )


def _checked(function: Function) -> Function:
    if os.environ.get("PTOC_VERIFY"):
        verify(function)
    return function
