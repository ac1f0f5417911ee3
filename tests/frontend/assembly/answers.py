"""For every operation a case with its answer, worked out in plain numpy from the ISA's description."""

import operator
from fractions import Fraction
from functools import partial, reduce

import numpy as np
from isa.samples import random_bits, rounded, specials
from programs.single import Case, Operand

from ptoc.isa import dtypes as t
from ptoc.isa import formats

SHAPE = (4, 5, 13)
CASES = {}

# Fraction bits, least normal exponent, largest number and what overflow gives.
_F32_TOP = 2.0**128
FLOATS = {
    **{
        dtype: (bits, -126, _F32_TOP * (1 - 2.0 ** -(bits + 1)), np.inf)
        for dtype, bits in zip((t.f32, t.tf32, t.hf32, t.bf16), (23, 10, 11, 7))
    },
    t.f16: (10, -14, 65504, np.inf),
    t.e5m2: (2, -14, 57344, np.inf),
    t.e4m3: (3, -6, 448, np.nan),
}


def stored(x, dtype):
    """Floats rounded to nearest even, and integers wrapped."""
    if not dtype.is_float:
        low, high = dtype.limits
        return ((np.asarray(x).astype(object) - low) % (high - low + 1) + low).astype(formats.number_type(dtype))
    if dtype is t.f64:
        return np.asarray(x, float)
    bits, least, largest, overflow = FLOATS[dtype]
    step = 2.0 ** (np.maximum(np.frexp(x)[1] - 1, least) - bits)
    nearest = np.rint(x / step) * step
    return np.where(abs(nearest) > largest, np.copysign(overflow, x), nearest)


def sample(dtype, rng, shape=SHAPE, special=0.4):
    """Special values, random bits and everyday numbers."""
    count = int(np.prod(shape))
    plain = rounded(rng.normal(0, 3, count), dtype) if dtype.is_float else random_bits(dtype, count, rng)
    kinds = rng.choice(specials(dtype), count), random_bits(dtype, count, rng), plain
    pick = rng.choice(3, count, p=[special, special / 4, 1 - special * 1.25])
    return np.choose(pick, [formats.to_numbers(kind, dtype) for kind in kinds]).reshape(shape)


def bits_of(number, dtype):
    """With bits above the element's, which a bundle must ignore."""
    bits = formats.encode(np.asarray(number, formats.number_type(dtype)), dtype)
    return (int(bits) + (0x5A5A5A5A5A5A5A5A << dtype.bits)) % 2**64


def case(*names):
    def register(function):
        CASES.update({name: partial(function, name) for name in names})
        return function

    return register


def _extreme(sign, a, b):
    if a.dtype == object:
        return np.maximum(a, b) if sign > 0 else np.minimum(a, b)
    rank = [np.where(x == 0, np.copysign(5e-324, x), np.where(abs(x) == 5e-324, 2 * x, x)) * sign for x in (a, b)]
    return np.where(np.isnan(b) | (rank[0] > rank[1]) | (rank[0] == rank[1]) & (a * sign >= b * sign), a, b)


@np.vectorize(otypes=[float])
def _fused(dtype, a, b, c):
    if not np.isfinite([a, b, c]).all() or a == 0 or b == 0:
        return c if np.isfinite([a, b]).all() and a and b else a * b + c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if abs(exact) >= 2**1024 - 2**970:
        return np.inf if exact > 0 else -np.inf
    nearest = float(exact)  # it must not turn into a tie of a narrower type
    is_doubtful = dtype is not t.f64 and nearest != exact and np.float64(nearest).view(np.int64) % 2 == 0
    return np.nextafter(nearest, np.inf if exact > nearest else -np.inf) if is_doubtful else nearest


def arithmetic(name, dtype, *operands):
    if not dtype.is_float:
        operands = [np.asarray(x).astype(object) for x in operands]
    rule = {
        **{name.upper(): getattr(operator, name) for name in ("add", "sub", "mul", "xor", "neg", "abs")},
        **{"AND": operator.and_, "OR": operator.or_, "NOT": operator.invert, "REM": operator.mod},
        **{"EXP": np.exp, "LOG": np.log, "SQRT": np.sqrt, "RECIP": np.reciprocal, "RSQRT": lambda a: a**0 / np.sqrt(a)},
        **{"MAX": partial(_extreme, 1), "MIN": partial(_extreme, -1), "RELU": lambda a: np.where(a <= 0, 0, a)},
        "DIV": operator.truediv if dtype.is_float else lambda a, b: abs(a) // abs(b) * np.sign(a) * np.sign(b),
        "SHL": lambda a, b: a << b % dtype.bits,
        "SHR": lambda a, b: a >> b % dtype.bits,
        "FMA": partial(_fused, dtype) if dtype.is_float else lambda a, b, c: a * b + c,
        "EXPDIF": lambda a, b: np.exp(stored(a - b, dtype)),
    }[name]
    return stored(rule(*operands), dtype)


def _second(name, dtype, rng, shape=SHAPE):
    b = sample(dtype, rng, shape)
    return np.where(b == 0, 3, b).astype(b.dtype) if name in ("DIV", "REM") and not dtype.is_float else b


BINARY = ("ADD", "SUB", "MUL", "DIV", "REM", "AND", "OR", "XOR", "SHL", "SHR", "MAX", "MIN")
UNARY = ("ABS", "NOT", "NEG", "EXP", "LOG", "RECIP", "SQRT", "RSQRT", "RELU")


@case(*(f"T{name}" for name in (*BINARY, *UNARY, "FMA")))
def elementwise(name, dtype, rng):
    name, layout = name[1:], "ND" if dtype.bits == 64 else rng.choice(["ND", "ND", "M16", "M32"])
    xs = [sample(dtype, rng), *(_second(name, dtype, rng) for _ in range((name in BINARY) + 2 * (name == "FMA")))]
    return Case([Operand(x, dtype, layout) for x in xs], [Operand(arithmetic(name, dtype, *xs), dtype, layout)])


@case(*(f"T{name}S" for name in BINARY))
def with_a_scalar(name, dtype, rng):
    a, s = sample(dtype, rng), _second(name[1:-1], dtype, rng, (1, 1, 1))
    answer = arithmetic(name[1:-1], dtype, a, s)
    return Case([Operand(a, dtype)], [Operand(answer, dtype)], scalars=[bits_of(s.item(), dtype)])


@case("TCMP", "TCMPS")
def comparison(name, dtype, rng):
    mode, a = rng.choice(["eq", "ne", "lt", "le", "gt", "ge"]), sample(dtype, rng)
    b = sample(dtype, rng) if name == "TCMP" else a[0, 0, 0]
    sources, scalars = ([a, b], []) if name == "TCMP" else ([a], [bits_of(b, dtype)])
    answer = Operand(getattr(operator, mode)(a, b), t.boolean)
    return Case([Operand(x, dtype) for x in sources], [answer], scalars=scalars, datr=mode)


@case("TSEL", "TSELS")
def selection(name, dtype, rng):
    p, a, b = rng.random(SHAPE) < 0.5, sample(dtype, rng), sample(dtype, rng)
    others, scalars = ([Operand(b, dtype)], []) if name == "TSEL" else ([], [bits_of(b := b[0, 0, 0], dtype)])
    return Case([Operand(p, t.boolean), Operand(a, dtype), *others], [Operand(np.where(p, a, b), dtype)], None, scalars)


@case("TEXPANDS")
def fill(name, dtype, rng):
    s = sample(dtype, rng, (1,))[0]
    return Case([], [Operand(np.full(SHAPE, s), dtype)], scalars=[bits_of(s, dtype)])


@case("TCVT")
def conversion(name, dtype, rng):
    a, target = sample(dtype, rng), (t.f64, t.f16, t.i16)[rng.integers(3)]
    if target is t.i16 and dtype.is_float:
        answer = np.where(abs(np.trunc(a) + 0.5) < 2**15, np.trunc(a), -(2**15)).astype(np.int16)
    else:
        answer = stored(a.astype(float) if target.is_float else a, target)
    return Case([Operand(a, dtype)], [Operand(answer, target)], datr=f"{target.isa_name}, Null")


def _lines(*endings):
    return [f"T{side}{ending}" for side in ("ROW", "COL") for ending in endings]


def _reduced(name, a, dtype, answer, answer_type):
    return Case([Operand(a, dtype)], [Operand(answer, answer_type, width=1 if "ROW" in name else 16)], [13, 5, 16])


@case(*_lines("SUM", "PROD", "MAX", "MIN"))
def reduction(name, dtype, rng):
    a, axis, step = sample(dtype, rng, special=0.1), 2 if "ROW" in name else 1, {"SUM": "ADD", "PROD": "MUL"}
    a[0, 0], a[0, :, 0], a[1, 0], a[1, :, 0] = [np.nan if dtype.is_float else 1] * 2 + [-0.0] * 2
    terms = np.split(a, a.shape[axis], axis)
    start = {"SUM": np.zeros_like(terms[0]), "PROD": np.ones_like(terms[0])}.get(name[4:], terms[0])
    return _reduced(
        name, a, dtype, reduce(partial(arithmetic, step.get(name[4:], name[4:]), dtype), terms, start), dtype
    )


@case(*_lines("ARGMAX", "ARGMIN"))
def location(name, dtype, rng):
    a, sign = sample(dtype, rng), 1 if "MAX" in name else -1
    if dtype.is_float:
        a[0, 0], a[0, :, 0], a[1] = np.nan, np.nan, rng.choice([0.0, -0.0, np.nan], SHAPE[1:])

    def winner(line):
        return max(
            range(len(line)),
            key=lambda i: (
                line[i] == line[i],
                *np.nan_to_num([line[i] * 1.0 * sign, np.copysign(1, line[i]) * sign * (line[i] == 0)]),
                -i,
            ),
        )

    axis = 2 if "ROW" in name else 1
    return _reduced(
        name, a, dtype, np.expand_dims(np.apply_along_axis(winner, axis, a), axis), rng.choice([t.u32, t.i32])
    )


@case(*_lines(*(f"EXPAND{name}" for name in ("", "ADD", "SUB", "MUL", "DIV", "MAX", "MIN", "EXPDIF"))))
def broadcast(name, dtype, rng):
    step, by_rows = name[10:], "ROW" in name
    a, v = sample(dtype, rng), _second(step, dtype, rng, (4, 5, 1) if by_rows else (4, 1, 13))
    if not step:
        return Case([Operand(v, dtype)], [Operand(np.broadcast_to(v, SHAPE), dtype)])
    result = t.f32 if step == "EXPDIF" and by_rows else dtype
    answer = Operand(arithmetic(step, result, a, v), result)
    return Case([Operand(a, dtype), Operand(v, dtype)], [answer], datr=result.isa_name if result is not dtype else None)


@case("TCI")
def counting(name, dtype, rng):
    down = int(rng.integers(2))
    start = dtype.limits[not down] + (5 if down else -5)
    answer = stored(start + np.arange(13) * (-1 if down else 1) + np.zeros((4, 1, 1), int), dtype)
    return Case([], [Operand(answer, dtype)], scalars=[bits_of(start, dtype), down])


@case("TTRI")
def triangle(name, dtype, rng):
    diagonal, upper = int(rng.integers(-3, 9)), int(rng.integers(2))
    return Case(
        [], [Operand((np.triu if upper else np.tril)(np.ones(SHAPE), diagonal), dtype)], None, [diagonal, upper]
    )


@case("TGATHER")
def gather(name, dtype, rng):
    a, index = sample(dtype, rng, (4, 9, 13)), rng.integers(0, 9, SHAPE)
    sources = [Operand(a, dtype), Operand(index, rng.choice([t.i16, t.u32, t.i64]))]
    return Case(sources, [Operand(np.take_along_axis(a, index, 1), dtype)])


@case("TSCATTER")
def scatter(name, dtype, rng):
    a, index = sample(dtype, rng), rng.random((4, 9, 13)).argsort(1)[:, :5]
    answer = formats.decode(np.zeros((4, 9, 13), formats.bits_type(dtype)), dtype)
    np.put_along_axis(answer, index, a, 1)
    return Case([Operand(a, dtype), Operand(index, rng.choice([t.u16, t.i32, t.u64]))], [Operand(answer, dtype)])


def _order(line, descending):
    return sorted(
        range(len(line)), key=lambda i: (np.isnan(line[i]), 0 if np.isnan(line[i]) else line[i] * (-1) ** descending)
    )


@case("TSORT")
def sort(name, dtype, rng):
    a, descending, group = (
        sample(dtype, rng, (4, 2, 45)),
        int(rng.integers(2)),
        {t.f32: None, t.f16: 7, t.bf16: 64}[dtype],
    )
    groups = np.split(a, range(group or 32, 45, group or 32), 2)
    orders = [np.apply_along_axis(_order, 2, part, descending) for part in groups]
    values = np.concatenate([np.take_along_axis(part, order, 2) for part, order in zip(groups, orders)], 2)
    return Case(
        [Operand(a, dtype)], [Operand(values, dtype), Operand(np.concatenate(orders, 2), t.u32)], [group], [descending]
    )


@case("TMRGSORT")
def merge(name, dtype, rng):
    descending = int(dtype is t.f16)

    def in_order(x):
        return np.take_along_axis(x, np.apply_along_axis(_order, 2, x, descending), 2)

    a, b = (in_order(sample(dtype, rng, (4, 1, length))) for length in (13, 22))
    answer = Operand(in_order(np.concatenate([a, b], 2)), dtype)
    return Case([Operand(a, dtype), Operand(b, dtype)], [answer], [], [descending])


@case("THISTOGRAM")
def histogram(name, dtype, rng):
    size, filters = dtype.bytes, rng.choice([0, 7, 255], (4, 5, 1))
    parts, byte = rng.choice([0, 7, 255], (*SHAPE, size)), int(rng.integers(size - 1))
    wanted = filters[..., None] if size == 2 else filters[:, 2::-1, 0][:, None, None]
    kept = (parts[..., 1:] == wanted)[..., byte:].all(-1)
    counts = (kept[..., None] & (parts[..., byte, None] <= np.arange(256))).sum(2)
    sources = [Operand(parts @ 256 ** np.arange(size), dtype), Operand(filters, t.u8)]
    return Case(sources, [Operand(counts, t.u32)], [], datr=f"U32, byte{byte}")


@case("TQUANT")
def quantize(name, dtype, rng):
    a = np.concatenate([rng.integers(-900, 900, (4, 4, 13)) / 3, sample(dtype, rng, (4, 1, 13))], 1)
    a = stored(np.where(rng.random(SHAPE) < 0.3, np.round(a), a), dtype)
    answer = np.nan_to_num(np.clip(np.rint(a * 1.5 - 3), -128, 127))
    return Case([Operand(a, dtype)], [Operand(answer, t.i8)], None, [bits_of(1.5, t.f32), -3], "S8, sat")


@case("TDEQUANT")
def dequantize(name, dtype, rng):
    a, multiplier = sample(dtype, rng), float(np.float32(0.1))
    answer = Operand(stored((a - 9.0) * multiplier, t.f32), t.f32)
    return Case([Operand(a, dtype)], [answer], None, [bits_of(multiplier, t.f32), 9], "FP32")


@case("TPARTADD", "TPARTMUL", "TPARTMAX", "TPARTMIN")
def partial_operation(name, dtype, rng):
    whole, part = sample(dtype, rng), sample(dtype, rng, (4, 3, 6))
    answer = whole.copy()
    answer[:, :3, :6] = arithmetic(name[5:], dtype, whole[:, :3, :6], part)
    return Case([Operand(x, dtype) for x in (whole, part)[:: rng.choice([1, -1])]], [Operand(answer, dtype)])


@case("TCONCAT", "TEXTRACT", "TINSERT", "TFILLPAD", "TTRANS", "TMOV", "GMOV")
def rearrangement(name, dtype, rng):
    a, small, s = sample(dtype, rng), sample(dtype, rng, (4, 3, 6)), sample(dtype, rng, (1,))[0]
    inserted, padded = a.copy(), np.full(SHAPE, s)
    inserted[:, 1:4, 5:11] = padded[:, :3, :6] = small
    sources, answer, scalars = {
        "TCONCAT": ([a[:, :3], small], np.concatenate([a[:, :3], small], 2), []),
        "TEXTRACT": ([a], a[:, 2:, 3:12], [2, 3]),
        "TINSERT": ([a, small], inserted, [1, 5]),
        "TFILLPAD": ([small], padded, [bits_of(s, dtype)]),
        "TTRANS": ([a], a.transpose(0, 2, 1), []),
        "TMOV": ([a], a, []),
        "GMOV": ([a], a[[2] * 4], [2]),
    }[name]
    return Case([Operand(x, dtype) for x in sources], [Operand(answer, dtype)], [] if "MOV" in name else None, scalars)


@case("TIMG2COL")
def unfolding(name, dtype, rng):
    """Two images of 4 x 5 pixels and 3 channels, under a 2 x 3 filter, with a padding of 1."""
    images, (stride, dilation) = sample(dtype, rng, (4, 2, 4, 5, 3)), map(int, rng.integers(1, 3, 2))
    padded = np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (1 + dilation, 1 + 2 * dilation), (2, 3))
    matrix = np.moveaxis(windows[:, :, ::stride, ::stride, :, ::dilation, ::dilation], 4, -1).reshape(4, -1, 18)
    control = int.from_bytes(bytes([4, 5, 2, 3, stride, dilation, 1]), "little")
    return Case([Operand(images.reshape(4, 40, 3), dtype)], [Operand(matrix[:, 1:, 2:], dtype)], None, [1, 2, control])


def _as_bytes(x, dtype, layout):
    """The storage of each row, which here is whole CELLs."""
    if dtype.bits == 4 and layout == "M16":
        x = np.concatenate([x[..., :4], x[..., 8:12], x[..., 4:8], x[..., 12:]], -1)
    return Operand(x, dtype).argument(x).view(np.uint8)


def _from_bytes(data, like, dtype, layout):
    x = Operand(like, dtype).numbers_in(np.ascontiguousarray(data).view(np.uint8 if dtype.bits == 4 else dtype.host))
    if dtype.bits == 4 and layout == "M16":
        x = np.concatenate([x[..., :4], x[..., 8:12], x[..., 4:8], x[..., 12:]], -1)
    return Operand(x, dtype, layout)


def _cells(dtype, rng):
    layout = "M16" if dtype.bits == 4 else rng.choice(["M16", "M32"])
    shape = (4, 11, 16 if dtype.bits == 4 else 128 // dtype.bits)
    return layout, sample(dtype, rng, shape), sample(dtype, rng, shape)


@case("TPERMUTE")
def permutation(name, dtype, rng):
    layout, a, b = _cells(dtype, rng)
    width, both = 8 if layout == "M16" else 4, [_as_bytes(x, dtype, layout) for x in (a, b)]
    index = rng.integers(0, 2 * width, both[0].shape)
    cells = np.concatenate([x.reshape(4, 11, -1, width) for x in both], -1)
    picked = np.take_along_axis(cells, index.reshape(4, 11, -1, width), -1).reshape(index.shape)
    sources = [Operand(a, dtype, layout), Operand(b, dtype, layout), Operand(index, t.u8, layout)]
    return Case(sources, [_from_bytes(picked, a, dtype, layout)], [])


@case("TSHUF")
def shuffle(name, dtype, rng):
    layout, a, _ = _cells(dtype, rng)
    words, (mode, code, zeroes) = _as_bytes(a, dtype, layout).view(np.uint32), map(int, rng.integers([4, 4, 2]))
    control, moved, width = rng.integers(0, 6, words.shape) + 64, words.copy(), 2 << code
    for pe, row, column in np.ndindex(words.shape):
        n, (segment, lane) = control[pe, row, column] & 31, divmod(row, width)
        source = [lane - n, lane + n, lane ^ n, n % width][mode]
        if 0 <= source < width and segment * width + source < 11:
            moved[pe, row, column] = words[pe, segment * width + source, column]
        elif zeroes:
            moved[pe, row, column] = 0
    sources = [Operand(a, dtype, layout), Operand(control, t.u32, layout)]
    return Case(sources, [_from_bytes(moved.view(np.uint8), a, dtype, layout)], [], [mode | code << 8 | zeroes << 16])


@case("TPACK", "TUNPACK")
def packing(name, dtype, rng):
    a, b = sample(dtype, rng, special=0), sample(dtype, rng, special=0)
    sources, answer = ([a, b], a % 256 + b % 65536 * 256) if name == "TPACK" else ([a], a // 256 % 65536)
    return Case([Operand(x, dtype, "M32") for x in sources], [Operand(answer, dtype, "M32")], [], [0x201])


# Matrix bundles


def factor(dtype, rng, shape):
    """Small multiples of a half, whose products and sums are exact."""
    if not dtype.is_float:
        return sample(dtype, rng, shape).astype(np.int64)
    return rng.choice([-1.5, -1, -0.5, 0, 0.5, 1, 1.5], shape)


def scales(dtype, rng, outer, k):
    """The scale tile's numbers, and the factor for each element, both with K last."""
    if dtype is t.hif4:
        code, coarse, fine = (
            rng.integers(*range, (*outer, -(-k // 64), n)) for range, n in (((188, 200), 1), ((0, 2), 8), ((0, 2), 16))
        )
        words = code[..., 0] + (np.concatenate([coarse, fine], -1) << np.arange(8, 32)).sum(-1)
        each = (4 + code % 4) * 2.0 ** (code // 4 - 50 + coarse.repeat(8, -1) + fine.repeat(4, -1))
        return Operand(words, t.u32, "M32"), each.reshape(*outer, -1)[..., :k]
    powers = 2.0 ** rng.integers(-2, 3, (*outer, -(-k // 32)))
    return Operand(powers, t.e8m0, "M32"), powers.repeat(32, -1)[..., :k]


@case(*(stem + mx + form for stem in ("TMATMUL", "TGEMV") for mx in ("", "_MX") for form in ("", "_BIAS", "_ACC")))
def product(name, dtype, rng):
    m, n, k = 1 if "GEMV" in name else 11, 13, 70
    sums = t.f32 if dtype.is_float else t.i32 if dtype.kind == "signed" else t.u32
    a, b, is_shared = factor(dtype, rng, (4, m, k)), factor(dtype, rng, (4, k, n)), dtype is t.hif4
    if is_shared:  # HiF4 has no CUBE layout
        m, a, b = 64, factor(dtype, rng, (64, k)), b[0]
    layout = "M16" if is_shared else rng.choice(["M16", "M32"])
    sources = [[Operand(a, dtype, "ND" if is_shared else layout)], [Operand(b, dtype, "ND" if is_shared else "N8")]]
    if "MX" in name and dtype.bits <= 8:
        (left, a_factors), (right, b_factors) = (
            scales(dtype, rng, a.shape[:-1], k),
            scales(dtype, rng, (*b.shape[:-2], n), k),
        )
        a, b = a * a_factors, b * b_factors.swapaxes(-1, -2)
        sources[0].append(Operand(left.numbers, left.dtype) if is_shared else left)
        sources[1].append(Operand(right.numbers.T, right.dtype) if is_shared else right)
    answer, sources = (a @ b).reshape(4, -1, n), [*sources[0], *sources[1]]
    extra = factor(sums, rng, (4, 1, n) if "BIAS" in name else answer.shape)
    if "BIAS" in name or "ACC" in name:
        answer = answer + extra
        sources = [*sources, Operand(extra, sums)] if "BIAS" in name else [Operand(extra, sums, layout), *sources]
    return Case(sources, [Operand(stored(answer + 0, sums), sums, layout)], [m, n, k])


# The memory operations have their cases in test_memory_operations.
ON_MEMORY = ("TLOAD", "TSTORE", "TPREFETCH", "MGATHER", "MGATHER_MASK", "MSCATTER", "MSCATTER_MASK", "MGATHER_CAS")
