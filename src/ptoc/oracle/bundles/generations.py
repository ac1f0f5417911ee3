"""A tile that B.ASSEMBLE builds from pieces, as the ISA models it: out of order, and with speculation.

Running in order, as the oracle does, finishes each piece as soon as it is registered, and never squashes.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from ptoc.errors import Error
from ptoc.isa.bundles import Destination
from ptoc.isa.generations import cells, check_coverage, overlap
from ptoc.isa.ranges import Window
from ptoc.isa.tiles import Descriptor
from ptoc.oracle.bundles.values import Held, filled


@dataclass(eq=False)
class Piece:
    destination: Destination  # as its bundle wrote it, which so tells one writer from another
    window: Window
    held: Held
    parent: Descriptor  # with this piece and those before it
    domain: Hashable = 0  # of execution: what one squash removes
    is_ready: bool = False

    @property
    def cells(self) -> int:
        return cells(self.window.offset, self.window.tile.capacity)


@dataclass(eq=False)
class Reader:
    cells: int
    domain: Hashable = 0
    state: Literal["waiting", "eligible", "retired", "cancelled"] = "waiting"


class Generation:
    """One round of pieces. `value` is what readers see: the previous tile, until the new one is published."""

    def __init__(self, previous: Held | None = None) -> None:
        self.value = previous
        self.pieces: list[Piece] = []
        self.readers: list[Reader] = []
        self.closer: Piece | None = None  # the piece that said LAST
        self.is_published = False

    @property
    def parent(self) -> Descriptor | None:
        return self.pieces[-1].parent if self.pieces else None

    @property
    def covered(self) -> int:
        return sum(piece.cells for piece in self.pieces)

    @property
    def ready(self) -> int:
        return sum(piece.cells for piece in self.pieces if piece.is_ready)

    def register(self, piece: Piece, closes: bool = False) -> Piece:
        """Gives coverage, and returns the piece that has it: the earlier one, for a replay. A fault drops them all."""
        for earlier in self.pieces:
            is_same_writer = earlier.destination is piece.destination and not piece.destination.is_shared
            if is_same_writer and (earlier.cells, earlier.domain) == (piece.cells, piece.domain):
                return earlier
        covered = self.covered
        try:
            if piece.cells & covered:
                raise overlap(piece.destination, piece.cells & covered)
            if closes:
                check_coverage(piece.destination, piece.cells | covered, piece.parent.capacity)
        except Error:
            self.fault()
            raise
        self.pieces.append(piece)
        self.closer = piece if closes else self.closer
        return piece

    def finish(self, piece: Piece) -> None:
        """Gives readiness. The last piece to be ready publishes the parent, in one step."""
        piece.is_ready = True
        self._wake_readers()
        if self.closer and not self.is_published and self.ready == cells(0, self.closer.parent.capacity):
            self.value, self.is_published = self._assembled(), True

    def bind(self, reader: Reader) -> Held | None:
        """Until LAST a reader gets the previous value at once. After it, it waits for its CELLs, and gets None."""
        if self.closer is None:
            reader.state = "retired"
            return self.value
        whole = cells(0, self.closer.parent.capacity)
        reader.cells = whole if self.closer.destination.is_shared else reader.cells & whole
        self.readers.append(reader)
        self._wake_readers()
        return self.retire(reader)

    def retire(self, reader: Reader) -> Held | None:
        """The parent, in which the reader's CELLs are defined. A reader that is not eligible has no effect."""
        if reader.state != "eligible":
            return None
        reader.state = "retired"
        return self._assembled()

    def squash(self, domain: Hashable) -> None:
        """Removes a domain's pieces and cancels its readers. What has been published stays."""
        for reader in self.readers:
            if reader.domain == domain and reader.state != "retired":
                reader.state = "cancelled"
        if not self.is_published:
            self.pieces = [piece for piece in self.pieces if piece.domain != domain]
            self.closer = self.closer if self.closer in self.pieces else None
            self._wake_readers()

    def fault(self) -> None:
        """A writer has faulted: the round starts again at its INIT."""
        for domain in {each.domain for each in self.pieces} | {each.domain for each in self.readers}:
            self.squash(domain)

    def _wake_readers(self) -> None:
        for reader in self.readers:
            if reader.state in ("waiting", "eligible"):
                reader.state = "waiting" if reader.cells & ~self.ready or self.closer is None else "eligible"

    def _assembled(self) -> Held:
        parents = [piece.parent for piece in self.pieces]
        rows, columns = max(parent.rows for parent in parents), max(parent.columns for parent in parents)
        whole = filled(parents[-1]._replace(rows=rows, columns=columns), None)
        for piece in self.pieces:
            if piece.is_ready:
                whole = whole.with_piece(piece.held, piece.window.row, piece.window.column)
        return whole
