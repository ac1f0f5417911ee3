"""Planning: the form that each product and sum takes, and how many warps run the block."""

from __future__ import annotations

from ptoc.ir import Function
from ptoc.options import Options
from ptoc.passes.plan.limits import check_length
from ptoc.passes.plan.products import shape_products
from ptoc.passes.plan.sums import defer_sums
from ptoc.passes.plan.warps import choose_warps

__all__ = ["check_length", "choose_warps", "plan"]


def plan(function: Function, options: Options, room: int) -> Function:
    """`room` is the most shared memory that the operands of one product may take."""
    function = shape_products(function, room, options.fast_math)
    return function if options.strict else defer_sums(function)
