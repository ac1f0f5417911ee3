"""Random control flow, against a model that runs one PE at a time on plain integers."""

import random

import numpy as np
import pytest
from ml_dtypes import bfloat16
from programs.running import as_ir, in_emulator, in_oracle, lowered
from programs.writing import RETURN, bundle, kernel, per_pe, scalars

import ptoc

REGISTERS, HANDS, AGES = ("s0", "s1", "s2"), "TU", 3
MASKS = ["1111"] * 6 + ["1000", "0100", "0010", "0001", "1100", "1110"]
SIGNATURE = "tiles: out i32[4, 2, 3, 32], words: out i64[4, 3], trace: inout i32[4, 32], seeds: i64[4], common: i64"


def random_graph(rng, count):
    """For each block its steps and its two successors. Jumps go anywhere that leaves the graph reducible."""
    loops = []
    for _ in range(count // 3):
        first = rng.randrange(count)
        last = rng.randrange(first, count)
        if all(last < a or b < first or (a <= first and last <= b) or (first <= a and b <= last) for a, b in loops):
            loops.append((first, last))

    def target(block):
        ahead = [t for t in range(block + 1, count + 1) if all(a <= block <= b for a, b in loops if a < t <= b)]
        behind = [first for first, last in loops if first <= block <= last]
        closing = [first for first, last in loops if last == block]
        return rng.choice(closing or (behind if behind and rng.random() < 0.2 else ahead[:5] + ahead[-1:]))

    def step():
        if (kind := rng.choice(["scalar", "scalar", "tile", "tile", "store"])) == "scalar":
            return kind, rng.choice(REGISTERS), rng.choice([*REGISTERS, "a4", "a4"]), rng.randrange(1, 9)
        tiles = [(rng.choice(HANDS), rng.randrange(1, AGES + 1)) for _ in range(2)]
        return kind, rng.choice(MASKS), rng.choice(HANDS), *tiles

    def test():
        return rng.choice([*REGISTERS, "a4", "s8", "s8", None]), 1 << rng.randrange(3)

    return [([step() for _ in range(rng.randrange(3))], test(), target(block)) for block in range(count)]


def plain_tile_step(mask, hand, a, b):
    return bundle("TSUB", "S32", [32], f"{a[0]}#{a[1]} {b[0]}#{b[1]} ->{hand}<128B>", mask=mask)


def text_of(graph, tile_step=plain_tile_step, start=()):
    """s8 counts down the turns that are left, so that every loop ends."""
    parts = [
        per_pe(a0=768, a1=24, a2=128, a3=8),
        scalars("ldi [a3, 0], ->s0", "c.movr a4, ->s1", "c.movi 3, ->s2", "c.movi 12, ->s8"),
        *(bundle("TCI", "S32", [32], f"->{hand}<128B>", register) for hand in HANDS for register in REGISTERS),
        *start,
    ]
    for index, (steps, (register, bit), target) in enumerate(graph):
        parts.append(f"L{index}:")
        for kind, *fields in steps:
            if kind == "scalar":
                parts.append(scalars(f"hl.miadd {fields[1]}, {fields[0]}, {fields[2]}, ->{fields[0]}"))
                continue
            mask, _, (name, age), _ = fields
            stored = bundle("TSTORE", "S32", [], f"{name}#{age}", "a2", mask=mask)
            parts.append(tile_step(*fields) if kind == "tile" else stored)
        taken = f"andi {register}, {bit}, ->t" if register else "c.movi 1, ->t"
        if target <= index:
            limited = ["subi s8, 1, ->s8", taken, "cmp.lt zero, s8, ->u", "csel u#1, t#1, zero, ->t"]
            parts.append(scalars(*limited, "setc.ne t#1, zero", start=f"COND, L{target}"))
        elif register:
            parts.append(scalars(taken, "setc.ne t#1, zero", start=f"COND, L{target}"))
        else:
            parts.append(scalars(start=f"DIRECT, L{target}"))
    parts += [f"L{len(graph)}:", scalars(*(f"sdi {name}, [a1, {8 * at}]" for at, name in enumerate(REGISTERS)))]
    for hand in HANDS:
        for age in range(1, AGES + 1):
            parts += [bundle("TSTORE", "S32", [], f"{hand}#{age}", "a0"), scalars("addi a0, 128, ->a0")]
    return parts


def model(graph, pe, seed, common):
    registers, block = {"s0": seed, "s1": common, "s2": 3, "s8": 12, "a4": common}, 0
    hands = {hand: [np.arange(32, dtype=np.int32) + registers[name] for name in REGISTERS] for hand in HANDS}
    trace = np.zeros(32, np.int32)
    while block < len(graph):
        steps, (register, bit), target = graph[block]
        for kind, *fields in steps:
            if kind == "scalar":
                total = registers[fields[1]] + registers[fields[0]] * fields[2]
                registers[fields[0]] = (total + 2**63) % 2**64 - 2**63
            elif fields[0][pe] == "1":
                a, b = (hands[hand][-age] for hand, age in fields[2:])
                hands[fields[1]] += [a - b] * (kind == "tile")
                trace = a if kind == "store" else trace
        registers["s8"] -= target <= block
        taken = (register is None or registers[register] & bit) and (target > block or registers["s8"] > 0)
        block = target if taken else block + 1
    return [hands[hand][: -AGES - 1 : -1] for hand in HANDS], [registers[name] for name in REGISTERS], trace


def check_random_program(seed, executors):
    rng = random.Random(seed)
    graph = random_graph(rng, rng.randrange(3, 16))
    program = kernel(SIGNATURE, *text_of(graph))
    for _ in range(3):
        seeds, common = [rng.randrange(8) for _ in range(4)], rng.randrange(1, 16, 2)
        expected = list(zip(*(model(graph, pe, seeds[pe], common) for pe in range(4))))
        for run in executors:
            outputs = np.zeros((4, 2, 3, 32), np.int32), np.zeros((4, 3), np.int64), np.zeros((4, 32), np.int32)
            run(program, *outputs, np.array(seeds), common)
            for output, wanted in zip(outputs, expected):
                np.testing.assert_array_equal(output, wanted, f"{run.__name__}, seed {seed}")


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    check_random_program(seed, [in_oracle, as_ir, *[in_emulator] * (seed < 15)])


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_with_ragged_and_shared_tiles(seed):
    """Here the oracle is the model. Tiles of different widths meet at joins, and pass between PEs."""
    rng = random.Random(seed)

    def tile_step(mask, hand, a, b):
        source, shared, width = f"{a[0]}#{a[1]}", f"S{rng.randrange(2)}", rng.choice([4, 8, 32])
        ragged = scalars(f"andi {rng.choice(REGISTERS)}, {width - 1}, ->t", "addi t#1, 1, ->s3")
        return rng.choice(
            [
                ragged + "\n" + bundle("TCI", "S32", ["s3", 1, width], f"->{hand}<128B>", "s0", mask=mask),
                bundle("TMOV", "S32", [], f"{source} ->{shared}<128B>", mask=rng.choice(MASKS[6:10])),
                bundle("TMOV", "S32", [], f"{shared} ->{hand}<128B>", mask=mask),
            ]
        )

    start = [bundle("TMOV", "S32", [], f"T#{1 + n} ->S{n}<128B>", mask="0010") for n in range(2)]
    program = kernel(SIGNATURE, *text_of(random_graph(rng, rng.randrange(3, 12)), tile_step, start))
    seeds, results = np.array([rng.randrange(8) for _ in range(4)]), []
    for run in [in_oracle, as_ir, *[in_emulator] * (seed < 10)]:
        outputs = np.zeros((4, 2, 3, 32), np.int32), np.zeros((4, 3), np.int64), np.zeros((4, 32), np.int32)
        run(program, *outputs, seeds, seed | 1)
        results.append(np.concatenate(outputs, None))
        np.testing.assert_array_equal(results[-1], results[0])


def count_operations(program, *args):
    return sum(1 for _ in lowered(program, *args).body.walk())


def early_exits(count):
    tests = (scalars(f"sdi a1, [a0, {8 * n}]", f"setc.eqi a1, {n}", start="COND, end") for n in range(count))
    return kernel(f"marks: inout i64[{count}], stop: i64", *tests, "end:")


@pytest.mark.parametrize("run", [in_oracle, as_ir, in_emulator])
def test_a_long_chain_of_early_exits(run):
    marks = np.zeros(200, np.int64)
    run(early_exits(200), marks, 131)
    assert marks.tolist() == [131] * 132 + [0] * 68


def test_the_ir_grows_linearly_with_branches_that_overlap():
    """Each jump passes the next label, so copying the code after a branch would double it at every step."""

    def size(count):
        jumps = (
            f"L{n}:\n" + scalars(f"sdi a1, [a0, {8 * n}]", f"setc.andi a1, {n + 1}", start=f"COND, L{n + 2}")
            for n in range(count)
        )
        program = kernel("marks: inout i64[400], bits: i64", *jumps, f"L{count}:\nL{count + 1}:")
        return count_operations(program, np.zeros(400, np.int64), 5)

    assert size(400) < 4.2 * size(100)


def nest(depth):
    """All the loops count in one register, and each but the innermost then finds that it is done."""
    opening = (f"L{n}:\nC.BSTART.STD" for n in range(depth))
    closing = (scalars("addi s0, 1, ->s0", "setc.lt s0, a1", start=f"COND, L{n}") for n in reversed(range(depth)))
    return kernel("turns: out i64[1], limit: i64", *opening, *closing, scalars("sdi s0, [a0, 0]"))


@pytest.mark.parametrize("run", [in_oracle, as_ir])
def test_loops_nested_to_the_limit(run):
    turns = np.zeros(1, np.int64)
    run(nest(64), turns, 2)
    assert turns == 65


def test_loops_nested_past_the_limit():
    with pytest.raises(ptoc.Error, match="at most 64 deep"):
        nest(65)


def test_a_loop_with_two_entries_is_refused():
    middle, top = scalars("setc.eqi a0, 1", start="COND, middle"), scalars("setc.eqi a0, 2", start="COND, top")
    with pytest.raises(ptoc.Error, match="give the loop one entry"):
        kernel("n: i64", middle, "top:", scalars("subi a0, 1, ->a0"), "middle:", top)


def test_calls_that_multiply_past_the_limit_are_refused():
    functions = [
        f"f{n}:\nFENTRY [ra ~ ra], sp!, 8\nBSTART.CALL f{n + 1}, a{n}_, ->ra\na{n}_:\n"
        f"BSTART.CALL f{n + 1}, b{n}_, ->ra\nb{n}_:\nFRET.STK [ra ~ ra], sp!, 8"
        for n in range(40)
    ]
    with pytest.raises(ptoc.Error, match="limit of 1,000,000 instructions"):
        kernel("", *functions, "f40:")


def test_recursion_is_refused():
    with pytest.raises(ptoc.Error, match="calls itself is not supported yet"):
        kernel("", "BSTART.CALL test, back, ->ra", "back:")


def test_a_call_that_loses_the_return_address_is_refused():
    with pytest.raises(ptoc.Error, match="must save ra"):
        kernel("", "BSTART.CALL leaf, back, ->ra", "back:", RETURN, "leaf:")


@pytest.mark.parametrize("run", [in_oracle, as_ir, in_emulator])
def test_a_tile_may_be_read_in_every_turn_but_the_first(run):
    program = kernel(
        "y: inout i32[4, 32], turns: i64",
        "top:",
        scalars("setc.eq s0, zero", start="COND, skip"),
        bundle("TSTORE", "S32", [], "T#1", "a0", mask="1000"),
        "skip:",
        bundle("TCI", "S32", [32], "->T<128B>", "s0"),
        scalars("addi s0, 1, ->s0", "addi a0, 128, ->a0", "setc.lt s0, a1", start="COND, top"),
    )
    y = np.zeros((4, 32), np.int32)
    run(program, y, 4)
    np.testing.assert_array_equal(y, [np.zeros(32), *(np.arange(32) + turn for turn in range(3))])


def test_the_matmul_loop_is_two_loads_and_a_product(kernels):
    a = np.zeros((128, 128), bfloat16)
    function = lowered(ptoc.load(kernels / "matmul.pto"), np.zeros((128, 128), np.float32), a, a)
    [loop] = [op for op in function.body.walk() if op.name == "loop"]
    on_tiles = [op.name for op in loop.walk() if op.results and len(op.result.shape) > 1 and op.name != "reshape"]
    assert on_tiles == ["raw_load", "raw_load", "dot"]


@pytest.mark.parametrize("run", [in_oracle, as_ir, in_emulator])
def test_a_mask_of_pes_that_never_enter_a_divergent_loop(run):
    """PE0 skips the branch, so it has no tile for the bundle that names it."""
    program = kernel(
        "y: inout i32[4, 32]",
        per_pe(a0=128),
        scalars("ssrget 0x26, ->s0", "c.movi 0, ->s1", "setc.lti s0, 2", start="COND, end"),
        bundle("TLOAD", "S32", [32], "->T<128B>", "a0"),
        "again:",
        bundle("TNEG", "S32", [32], "T#1 ->T<128B>", mask="1000"),
        bundle("TADD", "S32", [32], "T#1 T#1 ->T<128B>"),
        scalars("addi s1, 1, ->s1", "setc.lt s1, s0", start="COND, again"),
        bundle("TNEG", "S32", [32], "T#1 ->T<128B>", mask="0100"),
        bundle("TSTORE", "S32", [], "T#1", "a0"),
        "end:",
    )
    run(program, y := np.ones((4, 32), np.int32))
    assert y.tolist() == [[value] * 32 for value in (1, 1, 4, 8)]
