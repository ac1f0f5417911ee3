"""Kernels defined anywhere, and compiled afresh whenever something that they read has changed."""

import functools
import importlib.util
import linecache
import subprocess
import sys
import types

import numpy as np
import pytest

import ptoc
import ptoc.lang as pt

SCRIPT = """
import numpy as np, ptoc

def helper(i):
    if i % 2:
        return i
    return 0

@ptoc.kernel
def odd_sum(out, n):
    for i in range(n):
        out[0] += helper(i)

out = np.zeros(1, np.int32)
odd_sum.oracle(out, 10)
print(out[0])
"""


def result(kernel, *args):
    out = np.zeros(1, np.float32)
    kernel(out, *args)
    return out[0]


def test_exec(capsys):
    exec(SCRIPT, {})
    assert capsys.readouterr().out == "25\n"


def test_a_notebook_cell(capsys, monkeypatch):
    name = "<ipython-input-3-0123abcd>"
    monkeypatch.setitem(linecache.cache, name, (len(SCRIPT), None, SCRIPT.splitlines(keepends=True), name))
    exec(compile(SCRIPT, name, "exec"), {})
    assert capsys.readouterr().out == "25\n"


def test_the_command_line_and_standard_input(tmp_path):
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "25\n"
    (tmp_path / "script").write_text(SCRIPT)
    with (tmp_path / "script").open() as script:
        assert subprocess.check_output([sys.executable], stdin=script, text=True) == "25\n"


def test_a_piped_script_is_told_what_to_do():
    failed = subprocess.run([sys.executable], input=SCRIPT, text=True, capture_output=True)
    assert "cannot find the source of odd_sum" in failed.stderr


def imported(path, content):
    path.write_bytes(content)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(content, path, "exec"), vars(module))
    return module


def test_a_file_with_a_mark_tabs_and_crlf(tmp_path, capsys):
    imported(tmp_path / "odd.py", ("\ufeff# größe" + SCRIPT).replace("    ", "\t").replace("\n", "\r\n").encode())
    assert capsys.readouterr().out == "25\n"


def test_lambdas_on_one_line():
    @ptoc.kernel
    def kernel(out, n, function: pt.const):
        out[0] = function(n)

    functions = lambda n: n if n > 0 else 0, lambda n: -n if n > 0 else 0, lambda n: (lambda n: n or 5)(n - 3)
    assert [result(kernel, 3, function) for function in functions] == [3, -3, 5]


def test_decorated_helpers_and_kernels_as_helpers():
    def twice(function):
        return functools.wraps(function)(lambda *args: (function(*args), function(*args))[2:] or None)

    @ptoc.kernel
    @twice
    def add(out, n):
        if n > 0:
            out[0] += n

    @ptoc.kernel
    def outer(out):
        functools.partial(add, out)(out.shape[0] + 1)

    assert (result(add, 3), result(outer)) == (6, 4)


def test_closures_over_different_values():
    def make(n):
        return ptoc.kernel(lambda out: pt.store(out, 0, pt.ones(n).sum()))

    assert [result(make(n)) for n in (128, 256)] == [128, 256]


FACTOR = 2


def scaled(value):
    return value * FACTOR


def test_a_changed_global_or_helper(monkeypatch):
    kernel = ptoc.kernel(lambda out: pt.store(out, 0, scaled(5)))
    assert result(kernel) == 10
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert result(kernel) == 15
    monkeypatch.setitem(globals(), "scaled", lambda value: value - FACTOR)
    assert result(kernel) == 2


class Settings:
    size = 1


@pytest.mark.parametrize(
    ("holder", "read", "change"),
    [
        ([1], lambda x: x[0], lambda x: x.__setitem__(0, 2)),
        ({"n": 1}, lambda x: x["n"], lambda x: x.update(n=2)),
        (np.ones(1), lambda x: x[0], lambda x: x.fill(2)),
        (Settings(), lambda x: x.size, lambda x: setattr(x, "size", 2)),
        (type("Sizes", (), {"size": 1}), lambda x: x.size, lambda x: setattr(x, "size", 2)),
        (types.ModuleType("settings"), lambda x: x.size, lambda x: setattr(x, "size", 2)),
    ],
)
def test_a_change_inside_a_captured_value(holder, read, change):
    if isinstance(holder, types.ModuleType):
        holder.size = 1
    kernel = ptoc.kernel(lambda out: pt.store(out, 0, read(holder)))
    assert result(kernel) == 1
    change(holder)
    assert result(kernel) == 2


def test_an_edited_file(tmp_path):
    text = "import ptoc\ndef helper(n):\n    return n {} 2\n@ptoc.kernel\ndef kernel(out, n):\n    out[0] = helper(n)\n"
    kernels = (imported(tmp_path / "edited.py", text.format(operator).encode()).kernel for operator in ("+", "**"))
    assert [result(kernel, 5) for kernel in kernels] == [7, 25]


def test_the_fingerprint_is_the_same_in_every_process(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import ptoc\nNAMES = {'a', 'b', 'c'}\nclass Box:\n    size = 3\nbox = Box()\n"
        "def kernel(out):\n    out[0] = len(NAMES) + box.size + ('a' in {'a', 'd'})\n"
        "print(ptoc.kernel(kernel).program.fingerprint({'f': kernel}).text)"
    )
    assert len({subprocess.check_output([sys.executable, script]) for _ in range(2)}) == 1
