"""Random programs of accesses and barriers, judged again by a plain happens-before over sets."""

import random

import pytest
from emulator.harness import verdict

THREADS = 96
ACTORS = [0, 1, 17, 31, 32, 40, 64, 95]


def barrier(rng):
    """Its PTX, the threads that arrive, and those of them that wait."""
    warp, other = rng.sample(range(3), 2)
    first, second = (set(range(32 * each, 32 * each + 32)) for each in (warp, other))
    in_warps = f"setp.eq.u32 %p0, %r100, {warp}; setp.eq.u32 %p1, %r100, {other};"
    lanes = rng.getrandbits(32) | rng.getrandbits(32)
    members = {thread for thread in first if lanes >> thread % 32 & 1}
    some_lanes = f"mov.u32 %r1, %lanemask_eq; and.b32 %r1, %r1, {lanes}; setp.ne.and.u32 %p0, %r1, 0, %p0;"
    choices = [
        ("bar.sync 0;", set(range(THREADS)), set(range(THREADS))),
        (f"{in_warps} @%p0 bar.sync ID, 64; @%p1 bar.sync ID, 64;", first | second, first | second),
        (f"{in_warps} @%p0 bar.arrive ID, 64; @%p1 bar.sync ID, 64;", first | second, second),
        (f"{in_warps} {some_lanes} @%p0 bar.warp.sync {lanes};", members, members),
    ]
    return rng.choices(choices, [2, 2, 2, 3])[0]


def program(seed):
    """Its PTX, and whether it has a race."""
    rng, racy, accesses = random.Random(seed), False, []
    lines = ["shr.u32 %r100, %t, 5; st.shared.b32 [%s4], 0; bar.sync 0;"]
    known = [set() for _ in range(THREADS)]
    for step in range(1, 16):
        code, arriving, waiting = barrier(rng)
        lines.append(code.replace("ID", str(step)))
        together = set().union(*(known[thread] for thread in arriving))
        for thread in waiting:
            known[thread] = set(together)
        for _ in range(rng.randrange(3)):
            thread, kind = rng.choice(ACTORS), rng.choices(["ld", "st", "red"], [5, 1, 1])[0]
            size = 4 if kind == "red" else rng.choice([1, 2, 4])
            start, number = rng.randrange(0, 24, size), len(accesses)
            touched = set(range(start, start + size))
            for earlier, (earlier_kind, earlier_bytes) in enumerate(accesses):
                conflicts = touched & earlier_bytes and (kind != earlier_kind or kind == "st")
                racy |= bool(conflicts) and earlier not in known[thread]
            accesses.append((kind, touched))
            known[thread].add(number)
            operation = {
                "ld": f"ld.shared.b{8 * size} %r0, [%s+{start}]",
                "st": f"mov.u32 %r0, {(number + 1) * 0x01010101}; @%p2 st.shared.b{8 * size} [%s+{start}], %r0",
                "red": f"red.shared.xor.b32 [%s+{start}], 0x80808080",
            }[kind]
            lines.append(f"setp.eq.u32 %p2, %t, {thread}; @%p2 {operation};")
    return "\n".join(lines), racy


@pytest.mark.parametrize("batch", range(4))
def test_the_verdict_is_exact(batch):
    programs = [program(seed) for seed in range(100 * batch, 100 * batch + 100)]
    assert 20 < sum(racy for _, racy in programs) < 80
    for body, racy in programs:
        assert verdict(body, threads=THREADS) == ("race" if racy else "clean"), body
