"""Arrays of aggregates: merges the accesses to neighbouring leaves, and says how well each layout serves."""

from __future__ import annotations

from ptoc.ir import Function
from ptoc.ir.arguments import arrays
from ptoc.passes.records.merging import Merger
from ptoc.passes.records.usage import note_usage

__all__ = ["merge_leaves"]


def merge_leaves(function: Function) -> Function:
    """It follows `simplify`, so that only the leaves that are needed are left."""
    stored = {name: spec.record for name, spec in arrays(function).items() if spec.record}
    if not stored:
        return function
    note_usage(function, stored)
    return Merger(function, {name: each.type for name, each in stored.items() if each.form == "AoS"}).run()
