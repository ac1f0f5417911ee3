"""Makes one load of all reads with equal keys, just inside the deepest loop that the key names."""

from __future__ import annotations

from collections.abc import Sequence

from ptoc.errors import Location
from ptoc.ir import Function, Op, Value
from ptoc.ir.ops import Access
from ptoc.passes.simplify import FoldingBuilder, FoldingRewriter
from ptoc.passes.slicing.assignment import LoopId
from ptoc.passes.slicing.keys import SliceKey
from ptoc.passes.slicing.survey import Survey, may_be_skipped


def place_slices(function: Function, survey: Survey) -> Function:
    function = Function(function.name, function.body, list(function.notes))
    for loop, (level, location) in enumerate(zip(survey.assignment.levels, survey.places)):
        kind = f"is the grid's {level.space}" if level.on_grid else "runs turn by turn in each block"
        function.note("loops", f"loop {loop} {kind}", location)
    keys = {load: _key(survey, load, load.operands) for load in survey.reads}
    for load, key in keys.items():
        function.note("slices", _describe(key, load, survey), load.location)
    if len(set(keys.values())) == len(keys) and not any(_loops_left(survey, *item) for item in keys.items()):
        return function
    return _Placer(function, survey).run()


def _key(survey: Survey, load: Op, operands: Sequence[Value]) -> SliceKey:
    read = survey.reads[load].occurrence
    return SliceKey(read.value, survey.assignment.cuts(read), load.result.dtype, (load.result.shape, *operands))


def _loops_left(survey: Survey, load: Op, key: SliceKey) -> list[LoopId]:
    """The loops that a read is hoisted out of, outermost first. Nothing rises above the start of its block."""
    read = survey.reads[load]
    home = max([*key.loops, -1 if read.floor is None else read.floor])
    return [loop for loop in read.occurrence.enclosing if loop > home and loop in survey.loops]


def _describe(key: SliceKey, load: Op, survey: Survey) -> str:
    cuts = [f"axis {axis} by {_loops(loops)}" for axis, loops in enumerate(key.colours) if loops]
    size = " x ".join(map(str, load.result.shape)) or "1"
    text = f"{key} is a slice of {size} {key.dtype}" + (f", cut along {' and '.join(cuts)}" if cuts else "")
    left = _loops_left(survey, load, key)
    return text + (f"; it is hoisted out of {_loops(left)}" if left else "")


def _loops(loops: Sequence[LoopId]) -> str:
    return f"loop{'s' * (len(loops) > 1)} {', '.join(map(str, loops))}"


class _Placer(FoldingRewriter):
    b: FoldingBuilder

    def __init__(self, function: Function, survey: Survey) -> None:
        super().__init__(function)
        self.survey = survey
        self.first_read_at: dict[Value, Location | None] = {}

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.name != "load":
            return self.copy(op, operands)
        key = _key(self.survey, op, operands)
        if (tile := self.b.find(key)) is not None:
            first = self.first_read_at[tile]
            earlier = f"the read on line {first.line}" if first else "an earlier read"
            self.function.note("slices", f"{key} is shared with {earlier}, and loaded once", op.location)
            return [tile]
        left = [self.survey.loops[loop] for loop in _loops_left(self.survey, op, key)]
        with self.b.before_loops(len(left)):
            guarded = self.guard(op, Access.of(operands), left)
            key = _key(self.survey, op, guarded.operands)
            if (tile := self.b.find(key)) is None:
                # What a program promises of its indices, it promises only where it makes the access.
                inside = () if left and self.survey.reads[op].is_harmless else op.attrs["inside"]
                tile = self.b.load(guarded.view, guarded.origin, op.result.shape, guarded.data, guarded.mask, inside)
                self.b.remember(key, tile)
                self.first_read_at[tile] = op.location
        return [tile]

    def guard(self, load: Op, access: Access, left: Sequence[Op]) -> Access:
        """Masks a hoisted load off if a loop that it left makes no trip."""
        mask = access.mask
        if not self.survey.reads[load].is_harmless:
            for loop in filter(may_be_skipped, left):
                mask = self.b.map("and", mask, self.b.map("gt", self.new(loop.operands[0]), 0))
        return access._replace(mask=mask)
