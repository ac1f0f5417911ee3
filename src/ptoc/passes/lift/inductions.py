"""Finds the integers that a loop carries but that follow from its counter alone."""

from __future__ import annotations

from ptoc.ir import Op, Value
from ptoc.ir.facts import polynomial
from ptoc.ir.ops import carried_in, carried_out
from ptoc.ir.polynomial import Polynomial
from ptoc.passes.lift.replay import Replay
from ptoc.passes.simplify import FoldingBuilder


class Inductions:
    """The closed forms of a loop that was just built by `b`, which stands right after it."""

    def __init__(self, b: FoldingBuilder, loop: Op) -> None:
        self.b = b
        self.depth = len(b.scopes)
        self.counter, *self.arguments = loop.blocks[0].args
        self.first = dict(zip(self.arguments, carried_in(loop)))
        self.next = dict(zip(self.arguments, carried_out(loop)))
        integers = [argument for argument in self.arguments if argument.dtype.is_integer]
        self.steps = {x: step for x in integers if (step := self.step(x)) is not None}
        # A value that each turn prepares for the next, as the first was prepared before the loop.
        self.prepared: list[Value] = []
        if others := [x for x in integers if x not in self.steps]:
            before = self.replay(b.const(-1))
            self.prepared = [x for x in others if before(self.next[x]) is self.first[x]]

    def varies(self, value: Value) -> bool:
        return self.b.depths.get(value, 0) >= self.depth

    def is_invariant(self, form: Polynomial) -> bool:
        return not any(map(self.varies, form.atoms))

    def step(self, argument: Value) -> Polynomial | None:
        step = polynomial(self.next[argument]) - Polynomial.of(argument)
        return step if self.is_invariant(step) else None

    @property
    def open(self) -> list[Value]:
        """What the loop still has to carry."""
        return [x for x in self.arguments if x not in self.steps and x not in self.prepared]

    def at(self, turn: Value) -> dict[Value, Value]:
        """The counter and each closed form as that turn begins."""
        values = self.stepped(turn)
        if self.prepared:
            before = self.replay(self.b.sub(turn, 1))
            values |= {x: before(self.next[x]) or x for x in self.prepared}
        return values

    def stepped(self, turn: Value) -> dict[Value, Value]:
        b, values = self.b, {self.counter: turn}
        for x, step in self.steps.items():
            values[x] = b.add(self.first[x], b.mul(b.convert(turn, x.dtype), step.build(b, x.dtype)))
        return values

    def replay(self, turn: Value) -> Replay:
        return Replay(self.b, self.varies, self.stepped(turn))

    def line(self, form: Polynomial) -> tuple[Polynomial, Polynomial] | None:
        """(slope, start) of a polynomial that moves by the same amount on every turn."""
        for x, step in self.steps.items():
            form = form.substitute(x, polynomial(self.first[x]) + step * Polynomial.of(self.counter))
        slope, start = form.split(self.counter)
        return (slope, start) if self.is_invariant(slope) and self.is_invariant(start) else None
