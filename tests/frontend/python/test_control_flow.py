"""Kernels of scalars are ordinary Python too, so Python itself gives the answer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from frontend.python.lowering import lowered

import ptoc
import ptoc.lang as pt

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def counted_loops(out, x, n):
    total = 0
    for i in range(n):
        total += x[i]
    out[0] = total
    for i in range(n - 1, -1, -3):
        out[1] = out[1] * 3 + x[i]
    for at, i in enumerate(range(1, n, 2), 5):
        out[2] += at * x[i]
    for i in reversed(range(2, n, 3)):
        out[3] = out[3] * 2 + i
    for i in range(0, n, n // 4 + 1):
        out[4] += i
    for i in range(n, 0, -(n // 4) - 1):
        out[5] += i


@program
def branches(out, x, n):
    if n > 8:
        y = x[0]
    elif n > 2 and x[1] < x[2]:
        y = 7
    elif not n or 1 < n < 3:
        y = -x[3]
    else:
        y = x[4] // 3
    out[0] = y
    out[1] = 100 // n if n else -1
    out[2] = n and 100 % n
    out[3] = n % 3 or 17
    out[4] = n in (1, 5, 9)


@program
def breaks_and_continues(out, x, n):
    found, total = -1, 0
    for i in range(n):
        if x[i] % 3 == 0:
            continue
        total += x[i]
        if total > 40:
            if i % 2:
                found = i
                break
            total -= 5
        total += 1
    else:
        found = -2
    out[0], out[1] = found, total


@program
def while_loops(out, x, n):
    steps, value = 0, n + 1
    while value != 1:
        value = value // 2 if value % 2 == 0 else 3 * value + 1
        steps += 1
    out[0] = steps
    i = 0
    while True:
        last = x[i]
        i += 1
        if i > n:
            break
    out[1] = last
    while (n := n - 4) > 0:
        out[2] += n


@program
def early_returns(out, x, n):
    if n == 0:
        return
    out[0] = 1
    for i in range(n):
        for j in range(i):
            if (x[i] + x[j]) % 7 == 0:
                out[1], out[2] = i, j
                return
    out[3] = 1


def first_above(x, n, limit):
    for i in range(n):
        if x[i] > limit:
            return i, x[i]
    return -1, 0


def gcd(a, b):
    while True:
        if b == 0:
            return a
        a, b = b, a % b


def sign(value, *, zero=0):
    if value < 0:
        return -1
    elif value > 0:
        return 1
    return zero


@program
def helpers_that_return_early(out, x, n):
    out[0], out[1] = first_above(x, n, 20)
    out[2] = gcd(n * 6, 20)
    out[3] = sign(n - 5, zero=9)


@program
def swapped_and_nested(out, x, n):
    a, b, unchanged = 0, 1, 5
    for i in range(n):
        a, b = b, a + b
        for j in range(i):
            b += j * unchanged
    out[0], out[1] = a, b


@program
def loops_that_need_their_counter(out, x, n):
    weights, terms = (3, 1, 4, 1), []
    for i in range(4):
        terms.append(weights[i] * x[i])
    out[0] = sum(terms)
    for i in range(4):
        if terms[i] > n:
            break
        out[1] += weights[i]
    out[2] = i
    previous = None
    for i in range(3):
        if previous is not None:
            out[3] += previous * x[i]
        previous = x[i]


@program
def variables_of_the_last_turn(out, x, n):
    for i in range(10):
        last = x[i] + n
    out[0], out[1] = i, last


class Pair(NamedTuple):
    low: object
    high: object


@dataclass
class Tally:
    count: object = 0

    def add(self, amount):
        if amount > 0:
            self.count += amount


@program
def containers(out, x, n):
    sums, pair, tally, named = [0, 0], Pair(99, -99), Tally(), {"odd": 0}
    alias = sums
    for i in range(n):
        alias[0] += x[i]
        pair = Pair(min(pair.low, x[i]), max(pair.high, x[i]))
        tally.add(x[i])
        if x[i] % 2:
            named["odd"] += 1
    out[0], out[1], out[2], out[3], out[4] = sums[0], pair.low, pair.high, tally.count, named["odd"]


@program
def closures(out, x, n):
    total = 0

    def add(amount, times=2):
        nonlocal total
        total += amount * times

    squared = lambda value: value * value  # noqa: E731
    for i in range(n):
        add(squared(x[i]))
    first, *rest = [x[i] for i in range(5) if i != 2]
    out[0], out[1], out[2] = total, first, max(rest)


@program
def a_first_value_that_is_never_divided_by(out, x, n):
    previous = 0
    for i in range(n):
        if i > 0:
            out[0] += 1000 // previous
        previous = abs(x[i]) + 1


@program
def views_that_move(out, x, n):
    rest = x
    for _ in range(n // 2):
        out[0] += rest[0]
        rest = rest[2:]
    half = x[:8] if n % 2 else x[8::2]
    out[1], out[2], out[3] = half[1], len(half), len(rest)


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_kernel_does_what_python_does(function):
    kernel = ptoc.kernel(function)
    x = np.random.default_rng(0).integers(-9, 30, 20)
    for n in (0, 1, 2, 3, 5, 9, 13, 16, 19):
        expected, out = np.zeros(6, np.int64), np.zeros(6, np.int64)
        function(expected, x, n)
        (kernel.check if n % 2 else kernel.oracle)(out, x, n)  # the odd ones share a compilation
        assert out.tolist() == expected.tolist(), n


def loops_in(kernel, *args):
    return [op.name for op in lowered(kernel, *args).body.walk() if op.name in ("for", "loop")]


def next_power_of_two(n):
    size = 1
    while size < n:
        size *= 2
    return size


def test_python_runs_at_compile_time_where_it_has_only_constants():
    @ptoc.kernel
    def kernel(out, N: pt.const):
        size = 0
        for part in range(3):
            size += part
        pt.store(out, 0, pt.ones(next_power_of_two(N) + size))

    out = np.zeros(16, np.float32)
    kernel.check(out, 5)
    assert out.sum() == 11


def test_a_constant_range_stays_a_loop_unless_it_is_unrolled():
    def total(out, x, steps: pt.const):
        for i in steps(1000):
            out[0] += x[i]

    arrays = np.zeros(1, np.float32), np.ones(1000, np.float32)
    assert loops_in(ptoc.kernel(total), *arrays, range) == ["for"]
    assert loops_in(ptoc.kernel(total), *arrays, pt.unroll) == []


def test_a_loop_whose_tile_shrinks_is_unrolled():
    @ptoc.kernel
    def kernel(out, x):
        tile = pt.load(x, 0, 16)
        while tile.shape[0] > 1:
            tile = tile[::2] + tile[1::2]
        pt.store(out, 0, tile)

    kernel.check(np.zeros(1, np.int32), np.arange(16, dtype=np.int32), reference=lambda x: x.sum(keepdims=True))


@pytest.mark.parametrize("n", [0, 1, 3])
def test_a_number_grows_into_the_tile_that_is_added_to_it(n):
    @ptoc.kernel
    def kernel(out, x, n):
        total = 0.1
        for i in range(n):
            total = total + pt.load(x[i], 0, 8)
        pt.store(out, 0, total)

    out, x = np.zeros(8), np.random.default_rng(1).normal(size=(3, 8))
    kernel.check(out, x, n)
    np.testing.assert_allclose(out, 0.1 + x[:n].sum(0), rtol=1e-14)


def test_a_branch_on_a_constant_is_not_compiled():
    @ptoc.kernel
    def kernel(out, bias, WIDE: pt.const = False):
        tile = pt.ones(pt.static(out.shape[0] // 2))
        if bias is not None:
            tile += pt.load(bias, 0, tile.shape)
        if WIDE:
            tile = no_such_function(tile)  # noqa: F821
        pt.store(out, 0, tile)

    for size, bias in ((6, None), (10, None), (10, np.ones(5, np.float32))):
        out = np.zeros(size, np.float32)
        kernel.check(out, bias)
        assert out.tolist() == [1 + (bias is not None)] * (size // 2) + [0] * (size // 2)


def test_a_run_time_assertion_fails_in_the_oracle():
    @ptoc.kernel
    def kernel(out, n):
        assert n < 5, "n is too large"
        out[0] = n

    kernel.check(np.zeros(1), 3)
    with pytest.raises(ptoc.Error, match="n is too large"):
        kernel.check(np.zeros(1), 7)
