"""Counts the turns of a loop from the test at its end.

A loop that would end only after its index had wrapped all the way round is taken never to end.
"""

from __future__ import annotations

from typing import NamedTuple

from ptoc.ir import Builder, Value
from ptoc.ir.facts import interval, polynomial
from ptoc.ir.polynomial import Polynomial
from ptoc.ir.prover import at_most
from ptoc.isa.dtypes import i64
from ptoc.passes.lift.inductions import Inductions

# With a longer constant step, wrapping round is within a program's reach.
MAX_STEP = 1 << 40
MAX_STEP_IN_32_BITS = 1 << 12


class Test(NamedTuple):
    """small < large, or small != large."""

    small: Polynomial
    large: Polynomial
    kind: str  # "signed", "unsigned" or "ne"

    @staticmethod
    def of(condition: Value) -> Test | None:
        op = condition.made_by("lt", "le", "gt", "ge", "ne")
        if op is None or not op.operands[0].dtype.is_integer:
            return None
        small, large = map(polynomial, reversed(op.operands) if op.name in ("gt", "ge") else op.operands)
        return Test(small, large + int(op.name in ("le", "ge")), "ne" if op.name == "ne" else op.operands[0].dtype.kind)

    @property
    def gap(self) -> Polynomial:
        return self.large - self.small

    @property
    def is_ordered(self) -> bool:
        """Whether the sides compare as whole numbers do. Those with a part in common are addresses in one array."""
        if self.kind != "unsigned" or set(self.small.atoms) & set(self.large.atoms):
            return True
        return at_most(0, self.small) and at_most(0, self.large)

    @property
    def is_plain(self) -> bool:
        """Whether the sign of the gap, computed in 64 bits, decides the test."""
        low, high = interval(self.gap)
        return self.kind == "ne" or (self.is_ordered and i64.limits[0] <= low and high <= i64.limits[1])


def count_trips(b: Builder, again: Value, inductions: Inductions, guard: Value | None) -> Value | None:
    """The trips of a loop that repeats while `again` holds, and is skipped unless `guard` does; None if unknown."""
    if (divergence := _divergence(again, inductions)) is None:
        return _count(b, again, inductions, guard)
    running, stays = divergence
    if (turns := _count(b, stays, inductions, None)) is None:
        return None
    inductions.masks[running] = turns
    if turns.shape or not inductions.first[running].constant:
        longest = b.reduce("max", b.select(inductions.first[running], turns, 1), 0)
        turns = b.reshape(longest, ())
    return turns if guard is None else b.select(guard, turns, 0)


def _divergence(again: Value, inductions: Inductions) -> tuple[Value, Value] | None:
    """Of a loop that runs until its last PE leaves: the mask of those still in it, and the test that keeps each."""
    reshape = again.made_by("reshape")
    reduction = reshape and reshape.operands[0].made_by("reduce")
    both = reduction and reduction.attrs["kind"] == "or" and reduction.operands[0].made_by("and")
    for running, stays in (both.operands, both.operands[::-1]) if both else ():
        if both and inductions.next.get(running) is both.result and len(running.shape) == 1:
            return running, stays
    return None


def _count(b: Builder, again: Value, inductions: Inductions, guard: Value | None) -> Value | None:
    if (test := Test.of(again)) is None:
        return None
    (small, some), (large, others) = map(inductions.unwrapped, test[:2])
    rising, falling = inductions.line(small), inductions.line(large)
    if rising is None or falling is None:
        return None
    step, first = rising[0] - falling[0], Test(rising[1], falling[1], test.kind)
    if test.kind == "ne" and not at_most(0, step):
        step, first = -step, Test(first.large, first.small, "ne")
    if not step.terms or not at_most(0, step) or step.offset > MAX_STEP:
        return None
    if narrow := some | others:
        if not (first.is_plain and at_most(step, MAX_STEP_IN_32_BITS) and len(narrow) == 1):
            return None
        del inductions.wrapping[narrow.pop()]

    def turns_to_close(gap: Polynomial) -> Value:
        divisor = b.map("max", step.build(b), 1)  # a step of zero either ends the loop at once or never
        return b.map("floordiv", b.add((gap - 1).build(b), divisor), divisor)

    if guard is not None and at_most(1, step) and _is_test_of_turn_before(guard, first, step):
        return turns_to_close(first.gap + step)
    repeats = b.map("max", turns_to_close(first.gap), 0)
    if not first.is_plain:
        if (repeats_at_all := inductions.replay(b.const(0))(again)) is None:
            return None
        repeats = b.select(repeats_at_all, repeats, 0)
    return b.add(repeats, 1) if guard is None else b.select(guard, b.add(repeats, 1), 0)


def _is_test_of_turn_before(guard: Value, first: Test, step: Polynomial) -> bool:
    """Whether guard and test together make a loop that tests at its top."""
    test = Test.of(guard)
    if test is None or not test.is_plain or not first.is_ordered:
        return False
    gap = first.gap + step
    if test.kind == "ne":
        return gap in (test.gap, -test.gap) and (first.kind == "ne" or at_most(0, gap))
    return gap == test.gap
