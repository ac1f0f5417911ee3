"""Finds conflicting accesses that nothing orders.

Each granule of 16 bytes keeps the accesses that later ones could still conflict with. An access is dropped only when
another takes its place: a write that is ordered after it, or the same thread doing the same again. So a race is found
whichever of its two accesses runs first. Asynchronous operations move their data at once; what makes them
asynchronous is that nobody's clock passes them until the matching wait.
"""

from __future__ import annotations

from collections.abc import Iterator

from ptoc.emulator import addresses
from ptoc.emulator.machine import clocks, heap, releases
from ptoc.emulator.machine.faults import describe, fail
from ptoc.emulator.machine.state import Access, Cell, Channel, Cluster, Machine, Scope, Warp
from ptoc.emulator.native.control import Variable, below, forever, give, give_if, set_bits, when
from ptoc.emulator.native.jit import routine
from ptoc.emulator.native.structs import Array
from ptoc.emulator.native.values import (
    S16,
    U8,
    U32,
    U64,
    Value,
    ballot,
    copy,
    flags_of,
    load,
    minimum,
    reduce,
    select,
    text,
    trailing_zeros,
)

_FEW = 8
_WRITES, _READS, _ATOMICS = range(3)  # the lists of a cell


def begin(
    warp: Warp,
    channel: Channel = Channel.PROGRAM,
    scope: Scope = Scope.WEAK,
    agent: Value | None = None,
    time: Value | None = None,
    async_proxy: bool = False,
) -> None:
    """Say what kind of access the following calls of `read` and `write` make."""
    access = warp.machine.access.set(channel=channel, scope=scope, pc=warp.current, cluster=warp.cluster.number)
    warp.machine.async_proxy = async_proxy
    access.set(agent=warp.first_thread if agent is None else agent, time=warp.time if time is None else time)


def cell_of(warp: Warp, place: Value, host: Value) -> Cell:
    """Null for memory that no other thread can change."""
    window, cluster = place >> addresses.WINDOW_BITS, warp.cluster
    region, shared = warp.machine.regions[window], window == addresses.SHARED
    cells = select(shared, cluster.cells.address, region.cells.address)
    granule = (host >> 4) - (select(shared, cluster.shared, region.host) >> 4)
    return Cell(select(cells == 0, 0, Cell(cells)[granule].address))


def bytes_of(host: Value, size: Value) -> Value:
    return (1 << size) - 1 << (host.to(U32) & 15)


def _walk(machine: Machine, cell: Cell, which: int, limit: Value | None = None) -> Iterator[Access]:
    """The accesses of one list. Those that the body leaves with no bytes or no lanes are recycled."""
    link, seen = Variable(cell.address + 4 * which), Variable(0)
    with forever() as loop:
        slot = Array(U32, link.value)
        index = slot[0]
        loop.stop_if(index == 0 if limit is None else (index == 0) | (seen.value >= limit))
        seen.value += 1
        access = Access(heap.address_of(machine, index))
        yield access
        spent = (access.bytes == 0) | (access.lanes == 0)
        link.value = select(spent, link.value, access.address)
        with when(spent):
            slot[0] = access.next
            access.next, machine.free_accesses = machine.free_accesses, index


def _unordered(warp: Warp, lane: Value, earlier: Access) -> Value:
    """The lanes of an earlier access that the cluster's clocks do not put before this lane."""
    known = clocks.known_lanes(warp, lane, earlier.channel.to(U32), earlier.agent.to(U32), earlier.time)
    return earlier.lanes & ~select(earlier.cluster == warp.cluster.number, known, 0)


def _mutually_atomic(warp: Warp, earlier: Access) -> Value:
    scope = minimum(earlier.scope, warp.machine.access.scope)
    distance = releases.distance(warp.machine, earlier.cluster, earlier.thread, warp.cluster.number, warp.first_thread)
    return scope >= distance


def _check(
    warp: Warp, lane: Value, place: Value, cell: Cell, earlier: Access, shared_bytes: Value, writes: bool, wrote: bool
) -> None:
    lanes = _unordered(warp, lane, earlier)
    with when(lanes):
        _insist_on_order(
            warp, lane, place & -16 | trailing_zeros(shared_bytes), cell, earlier, lanes, writes + 2 * wrote
        )


@routine(Warp, U32, U64, Cell)
def _has_observed(warp: Warp, lane: Value, place: Value, cell: Cell) -> None:
    """Whether a lane follows an atomic read of this byte that no atomic write has followed: it saw them all."""
    for read in _walk(warp.machine, cell, _READS):
        with when((read.releases != 0) & (read.bytes >> (place & 15) & 1 != 0)):
            give_if(_unordered(warp, lane, read) != read.lanes, 1)


@routine(Warp, U32, U64, Cell, Access, U32, U32)
def _insist_on_order(
    warp: Warp, lane: Value, place: Value, cell: Cell, earlier: Access, lanes: Value, verbs: Value
) -> None:
    """Fail, unless atomics and fences give the order that barriers do not."""
    give_if(_mutually_atomic(warp, earlier))
    with when((earlier.scope != Scope.WEAK) & (verbs & 2 != 0)):
        give_if(_has_observed(warp, lane, place, cell))
    for other in set_bits(lanes):
        with when(releases.orders(warp, lane, earlier, other) == 0):
            _blame(warp, earlier, other)
            with when(_in_flight(warp, earlier, other)):
                fail(
                    warp,
                    lane,
                    "async_read",
                    "{access} {place} while a {operation} of {other} that {uses} it may still be in flight",
                    place,
                    verbs,
                )
            fail(
                warp, lane, "race", "{access} {place}, which {other} {accessed}, and nothing orders them", place, verbs
            )


def _blame(warp: Warp, earlier: Access, lane: Value) -> None:
    finding = warp.machine.finding.set(has_earlier=1)
    copy(finding.earlier.address, earlier.address, Access.SIZE)
    finding.earlier.thread += lane


def _in_flight(warp: Warp, earlier: Access, lane: Value) -> Value:
    """Whether an access is asynchronous and its own thread has not waited for it."""
    channel, result = earlier.channel.to(U32), Variable(0)
    with when(earlier.cluster == warp.cluster.number):
        issuer = warp.cluster.warps[earlier.thread // 32]
        same_group = (issuer.block.rank == warp.block.rank) & (issuer.number // 4 == warp.number // 4)
        waiter = Warp(select(same_group, warp.address, issuer.address))
        unwaited = (channel == Channel.WGMMA) & (waiter.wgmmas_done <= earlier.time)
        result.value = (channel == Channel.MBARRIER) | unwaited
        with when((channel != Channel.PROGRAM) & (channel < Channel.LDMATRIX)):
            result.value = clocks.done(issuer, channel)[lane] <= earlier.time
    return result.value


@routine(Warp, U32, U64, Access, U32)
def _insist_on_proxy_fence(warp: Warp, lane: Value, place: Value, earlier: Access, verbs: Value) -> None:
    in_shared = place >> addresses.WINDOW_BITS == addresses.SHARED
    channel = select(in_shared, earlier.channel.to(U32) + Channel.PROXY_PROGRAM, Channel.PROXY_GLOBAL)
    fenced = clocks.known_lanes(warp, lane, channel, earlier.agent.to(U32), earlier.time)
    lanes = earlier.lanes & ~fenced & ~_unordered(warp, lane, earlier)
    with when(lanes):
        _blame(warp, earlier, trailing_zeros(lanes))
        template = "{access} {place} through the async proxy, with no fence.proxy.async since {other} {accessed} it"
        fail(warp, lane, "missing_fence", template, place, verbs)


def _check_proxy(warp: Warp, lane: Value, place: Value, earlier: Access, writes: bool) -> None:
    machine = warp.machine
    with when(machine.async_proxy), when((earlier.channel <= Channel.COPY) & (earlier.cluster == warp.cluster.number)):
        _insist_on_proxy_fence(warp, lane, place, earlier, writes + 2)


def _suspect_unwritten(warp: Warp, lane: Value, place: Value, cell: Cell, bytes: Value) -> None:
    unwritten, suspicion = bytes & ~cell.initialised, warp.machine.suspicion
    reserved = place.bit_field(0, addresses.RANK_SHIFT) < addresses.SHARED_START  # its users clear single bits
    in_shared = place >> addresses.WINDOW_BITS == addresses.SHARED
    with when(unwritten), when(in_shared & ~reserved & (suspicion.kind == 0)):
        first, template = place & -16 | trailing_zeros(unwritten), text("reads {place}, which nothing has written")
        describe(suspicion, warp, lane, text("uninitialized"), template, first, 0, 0)


@routine(Warp, Cell)
def _tidy(warp: Warp, cell: Cell) -> None:
    """Drop each access that its thread has repeated since, and of other clusters all but the latest to each byte."""
    machine, length = warp.machine, Variable(0)
    for which in _WRITES, _READS, _ATOMICS:
        foreign = Variable(0)
        machine.tidyings += 1
        for old in _walk(machine, cell, which):
            bytes = old.bytes
            with when(old.cluster != warp.cluster.number):
                old.bytes = bytes & ~foreign.value
                foreign.value |= bytes
            with when(old.cluster == warp.cluster.number):
                kind = (old.agent.to(U32) << 8 | old.channel) << 8 | old.scope
                later = machine.later_accesses[kind * 0x9E3779B1 >> 24]
                stale = (later.kind != kind) | (later.tidying != machine.tidyings)
                lanes = select(stale, 0, later.lanes.all)
                later.set(kind=kind, tidying=machine.tidyings)
                later.lanes.all = lanes | select(flags_of(bytes), old.lanes, 0)
                old.lanes &= ~reduce("and", select(flags_of(bytes), lanes, -1))
            length.value += (old.lanes != 0) & (old.bytes != 0)
    cell.credit = minimum(length.value + _FEW, S16.highest)


def _record(warp: Warp, lane: Value, cell: Cell, which: int, bytes: Value) -> Access:
    """Add the access under way to a list. The cell is tidied whenever it may have doubled in length."""
    machine = warp.machine
    new = machine.access
    cluster, channel, agent = new.cluster, new.channel, new.agent
    by_lane = channel < Channel.LDMATRIX
    bit, heads = select(by_lane, 1 << lane, 1), Array(U32, cell.address)
    with when(heads[which]):
        head = Access(heap.address_of(machine, heads[which]))
        twin = (head.bytes == bytes) & (head.pc == new.pc) & (head.time == new.time) & (head.agent == agent)
        with when(twin & (head.cluster == cluster) & (head.channel == channel)):
            head.lanes |= bit
            give(head.address)
        cell.credit -= 1
        with when((cell.credit.view(S16) < 0) | (head.cluster != cluster) & (head.next != 0)):
            _tidy(warp, cell)
    with when(machine.free_accesses == 0):
        machine.free_accesses = heap.index_of(machine, heap.allocate(machine, Access.SIZE))
    index = machine.free_accesses
    added = Access(heap.address_of(machine, index))
    machine.free_accesses = added.next
    added.set(next=heads[which], time=new.time, pc=new.pc, lanes=bit, cluster=cluster, releases=0, bytes=bytes)
    added.set(thread=warp.first_thread + select(by_lane, 0, lane), agent=agent, channel=channel, scope=new.scope)
    heads[which] = index
    return added


def _atomics_limit(machine: Machine) -> Value:
    """Atomics conflict with one another only if a scope is too narrow, which the latest few are enough to show."""
    return select(machine.access.scope == Scope.WEAK, -1, _FEW)


@routine(Warp, U32, U64, U64, U32, result=Access)
def read(warp: Warp, lane: Value, place: Value, host: Value, size: Value) -> None:
    """A lane reads bytes of one granule. Gives its record, or null."""
    machine, cell, bytes = warp.machine, cell_of(warp, place, host), bytes_of(host, size)
    give_if(cell.address == 0)
    for which, limit in (_WRITES, None), (_ATOMICS, _atomics_limit(machine)):
        for earlier in _walk(machine, cell, which, limit):
            with when(earlier.bytes & bytes):
                _check(warp, lane, place, cell, earlier, earlier.bytes & bytes, writes=False, wrote=True)
                _check_proxy(warp, lane, place, earlier, writes=False)
    _suspect_unwritten(warp, lane, place, cell, bytes)
    give(_record(warp, lane, cell, _READS, bytes).address)


@routine(Warp, U32, U64, U64, U32)
def insist_on_unwritten(warp: Warp, lane: Value, place: Value, host: Value, size: Value) -> None:
    """No barrier or fence makes a write visible to ld.global.nc."""
    cell = cell_of(warp, place, host)
    give_if(cell.address == 0)
    for which in _WRITES, _ATOMICS:
        for earlier in _walk(warp.machine, cell, which):
            with when(earlier.bytes & bytes_of(host, size)):
                _blame(warp, earlier, trailing_zeros(earlier.lanes))
                fail(warp, lane, "race", "reads {place} through the non-coherent cache after {other} wrote it", place)


@routine(U64, U64, U32)
def _differs(host: Value, data: Value, bytes: Value) -> None:
    for byte in set_bits(bytes):
        offset = byte.to(U64) - (host & 15)
        give_if(load(U8, host + offset) != load(U8, data + offset), 1)


@routine(Warp, U32, U64, U64, U32, U64)
def write(warp: Warp, lane: Value, place: Value, host: Value, size: Value, data: Value) -> None:
    """A lane is about to store the bytes at `data` in one granule, weakly."""
    machine, cell, bytes = warp.machine, cell_of(warp, place, host), bytes_of(host, size)
    give_if(cell.address == 0)
    for which in _WRITES, _READS, _ATOMICS:
        for earlier in _walk(machine, cell, which):
            overlap = earlier.bytes & bytes
            with when(overlap):
                lanes, harmless = _unordered(warp, lane, earlier), Variable(0)
                with when(lanes):
                    if which == _WRITES:  # threads may store the same value in any order
                        harmless.value = _differs(host, data, overlap) == 0
                    with when(harmless.value == 0):
                        first = place & -16 | trailing_zeros(overlap)
                        _insist_on_order(warp, lane, first, cell, earlier, lanes, 1 + 2 * (which != _READS))
                with when(harmless.value == 0):
                    if which == _WRITES:
                        _check_proxy(warp, lane, place, earlier, writes=True)
                    earlier.bytes &= ~bytes
    cell.initialised |= bytes
    _record(warp, lane, cell, _WRITES, bytes)


def store(warp: Warp, lane: Value, data: Value, size: int) -> None:
    """Check and make a lane's part of the weak store that has just been located."""
    machine = warp.machine
    with when(machine.checking):
        write(warp, lane, machine.places[lane], machine.hosts[lane], size, data)
    copy(machine.hosts[lane], data, size)


@routine(Warp, U32, U64, U64, U32, U32, U32, result=Access)
def write_atomically(
    warp: Warp, lane: Value, place: Value, host: Value, size: Value, reads: Value, observes: Value
) -> None:
    """A lane writes atomically. It `observes` if the thread gets to see the old value. Gives its record, or null."""
    machine, cell, bytes = warp.machine, cell_of(warp, place, host), bytes_of(host, size)
    give_if(cell.address == 0)
    for which, limit in (_WRITES, None), (_READS, None), (_ATOMICS, select(observes != 0, -1, _atomics_limit(machine))):
        for earlier in _walk(machine, cell, which, limit):
            with when(earlier.bytes & bytes):
                _check(warp, lane, place, cell, earlier, earlier.bytes & bytes, writes=True, wrote=which != _READS)
                if which == _READS:
                    earlier.releases = 0
                elif which == _ATOMICS:  # what follows this access follows those that it saw
                    with when((observes != 0) & (earlier.scope != Scope.WEAK)):
                        earlier.bytes &= ~bytes
    with when(reads):
        _suspect_unwritten(warp, lane, place, cell, bytes)
    cell.initialised |= bytes
    give(_record(warp, lane, cell, _ATOMICS, bytes).address)


@routine(Warp, U64, U64, U32)
def releases_at(warp: Warp, place: Value, host: Value, size: Value) -> None:
    """The release sequence that a read of these bytes observes, as a heap index."""
    cell = cell_of(warp, place, host)
    give_if(cell.address == 0)
    for earlier in _walk(warp.machine, cell, _ATOMICS):
        give_if(earlier.bytes & bytes_of(host, size), earlier.releases)


@routine(Cluster)
def forget_shared(cluster: Cluster) -> None:
    machine = cluster.machine
    give_if(machine.checking == 0)
    for granule in below(machine.cluster_blocks * machine.shared_pitch // 16):
        cell = cluster.cells[granule].set(initialised=0)
        for which in _WRITES, _READS, _ATOMICS:
            for access in _walk(machine, cell, which):
                access.bytes = 0


@routine(Warp)
def end_block(warp: Warp) -> None:
    """A block's shared memory goes with it, so its end must follow what other blocks did there."""
    machine, block = warp.machine, warp.block
    give_if(block.visited == 0)
    for offset in below(machine.shared_end, 16):
        place = offset.to(U64) + addresses.window_start(addresses.SHARED)
        for which in _WRITES, _READS, _ATOMICS:
            for earlier in _walk(machine, cell_of(warp, place, block.shared + offset), which):
                known = ballot(clocks.entries(warp, block.exits, earlier.channel, earlier.agent).all > earlier.time)
                visitor = earlier.thread // (machine.block_warps * 32) != block.rank
                with when(visitor & (earlier.lanes & ~known != 0)):
                    _blame(warp, earlier, trailing_zeros(earlier.lanes & ~known))
                    template = "ends its block, and nothing orders that after {other} {accessed} {place}"
                    fail(warp, 0, "race", template, place + trailing_zeros(earlier.bytes), 2 * (which != _READS))
