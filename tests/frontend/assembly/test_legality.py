"""Each legality rule has a program that breaks it, and a twin that differs in one place and is accepted."""

import re

import numpy as np
import pytest
from programs.writing import bundle as op
from programs.writing import constant, scalars, source

import ptoc

# What every program starts with. T#1 and T#2 are 4 x 16 FP32, U#1 is 4 x 16 S32, M#1 and N#1 are FP16 factors for a
# 4 x 8 x 16 product, and S0 and S1 are 16 x 16 FP16. Memory is all zeros.
PRELUDE = [
    scalars("addi zero, 64, ->s0", "c.movi 1, ->x1", "c.movi 2, ->x2"),
    *[op("TLOAD", "FP32", [16, 4], "->T<256B>", "a0, s0")] * 2,
    op("TLOAD", "S32", [16, 4], "->U<256B>", "a0, s0"),
    op("TLOAD", "FP16", [16, 4], "->M<512B>", "a0, s0", "ND2M16"),
    op("TLOAD", "FP16", [8, 16], "->N<256B>", "a0, s0", "ND2N8"),
    *(op("TLOAD", "FP16", [16, 16], f"->S{number}<512B>", "a0, s0", mask="1000") for number in range(2)),
]
D, MNK = [16, 4], [4, 8, 16]
ADD = op("TADD", "FP32", D, "T#1 T#2 ->T<256B>")
NEG = "BSTART.VEC TNEG, FP32\nC.B.DIMI 16, ->lb0\nC.B.DIMI 4, ->lb1\n"
ILLEGAL, CONTROL, LEGALITY = "IllegalInstruction", "BundleControl", "TileLegality"


def load(dtype, dims=D, tile="->T<256B>", layout=None, mask="1111"):
    return op("TLOAD", dtype, dims, tile, "a0, s0", layout, mask)


def product(fpatr=None, tiles="M#1 N#1 ->T<512B>", **more):
    return op("TMATMUL", "FP16", MNK, tiles, fpatr=fpatr, **more)


def with_scalar(number, *bundles):
    """`number` is in s1."""
    return "\n".join([scalars(f"hl.lis {number}, ->s1"), *bundles])


def piece(modifier, tile="->T<128B>", dims=(32,), dtype="S32", mask="1111"):
    return op("TEXPANDS", dtype, dims, f"{tile}@{modifier}", mask=mask)


def lines(*parts):
    return "\n".join(parts)


FIRST, LAST = piece("1,0,zero,0,2"), piece("0,1,zero,1,0")
WORDS = load("U32", [4, 4], "->M<512B>", "ND2M32")
UNIT_SCALE = "0x3f800000"

# The fault, words of the message, and a program in which {wrong|right} marks the one difference.
RULES = [
    # Encodings
    (ILLEGAL, "did you mean TADD", ADD.replace("TADD", "{TAD|TADD}")),
    (ILLEGAL, "did you mean TLOAD", load("FP32").replace("BSTART.TLSU TLOAD,", "BSTART.{TLAOD|TLOAD}")),
    (ILLEGAL, "did you mean addi", scalars("{adi|addi} a1, 1, ->a1")),
    (ILLEGAL, "did you mean FP32", ADD.replace("FP32", "{FP33|FP32}")),
    (ILLEGAL, "code 15 is reserved", ADD.replace("FP32", "{15|1}")),
    (ILLEGAL, "selector 0x5 is reserved", ADD.replace("VEC TADD", "TEPL 0, {5|1}")),
    (ILLEGAL, "BSTART.VEC TADD", ADD.replace("VEC", "{CUBE|TEPL}")),
    (ILLEGAL, "cannot be encoded", ADD.replace("1111", "{1010|1110}")),
    (ILLEGAL, "128B to 64KB", ADD.replace("256B", "{128KB|64KB}")),
    (ILLEGAL, "128B to 256KB", load("FP16", tile="->S0<{13|11}>", mask="1000")),
    (ILLEGAL, "S0..S63", load("FP32", tile="->S{64|63}<256B>", mask="1000")),
    (ILLEGAL, "T#1 to T#16", ADD.replace("T#2", "T#{17|2}")),
    (ILLEGAL, "0..255", NEG.replace("16", "{272|16}") + "B.IOT T#1, mask=1111, last, ->T<256B>"),
    (ILLEGAL, "at most two Local sources", NEG + "B.IOT {T#1, T#1, |}T#1, mask=1111, last, ->T<256B>"),
    (ILLEGAL, "B.DATR has no word", op("TNEG", "FP32", D, "T#1 ->T<256B>", datr="{Zer|Zero}")),
    (ILLEGAL, "an operand is missing", scalars("add a1, {|a1, }->a1")),
    (ILLEGAL, "not a register", scalars("c.movr {a8|a7}, ->a1")),
    (ILLEGAL, "t#2 is unwritten", scalars("c.movi 1, ->t", "c.movr t#{2|1}, ->a1")),
    (ILLEGAL, "PreQuant 6 is reserved", product(["{6|1}"])),
    (ILLEGAL, "write 0 here", lines(FIRST, piece("0,1,zero,1,{2|0}"))),
    # The structure of bundles
    (CONTROL, "at most one B.DATR", ADD + "\nB.DATR Zero{\nB.DATR Zero|}"),
    (CONTROL, "at most one B.CATR", ADD + "\nB.CATR atomic{\nB.CATR aq|}"),
    (CONTROL, "at most one B.IOR", load("FP32") + "{\nB.IOR [a0, s0]|}"),
    (CONTROL, "at most one B.FPATR", product().replace("B.DIM", "{B.FPATR 0,0,0,0,0,0,0\n|}B.DIM", 1)),
    (CONTROL, "LB0 is written twice", ADD + "\nC.B.DIMI 16, ->lb{0|2}"),
    (CONTROL, "cannot read t#1", op("TADDS", "FP32", D, "T#1 ->T<256B>", "{t#1|s0}")),
    (CONTROL, "B.FPATR must come before", re.sub("(B.FPATR.*\n)((?s:.*))", r"{|\1}\2\n{\1|}", product())),
    (CONTROL, "needs a B.FPATR", re.sub("(B.FPATR.*)", r"{|\1}", product())),
    (CONTROL, "takes no B.FPATR", NEG + "{B.FPATR 0,0,0,0,0,0,0|}\nB.IOT T#1, mask=1111, last, ->T<256B>"),
    (CONTROL, "must have `last`", ADD.replace(", last", "{|, last}")),
    (CONTROL, "must have `last`", ADD.replace("T#1, mask=1111", "T#1, mask=1111{, last|}")),
    (CONTROL, "S0 appears twice", op("TMATMUL", "FP16", [16, 16, 16], "S0 S{0|1} ->T<1KB>")),
    (CONTROL, "an operand is missing", NEG.replace("TNEG", "TADD") + "B.IOT T#1, {|T#2, }mask=1111, last, ->T<256B>"),
    (CONTROL, "an operand is missing", NEG + "B.IOT T#1, mask=1111, last{|, ->T<256B>}"),
    (CONTROL, "a surplus operand", NEG + "B.IOT T#1, {T#2, |}mask=1111, last, ->T<256B>"),
    (CONTROL, "a surplus operand", op("TADDS", "FP32", D, "T#1 ->T<256B>", "s0, {s0|zero}")),
    (CONTROL, "no scalar result", ADD + "\nB.IOR zero, ->{a1|zero}"),
    (CONTROL, "needs `B.IOR", op("MGATHER", "FP32", D, "U#1 ->T<256B>") + "{|\nB.IOR [a0]}"),
    (CONTROL, "belongs in a scalar bundle", ADD + "\n{|C.BSTART.STD}\nc.movi 1, ->a1"),
    (CONTROL, "belongs in a tile bundle", ADD + "\n{BSTOP|}\nB.DATR Zero"),
    (CONTROL, "needs a test", scalars("{|setc.eq a0, a1}", start="COND, on") + "\non:"),
    (CONTROL, "exactly one setc", scalars("setc.eq a0, a1", "{setc.ne a0, a1|}", start="COND, on") + "\non:"),
    (
        CONTROL,
        "inside a bundle",
        lines(scalars(start="DIRECT, on"), "C.BSTART.STD\non:", "{|C.BSTART.STD}", "c.movi 1, ->a1"),
    ),
    (
        CONTROL,
        "directly",
        NEG.replace("FP32", "FP16") + "B.IOT M#1, mask=1111, last, ->T<256B>\n{B.DATR Zero|}\nB.SUBVIEW 0, zero, 0, 3",
    ),
    (
        CONTROL,
        "has no source 1",
        op("TNEG", "FP16", D, "M#1 ->T<256B>").replace("mask=1111\n", "mask=1111\nB.SUBVIEW {1|0}, zero, 0, 3\n"),
    ),
    # Masks, hands and Shared tiles
    (LEGALITY, "one mask", ADD.replace("T#2, mask=1111", "T#2, mask={1110|1111}")),
    (LEGALITY, "T#3 is unwritten", ADD.replace("T#2", "T#{3|2}")),
    (LEGALITY, "unwritten.* on PE3", lines(load("FP32", mask="{1110|1111}"), ADD.replace("T#2", "T#3"))),
    (
        LEGALITY,
        "T#3 is unwritten",
        lines("top:", ADD.replace("T#2", "T#{3|2}"), scalars("setc.eq a0, a1", start="COND, top")),
    ),
    (LEGALITY, "nothing has been written", op("TMOV", "FP16", [], "S{2|1} ->T<512B>")),
    (
        LEGALITY,
        "Local tiles only",
        op("TNEG", "FP16", [16, 4], "M#1 ->T<512B>").replace("B.IOT M#1", "{B.IOS S0|B.IOT M#1}"),
    ),
    (LEGALITY, "one PE writes all", load("FP32", tile="->S2<256B>", mask="{1100|0100}")),
    (LEGALITY, "Shared tile cannot have", load("FP16", tile="->S2<512B>", layout="{ND2M16|NORM}", mask="1000")),
    (LEGALITY, "Shared tile cannot have", op("TMOV", "FP16", [], "M#1 ->S2<512B>", datr="{NORM|M162ND}", mask="1000")),
    (LEGALITY, "depending on", lines(scalars("setc.eq a1, zero", start="COND, on"), load("{S32|FP32}"), "on:", ADD)),
    (
        "TileAllocation",
        "Local tiles of a PE",
        lines(
            *[load("FP32", tile="->T<{64KB|32KB}>")] * 5,
            *(op("TSTORE", "FP32", [], f"T#{n}", "a0, s0") for n in range(1, 6)),
        ),
    ),
    (
        "TileAllocation",
        "Shared tiles",
        lines(
            load("FP32", tile="->S2<{256KB|128KB}>", mask="1000"),
            *(op("TMOV", "DTYPE_NONE", [], f"S{n} ->T<512B>") for n in (0, 2)),
        ),
    ),
    # Dimensions and capacities
    (LEGALITY, "needs its valid columns", op("TEXPANDS", "FP32", [], "->T<256B>") + "\nC.B.DIMI 4, ->lb{1|0}"),
    (LEGALITY, "must lie in 1..65535", load("FP32", [16, "{zero|x1}"])),
    (LEGALITY, "power of two", load("FP32", [12, 4, "{12|16}"])),
    (LEGALITY, "do not fit in Col", load("FP32", [16, 1, "{x2|s0}"])),
    (LEGALITY, "too large for its size of 128B; it needs 256B", load("FP32", tile="->T<{128B|256B}>")),
    (LEGALITY, "too large for its size", load("FP32", [9, 1], "->T<{512B|1KB}>", "ND2M16")),
    (LEGALITY, "at most 65535", load("U8", [1, 1], "->T<{64KB|32KB}>")),
    (LEGALITY, "at most 16 rows", load("FP32", [2, 17], layout="{ND2M16|ND2M32}")),
    (LEGALITY, "no CUBE layout", load("{FP64|FP32}", [2, 2], layout="ND2M16")),
    (LEGALITY, "takes no LB2", load("FP32", [2, 2], layout="ND2M16") + "{\nC.B.DIMI 2, ->lb2|}"),
    (LEGALITY, "needs its valid rows", load("FP32", [2], layout="ND2M16") + "{|\nC.B.DIMI 2, ->lb1}"),
    (LEGALITY, "memory is row-major", load("FP32", layout="{DN2ND|ND2DN}")),
    # Types, layouts and shapes of operands
    (LEGALITY, "does not take FP32", ADD.replace("TADD", "{TAND|TSUB}")),
    (LEGALITY, "holds S32", ADD.replace("T#2", "{U#1|T#2}")),
    (LEGALITY, "valid shape 3 x 16", lines(load("FP32", [16, "{3|4}"]), ADD)),
    (
        LEGALITY,
        "has layout CUBE_M16",
        lines(load("FP32", tile="->T<1KB>", layout="{ND2M16|NORM}"), op("TADD", "FP32", D, "T#2 T#1 ->T<256B>")),
    ),
    (
        LEGALITY,
        "has layout CUBE_M16",
        op("TROWSUM", "FP16", D, "M#1 ->T<128B>").replace("1111\n", "1111\n{|B.SUBVIEW 0, zero, 0, 3}\n"),
    ),
    (
        LEGALITY,
        "needs a predicate",
        lines(op("TCMPS", "FP32", D, "T#1 ->U<128B>"), op("TSEL", "FP32", D, "{T|U}#1 T#1 T#2 ->T<256B>")),
    ),
    (
        LEGALITY,
        "each physical element",
        lines(load("FP32", tile="->T<8KB>"), op("TCMPS", "FP32", D, "T#1 ->U<{128B|256B}>")),
    ),
    (
        LEGALITY,
        "needs 4 x 1",
        lines(op("TROWMAX", "FP32", D, "T#1 ->T<128B>"), op("TROWEXPAND", "FP32", D, "T#{2|1} ->T<256B>")),
    ),
    (LEGALITY, "only from FP32", op("TCVT", "S32", D, "U#1 ->T<256B>", datr="{E8M0|E4M3}")),
    (LEGALITY, "needs `B.DATR M162ND", op("TSTORE", "FP16", [], "M#1", "a0, s0", "{NORM|M162ND}")),
    (LEGALITY, "has layout CUBE_M16", op("TSTORE", "FP16", [], "M#1", "a0, s0", "{M322ND|M162ND}")),
    (LEGALITY, "needs 2 x 16", op("TSTORE", "FP16", [16, "{2|4}"], "M#1", "a0, s0", "M162ND")),
    (
        LEGALITY,
        "undefined elements",
        lines(
            op("TNEG", "FP32", D, "T#1 ->T<512B>", datr="{Null|Min}"), op("TSTORE", "FP32", [16, 8], "T#1", "a0, s0")
        ),
    ),
    (LEGALITY, "`down` must lie in 0..1", op("TCI", "S32", [16], "->T<128B>", "zero, {x2|x1}")),
    (LEGALITY, "one row", op("TCI", "S32", [16, "{x2|x1}"], "->T<128B>")),
    (LEGALITY, "-65535..65535", with_scalar("{65536|65535}", op("TTRI", "S32", D, "->T<256B>", "s1"))),
    (LEGALITY, "groups of 1..64", with_scalar("{65|64}", op("TSORT", "FP32", ["s1"], "T#1 ->T<256B> ->U<256B>"))),
    (LEGALITY, "takes no LB1", op("TSORT", "FP32", [], "T#1 ->T<256B> ->U<256B>") + "\nC.B.DIMI 4, ->lb{1|0}"),
    (LEGALITY, "needs 1 x 16", lines(load("FP32", [16]), op("TMRGSORT", "FP32", [], "T#1 T#{2|1} ->T<128B>"))),
    (
        LEGALITY,
        "has bytes 0..1",
        lines(load("U16"), load("U8"), op("THISTOGRAM", "U16", [], "T#2 T#1 ->T<4KB>", datr="U32, byte{2|1}")),
    ),
    (LEGALITY, "S8 or U8", op("TQUANT", "FP32", D, "T#1 ->T<128B>", datr="{S16|U8}")),
    (
        LEGALITY,
        "positive, finite",
        with_scalar("{0x7f800000|0x7f000000}", op("TQUANT", "FP32", D, "T#1 ->T<128B>", "s1", "S8")),
    ),
    (LEGALITY, "the other no larger", lines(load("FP32", [16, 2]), op("TPARTADD", "FP32", D, "T#1 T#{1|2} ->T<256B>"))),
    (LEGALITY, "describe the result", op("TCONCAT", "FP32", ["{16|32}", 4], "T#1 T#2 ->T<512B>")),
    (LEGALITY, "window reaches to 5 x 16", op("TEXTRACT", "FP32", [16, 3], "T#1 ->T<256B>", "{x2|x1}")),
    (LEGALITY, "window reaches", op("TINSERT", "FP32", [], "T#1 T#2 ->T<256B>", "zero, {x1|zero}")),
    (
        LEGALITY,
        "not whole images",
        with_scalar("{0x0103|0x0202}", op("TIMG2COL", "FP32", D, "T#1 ->T<256B>", "zero, zero, s1")),
    ),
    (
        LEGALITY,
        "does not fit in 2",
        with_scalar("{0x030202|0x020202}", op("TIMG2COL", "FP32", [16], "T#1 ->T<256B>", "zero, zero, s1")),
    ),
    (LEGALITY, "at least that", op("TFILLPAD", "FP32", [16, "{3|5}"], "T#1 ->T<512B>")),
    (LEGALITY, "holds FP32", op("TGATHER", "FP32", D, "T#1 {T#2|U#1} ->T<256B>")),
    (LEGALITY, "size of its source", op("GMOV", "FP32", [], "T#1 ->T<{512B|256B}>")),
    (LEGALITY, "`peer` must lie in 0..3", op("GMOV", "FP32", [], "T#1 ->T<256B>", "{s0|x2}")),
    (
        LEGALITY,
        "at most 4 in all",
        with_scalar("{0x302|0x202}", WORDS, op("TPACK", "U32", [], "M#1 M#1 ->T<512B>", "s1")),
    ),
    (LEGALITY, "from byte 3", with_scalar("{0x203|0x103}", WORDS, op("TUNPACK", "U32", [], "M#1 ->T<512B>", "s1"))),
    (LEGALITY, "a mode 0..3", with_scalar("{4|3}", WORDS, op("TSHUF", "U32", [], "M#1 M#1 ->T<512B>", "s1"))),
    (
        LEGALITY,
        "another tile",
        lines(*[load("U8", [4, 4], "->M<128B>", "ND2M32")] * 2, op("TPERMUTE", "U8", [], "M#1 M#1 M#{1|2} ->T<128B>")),
    ),
    ("DataPage", "lies in no array", load("FP32").replace("a0", "{s0|a0}")),
    ("DataPage", "make a frame", scalars("sdi a0, [sp, {0|-8}]")),
    ("DataAlignment", "multiple of 8", scalars("sdi a0, [sp, {-12|-16}]")),
    # Matrix bundles
    (LEGALITY, "needs 4 x 8", product().replace("zero, 16", "zero, {8|16}")),
    (LEGALITY, "needs CUBE_N8", product(tiles="M#1 {M|N}#1 ->T<512B>")),
    (LEGALITY, "B's type in B.DATR", product(datr="{S8|FP16}")),
    (LEGALITY, "TGEMV has one row", product().replace("TMATMUL", "{TGEMV|TMATMUL}")),
    (LEGALITY, "mask must be 1111", op("TMATMUL", "FP16", [16, 16, 16], "S0 S1 ->T<1KB>", mask="{1110|1111}")),
    (
        LEGALITY,
        "at most 128 rows",
        with_scalar(
            "{129|128}",
            load("FP16", [16, "s1"], "->S0<8KB>", mask="1000"),
            op("TMATMUL", "FP16", ["s1", 16, 16], "S0 S1 ->T<2KB>"),
        ),
    ),
    (LEGALITY, "TransA needs", product([*[0] * 7, "{1|0}"])),
    (LEGALITY, "cannot accumulate into", lines(product(), op("TMATMUL_ACC", "FP16", MNK, "T#1 M#1 N#1 ->{T|U}<512B>"))),
    (
        LEGALITY,
        "that of A",
        lines(
            load("FP32", [8, 4], "->U<1KB>", "{ND2M32|ND2M16}"), op("TMATMUL_ACC", "FP16", MNK, "U#1 M#1 N#1 ->U<512B>")
        ),
    ),
    (LEGALITY, "needs FP32", lines(load("{FP16|FP32}", [8]), op("TMATMUL_BIAS", "FP16", MNK, "M#1 N#1 T#1 ->T<512B>"))),
    (LEGALITY, "does not take TMATMUL's FP32", with_scalar(UNIT_SCALE, product(["{3|24}"], ior="s1"))),
    (LEGALITY, "fixes the rounding", product([1], datr="{RTZ|RNONE}")),
    (LEGALITY, "takes no Sat", product(datr="{sat|nosat}")),
    (LEGALITY, "positive, normal FP19", with_scalar("{0x2000|0x802000}", product([32], ior="s1"))),
    (LEGALITY, "outside its fields", with_scalar("{0x3f800001|0x3f800000}", product([32], ior="s1"))),
    (
        LEGALITY,
        "RowMaxInit needs RowMaxEn",
        lines(
            load("FP32", [1, 4]),
            op("TMATMUL", "FP16", MNK, "M#1 N#1 T#1 ->T<512B> ->U<128B>", fpatr=[0, 0, "{1|0}", "{0|1}", "{1|0}", 1]),
        ),
    ),
    (
        LEGALITY,
        "need each other",
        op("TMATMUL", "FP16", MNK, "M#1 N#1 ->T<512B> ->U<128B>", fpatr=[0, 0, "{0|1}", 0, 1]),
    ),
    (LEGALITY, "MaxAbsEn needs", product([*[0] * 6, "{1|0}"])),
    (LEGALITY, "TransB needs", product([*[0] * 8, "{1|0}"])),
    (
        LEGALITY,
        "CScaleEn needs",
        lines(
            load("FP32", [8]),
            load("U8", [1, 4], "->U<128B>", "ND2M32"),
            op("TMATMUL_BIAS", "FP16", MNK, "M#1 N#1 T#1 U#1 ->T<512B>", fpatr=[*[0] * 9, "{1|0}"]).replace(
                "B.IOT U#1, mask=1111", "{B.IOT U#1, mask=1111|}"
            ),
        ),
    ),
    # Ranges
    (LEGALITY, "needs a CUBE layout", ADD.replace("T#1, mask=1111", "T#1, mask=1111{\nB.SUBVIEW 0, zero, 0, 1|}")),
    (LEGALITY, "lies outside M#1", op("TNEG", "FP16", [4, 4], "M#1@zero,{4|3},1 ->T<128B>")),
    (LEGALITY, "leave S0", op("TMOV", "FP16", [], "S0@zero,{3|2},2 ->T<256B>")),
    (
        LEGALITY,
        "part of one row",
        lines(load("FP32", [64, 4], "->S0<1KB>", mask="1000"), op("TMOV", "FP32", [], "S0@zero,{1|2},2 ->T<256B>")),
    ),
    (LEGALITY, "0..2047 CELLs", with_scalar("{-1|0}", piece("1,1,s1,0,1"))),
    (CONTROL, "already has an open generation", lines(FIRST, piece("{1,1,zero,0,1|0,1,zero,1,0}"))),
    (CONTROL, "no open generation", lines(FIRST, piece("0,1,zero,1,0", "->{U|T}<128B>"))),
    (CONTROL, "before an ordinary write", lines(FIRST, op("TEXPANDS", "S32", [32], "->{T|U}<128B>"), LAST)),
    (LEGALITY, "another mask", lines(FIRST, piece("0,1,zero,1,0", mask="{1110|1111}"))),
    (LEGALITY, "must agree in type", lines(FIRST, piece("0,1,zero,1,0", dtype="{U32|S32}"))),
    (LEGALITY, "leave the parent", lines(FIRST, piece("0,1,zero,{2|1},0"))),
    (LEGALITY, "already covers CELL 0", lines(FIRST, piece("0,1,zero,{0|1},0"))),
    (LEGALITY, "no piece covers CELL 2", lines(piece("1,0,zero,0,{3|2}"), LAST)),
    (
        LEGALITY,
        "cannot be rolled back",
        lines(
            load("S32", [16]),
            load("S32", [16], "->U<256B>"),
            op("TSCATTER", "S32", [16], "T#1 U#1 ->T<256B>@1,1,zero,0,2").replace("TSCATTER", "{TSCATTER|TGATHER}"),
        ),
    ),
    (
        LEGALITY,
        "cannot be rolled back",
        op("MGATHER_CAS", "S32", D, "U#1 U#1 U#1 ->T<256B>", "a0").replace(
            "\nB.IOR", "{\nB.ASSEMBLE 1, 1, zero, 0, 2|}\nB.IOR"
        ),
    ),
]

# These depend on what memory or a register holds, so only running finds them. a1 is 1.
ONES = op("TEXPANDS", "S32", D, "->U<256B>", "{zero|a1}")
DATA_FAULTS = [
    (LEGALITY, "divisor of zero", lines(ONES, op("TDIV", "S32", D, "U#1 U#1 ->T<256B>"))),
    (
        LEGALITY,
        "its scalar, which is zero",
        lines(scalars("subi a1, {1|2}, ->s1"), op("TREMS", "S32", D, "U#1 ->T<256B>", "s1")),
    ),
    (
        LEGALITY,
        "none of the 4 valid rows",
        with_scalar(
            "{4|3}", op("TEXPANDS", "S32", D, "->U<256B>", "s1"), op("TGATHER", "FP32", D, "T#1 U#1 ->T<256B>")
        ),
    ),
    (
        LEGALITY,
        "names too",
        with_scalar(
            "{1|0}",
            op("TTRI", "S32", [1, 2], "->U<128B>", "s1, x1"),
            op("TSCATTER", "S32", [1, 2], "U#1 U#1 ->T<128B>"),
        ),
    ),
    (
        LEGALITY,
        "out of order",
        lines(
            op("TCI", "S32", [16], "->T<128B>"),
            op("TCVT", "S32", [16], "T#1 ->T<128B>", datr="FP32"),
            op("TMRGSORT", "FP32", [], "T#1 T#1 ->T<128B>", "{a1|zero}"),
        ),
    ),
    (
        LEGALITY,
        "is not a TF32",
        lines(op("TEXPANDS", "TF32", D, "->T<256B>", "{a1|zero}"), op("TNEG", "TF32", D, "T#1 ->T<256B>")),
    ),
    (
        LEGALITY,
        "neither 0 nor 1",
        lines(
            op("TEXPANDS", "S32", D, "->T<256B>", "{x2|x1}"), op("MGATHER_MASK", "FP32", D, "U#1 T#1 ->T<256B>", "a0")
        ),
    ),
    (LEGALITY, "is undefined", lines(op("MGATHER_MASK", "FP32", D, "U#1 U#1 ->T<256B>", "a0", "{Null|Zero}"), ADD)),
    (
        LEGALITY,
        "bytes in reach",
        with_scalar(
            "{8|7}",
            op("TEXPANDS", "U8", [4, 4], "->T<128B>", "s1"),
            *[op("TCVT", "U8", [4, 4], "T#1 ->M<128B>", datr="ND2M32")] * 2,
            op("TPERMUTE", "U8", [], "M#1 M#1 M#2 ->T<128B>"),
        ),
    ),
    (LEGALITY, "LB1 must lie in", lines(scalars("subi a1, {2|0}, ->s1"), load("FP32", [16, "s1"]))),
    (LEGALITY, "too large for its size", lines(scalars("addi a1, {4|3}, ->s1"), load("FP32", [16, "s1"]))),
    (
        LEGALITY,
        "T#3 is unwritten",
        lines(scalars("setc.eqi a1, {1|2}", start="COND, on"), load("FP32"), "on:", ADD.replace("T#2", "T#3")),
    ),
    (LEGALITY, "already covers CELL 1", lines(piece("1,0,a1,0,2"), piece("0,1,zero,{1|0},0"))),
    (
        CONTROL,
        "must meet at a GMOV",
        lines(
            scalars("ssrget 0x26, ->t", "addi a1, {0|9}, ->u", "setc.eq t#1, u#1", start="COND, on"),
            op("GMOV", "FP32", [], "T#1 ->T<256B>"),
            "on:",
        ),
    ),
    ("DataPage", "outside every array", lines(scalars("lui {4|1}, ->t", "add a0, t#1, ->a0"), load("FP32"))),
    (
        "DataPage",
        "outside every array",
        lines(scalars("lui {4|1}, ->t", "add a0, t#1, ->a0"), op("TPREFETCH", "FP32", D, ior="a0, s0")),
    ),
    ("DataAlignment", "multiple of 4", lines(scalars("addi a0, {2|4}, ->a0"), load("FP32"))),
]

# What compilers do although the ISA forbids it. The twin keeps to the letter.
LIBERTIES = [
    ("BSTART.SYS", "C.BSTART.{STD|SYS}\nssrget 0x26, ->a1"),
    ("encodes 0..4095", scalars("{addi|hl.addi} a1, 4096, ->a1")),
    ("is written `BSTART.SFU", op("TEXP", "FP32", D, "T#1 ->T<256B>").replace("SFU", "{VEC|SFU}")),
    ("the pad field", product(datr="FP16, byte0{, Null|}")),
    ("the pad field", load("FP32", layout="{Max|Zero}")),
    ("the rounding field", op("TADD", "FP32", D, "T#1 T#2 ->T<256B>", datr="{RTZ|RNONE}")),
    ("needs DTYPE_NONE", load("FP16", tile="->T<512B>", layout="ND2M16, {FP16|DTYPE_NONE}")),
    (
        "has Col = 1",
        lines(op("TROWMAX", "FP32", D, "T#1 ->T<128B>"), op("TNEG", "FP32", [1, 4, "{x2|x1}"], "T#1 ->T<128B>")),
    ),
    ("physical rows", lines(load("FP32", tile="->T<{512B|256B}>"), ADD)),
    (
        "powers of two",
        with_scalar(
            "{12|8}",
            load("FP16", ["s1", 16, 16], "->S1<512B>", mask="1000"),
            op("TMATMUL", "FP16", [16, "s1", 16], "S0 S1 ->T<1KB>"),
        ),
    ),
    (
        "is open in the ISA",
        op("TCVT", "FP16", D, "M#1 ->T<1KB>", datr="FP32").replace("1111\n", "1111\n{|B.SUBVIEW 0, zero, 0, 3}\n"),
    ),
    ("needs `c.setc.tgt", "C.BSTART.STD RET\n{|c.setc.tgt ra}"),
]


def twins(text):
    """The wrong program and the right one."""
    assert re.search(r"{[^{}]*\|[^{}]*}", text)
    return [
        source("x: inout u8[16384], one: i64", *PRELUDE, re.sub(r"{([^{}]*)\|([^{}]*)}", side, text))
        for side in (r"\1", r"\2")
    ]


def arguments():
    return np.zeros(16384, np.uint8), 1


def assert_points_into(error, text):
    assert error.location.text == text.split("\n")[error.location.line - 1]
    assert str(error).endswith("^")


def named(table):
    return [pytest.param(*row, id=f"{at} {row[-2]}") for at, row in enumerate(table)]


@pytest.mark.parametrize("fault, words, text", named(RULES))
def test_rule(fault, words, text):
    wrong, right = twins(text)
    with pytest.raises(ptoc.Error, match=words) as refusal:
        ptoc.parse(wrong)
    assert refusal.value.fault == fault
    assert_points_into(refusal.value, wrong)
    ptoc.parse(right).oracle(*arguments())


@pytest.mark.parametrize("fault, words, text", named(DATA_FAULTS))
def test_data_fault(fault, words, text):
    wrong, right = twins(
        lines(
            op("TEXPANDS", "FP32", D, "->N<256B>", "a1"),
            op("TSTORE", "FP32", [], "N#1", "a0"),
            scalars("addi a0, 64, ->a0"),
            text,
        )
    )
    program, (x, one) = ptoc.parse(wrong), arguments()
    for run in (program.oracle, program.check):
        with pytest.raises(ptoc.Error, match=words) as refusal:
            run(x, one)
        assert refusal.value.fault == fault
        assert_points_into(refusal.value, wrong)
        assert not x.any()
    ptoc.parse(right).oracle(x, one)
    assert x.any()


@pytest.mark.parametrize("words, text", named(LIBERTIES))
def test_liberty(words, text):
    loose, exact = map(ptoc.parse, twins(text))
    loose.oracle(*arguments())
    for run in (loose.options(pedantic=True).oracle, loose.options(pedantic=True).compile):
        with pytest.raises(ptoc.Error, match=f"{words}.*accepted without `pedantic`"):
            run(*arguments())
    exact.options(pedantic=True).oracle(*arguments())


def test_a_mask_of_zeros_excuses_a_bundle():
    text = op("TAND", "FP32", [], "T#9 ->T<128B>", mask="{1111|0000}") + "\nB.DATR Zero\nB.DATR Max"
    wrong, right = twins(lines(text, ADD, scalars(constant("s1", 5), "sdi s1, [a0, 0]")))
    with pytest.raises(ptoc.Error):
        ptoc.parse(wrong)
    ptoc.parse(right).oracle(x := arguments()[0], 1)
    assert x[0] == 5
