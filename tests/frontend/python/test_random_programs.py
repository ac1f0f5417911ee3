"""Random nests of loops, branches and jumps, against Python running the same text."""

import random

import numpy as np
import pytest

import ptoc

NAMES = "abc"


class Writer:
    def __init__(self, seed):
        self.random, self.loops = random.Random(seed), 0

    def number(self, depth=2):
        choose = self.random.choice
        if depth == 0:
            return choose([*NAMES, *NAMES, "n", "0", "1", "3", f"x[{choose(NAMES)} % 8]"])
        left, right = self.number(depth - 1), self.number(0)
        forms = ["({} + {}) % 97", "({} * {}) % 89", "({} or {})", "min({}, {})", "{}", "({} if a > b else {})"]
        return choose(forms).format(left, right)

    def condition(self):
        left, right = self.number(1), self.number(0)
        forms = ["{} < {}", "{} % 2 == {} % 2", "not {} and {}", "{} > 40 or {} == 1", "2 < {} < {}"]
        return self.random.choice(forms).format(left, right)

    def block(self, depth, in_loop):
        lines = [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, in_loop)]
        if depth < 3 and self.random.random() < 0.25:
            lines.append(self.random.choice([f"return {self.number(1)}", *["break", "continue"] * 2 * in_loop]))
        return [f"    {line}" for line in lines]

    def statement(self, depth, in_loop):
        kind = self.random.choice(["set", "set", "log", *["if", "if", "for", "while"] * (depth > 0)])
        if kind == "set":
            return [f"{self.random.choice([*NAMES, 'kept[0]'])} = {self.number()}"]
        if kind == "log":
            return [f"out[0] = (out[0] * 31 + {self.number(1)} + kept[0]) % 1000003"]
        self.loops += 1
        counter, subject = f"i{self.loops}", self.random.choice(["range(3)", "range(n % 4)", "(1, 2)"])
        heads = {
            "if": [f"if {self.condition()}:"],
            "for": [f"for {self.random.choice(NAMES)} in {subject}:"],
            "while": [f"{counter} = 0", f"while {counter} < 3 and ({self.condition()}):", f"    {counter} += 1"],
        }
        lines = [*heads[kind], *self.block(depth - 1, in_loop or kind != "if")]
        return [*lines, "else:", *self.block(depth - 1, in_loop)] if self.random.random() < 0.35 else lines

    def program(self):
        helper = ["def helper(out, x, n, kept, a, b, c):", *self.block(3, False), "    return a + 100 * b + 10000 * c"]
        kernel = ["def kernel(out, x, n):", "    kept = [0]", "    out[1] = helper(out, x, n, kept, 0, 1, n)"]
        return "\n".join([*helper, *kernel, "    out[2] = kept[0]", ""])


@pytest.mark.parametrize("seed", [*range(60), 300])
def test_a_random_program(seed):
    text, namespace = Writer(seed).program(), {}
    exec(text, namespace)
    kernel, x = ptoc.kernel(namespace["kernel"]), np.random.default_rng(seed).integers(0, 50, 8)
    for n in (1, 3, 7, 45):
        expected, out = np.zeros(3, np.int64), np.zeros(3, np.int64)
        namespace["kernel"](expected, x, n)
        kernel.check(out, x, n)
        assert out.tolist() == expected.tolist(), text
