"""Layouts: gives every tile its threads, and moves it through shared memory wherever two operations disagree.

`homes` finds the layout that suits each value, `demands` settles those in which it is computed, and `rewriting`
writes the result out. `memory`, `products` and `shapes` know the layouts of one kind of operation each.
"""

from __future__ import annotations

from ptoc.ir import Function, Op
from ptoc.options import Options
from ptoc.passes.layouts.demands import Demands
from ptoc.passes.layouts.homes import Homes
from ptoc.passes.layouts.rewriting import LayoutRewriter


def assign_layouts(function: Function, options: Options, warps: int, room: int, sendable: set[Op]) -> Function:
    """`room` is the most shared memory that one change of layout may take. TMA can make the `sendable` stores."""
    homes = Homes(function, options, warps)
    return LayoutRewriter(function, Demands(function, homes, sendable), room).run()
