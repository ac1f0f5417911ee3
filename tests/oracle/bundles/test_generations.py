"""Properties of generations, under any order of completion and any speculation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptoc.errors import Error, Location
from ptoc.isa.bundles import Destination
from ptoc.isa.dtypes import i32
from ptoc.isa.ranges import Window
from ptoc.isa.tiles import CELL, ND, Descriptor
from ptoc.oracle.bundles.generations import Generation, Piece, Reader
from ptoc.oracle.bundles.values import filled

CELLS = 16  # of the parent, each one row
PARENT = Descriptor(i32, ND, CELLS * CELL, CELLS, 32, 32)
PREVIOUS = filled(PARENT, 99)
properties = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def piece(offset, count, name="T", domain=0, value=None, destination=None):
    info = PARENT._replace(capacity=count * CELL, rows=count)
    destination = destination or Destination(name, info.capacity, Location("test", 1))
    return Piece(destination, Window(info, offset, 0, offset), filled(info, value or offset + 1), PARENT, domain)


@st.composite
def rounds(draw):
    """Ranges that tile the parent, in the order in which they are registered, and the order in which they finish."""

    def split(offset, count):
        if count == 1 or (count < CELLS and draw(st.booleans())):
            return [(offset, count)]
        return split(offset, count // 2) + split(offset + count // 2, count // 2)

    ranges = draw(st.permutations(split(0, CELLS)))
    return ranges, draw(st.permutations(range(len(ranges))))


def registered(ranges, name="T", domains=None):
    generation = Generation(PREVIOUS)
    pieces = [piece(*each, name, domains[at] if domains else 0) for at, each in enumerate(ranges)]
    for each in pieces:
        generation.register(each, closes=each is pieces[-1])
    return generation, pieces


def assert_is_whole(held, ranges):
    rows = [offset + 1 for offset, count in sorted(ranges) for _ in range(count)]
    np.testing.assert_array_equal(held.tile.numbers, np.array(rows)[:, None].repeat(32, 1))
    assert not np.any(held.undefined)


@properties
@given(rounds(), st.randoms(use_true_random=False))
def test_any_order_of_completion_publishes_the_same_parent_exactly_once(round, random):
    (ranges, order), generation, pieces, seen = round, Generation(PREVIOUS), [], [PREVIOUS]
    for at in order:  # pieces finish while others have yet to be registered
        while len(pieces) <= at or (len(pieces) < len(ranges) and random.random() < 0.5):
            pieces.append(generation.register(piece(*ranges[len(pieces)]), closes=len(pieces) == len(ranges) - 1))
        assert generation.value is PREVIOUS
        generation.finish(pieces[at])
    for each in pieces:
        seen += [generation.value] * (generation.value is not seen[-1])
        generation.finish(each)
    assert len(seen) == 2
    assert_is_whole(generation.value, ranges)


@properties
@given(rounds(), st.data())
def test_a_replay_adds_nothing(round, data):
    generation, pieces = registered(round[0])
    at = data.draw(st.sampled_from(round[1]))
    replay = piece(*round[0][at], value=55, destination=pieces[at].destination)
    assert generation.register(replay) is pieces[at]
    assert generation.pieces == pieces
    for index in round[1]:
        generation.finish(pieces[index])
    assert_is_whole(generation.value, round[0])


@properties
@given(rounds(), st.sampled_from(["another bundle", "another domain", "a Shared parent"]))
def test_any_other_overlap_is_a_fault_that_leaves_the_previous_value(round, difference):
    generation, pieces = registered(round[0], "S0" if difference == "a Shared parent" else "T")
    for at in round[1][1:]:
        generation.finish(pieces[at])
    writer = None if difference == "another bundle" else pieces[0].destination
    with pytest.raises(Error, match="TileLegality: an earlier piece already covers"):
        generation.register(piece(*round[0][0], domain=int(difference == "another domain"), destination=writer))
    generation.finish(pieces[round[1][0]])
    assert generation.value is PREVIOUS
    assert not generation.covered


@properties
@given(rounds(), st.data())
def test_a_squash_leaves_the_previous_value_and_the_other_pieces(round, data):
    ranges, order = round
    domains = data.draw(st.lists(st.integers(0, 2), min_size=len(ranges), max_size=len(ranges)))
    generation, pieces = registered(ranges, domains=domains)
    squashed = domains[order[-1]]
    generation.bind(reader := Reader(-1, squashed))
    for at in order[:-1]:
        generation.finish(pieces[at])
    generation.squash(squashed)
    generation.finish(pieces[order[-1]])  # too late
    assert generation.value is PREVIOUS
    assert reader.state == "cancelled"
    assert generation.retire(reader) is None
    assert generation.covered == generation.ready == sum(each.cells for each in pieces if each.domain != squashed)
    again = [at for at in range(len(ranges)) if domains[at] == squashed]
    for at in again:
        generation.finish(generation.register(piece(*ranges[at], domain=3), closes=at == len(ranges) - 1))
    assert_is_whole(generation.value, ranges)


@properties
@given(rounds(), st.integers(0, CELLS - 1), st.integers(1, CELLS), st.sampled_from(["T", "S0"]))
def test_a_reader_waits_for_its_own_cells_and_has_no_effect_until_then(round, first, count, name):
    generation, pieces = registered(round[0], name)
    needed = set(range(first, min(first + count, CELLS)) if name == "T" else range(CELLS))
    assert generation.bind(reader := Reader(2**count - 1 << first)) is None
    for at in round[1]:
        before = generation.covered, generation.ready, generation.value
        assert reader.state == "waiting"
        assert generation.retire(reader) is None
        assert before == (generation.covered, generation.ready, generation.value)
        generation.finish(pieces[at])
        if not (needed := needed - set(range(round[0][at][0], sum(round[0][at])))):
            break
    assert reader.state == "eligible"
    assert not np.any(generation.retire(reader).undefined[first : first + count])
    assert reader.state == "retired"


@properties
@given(rounds())
def test_before_last_a_reader_gets_the_previous_value_and_last_needs_every_cell(round):
    generation = Generation(PREVIOUS)
    for each in round[0][2:]:
        generation.finish(generation.register(piece(*each)))
        assert generation.bind(Reader(-1)) is PREVIOUS
    with pytest.raises(Error, match=f"no piece covers CELL {round[0][0][0]} "):
        generation.register(piece(*round[0][1]), closes=True)
    assert generation.value is PREVIOUS
