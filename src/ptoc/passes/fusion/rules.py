"""The five rules of a cell table. A table that breaks one would give the right shape and the wrong numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ptoc.errors import InternalError
from ptoc.passes.fusion.cells import Cell, CellTable, Origin


def validate(table: CellTable) -> None:
    for rule in (visibility, form, chain, life, uniqueness):
        for breach in rule(table):
            raise InternalError(f"the cell table breaks the rule of {rule.__name__}: {breach}")


def visibility(table: CellTable) -> Iterator[str]:
    """A source exists earlier, and is still resident."""
    earlier: set[Cell] = set()
    for cell in table.cells():
        for source, _, _ in cell.sources:
            if source not in earlier:
                yield f"{cell.key} reads {source.key} before it exists"
            elif cell.origin is not Origin.SUM and source.scope not in (None, *table.nest(cell.scope)):
                yield f"{cell.key} reads {source.key} after loop {source.scope} has ended"
        earlier.add(cell)


def form(table: CellTable) -> Iterator[str]:
    """Operands agree with their reader on every loop, and none is whole without a record."""
    for cell in table.cells():
        if outside := {loop for loop in cell.loops if loop is not None} - {*table.grid, *table.nest(cell.scope)}:
            yield f"{cell.key} lies outside loop {min(outside)}, which cuts it"
        for leg, (source, order, read) in enumerate(cell.sources):
            labels = cell.node.reads[leg].labels if read else range(cell.node.rank)
            wanted = tuple(() if (loop := cell.loops[label]) is None else (loop,) for label in labels)
            if source.key.colours != tuple(wanted[at] for at in order):
                yield f"{cell.key} reads {source.key} on leg {leg}, which is cut by other loops"
            if read and table.assignment.cuts(read) != wanted:
                yield f"the facts say otherwise of {read}"


def chain(table: CellTable) -> Iterator[str]:
    """An assemble encloses its source, and nothing else reads a partial sum."""
    for cell in table.cells():
        for source, _, _ in cell.sources:
            if cell.origin is not Origin.SUM:
                if source.partial:
                    yield f"{cell.key} reads {source.key} while it is a partial sum over loop {source.partial[0]}"
            elif not source.partial or table.nest(source.scope) != table.nest(cell.scope) + source.partial:
                yield f"{cell.key} is not assembled just outside the loops that it is summed over"


def life(table: CellTable) -> Iterator[str]:
    """Each cell is read as often as it expects."""
    reads = Counter(source.cell for cell in table.cells() for source in cell.sources)
    for cell in table.cells():
        if reads[cell] != cell.reads or not (cell.reads or cell.origin is Origin.SCATTER):
            yield f"{cell.key} expects {cell.reads} reads, and has {reads[cell]}"


def uniqueness(table: CellTable) -> Iterator[str]:
    """One form of a value is made once in a scope."""
    made = Counter((cell.key, cell.scope) for cell in table.cells() if cell.origin is not Origin.SCATTER)
    return (f"{key} is made {times} times in one scope" for (key, _), times in made.items() if times > 1)
