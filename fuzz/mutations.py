"""Damaged texts for the parsers, which must accept each or refuse it clearly."""

from __future__ import annotations

import re
from dataclasses import replace
from random import Random

from fuzz.assembly import assembly_program
from fuzz.case import Case, Line
from tests.peer_ptx.cases import CASES as PEERS

_WORD = r"[\w#]+|\S"
_STRANGERS = ("", "0", "1", "-1", "255", "65536", str(2**63), "9" * 30, "0x", "1e999", "é", "\0", *"()[]{}<>,;:.%@!*/")


def damaged_assembly(rng: Random) -> Case:
    return _damaged_program(rng, r".")


def damaged_pragmas(rng: Random) -> Case:
    return _damaged_program(rng, r"#@")


def damaged_ptx(rng: Random) -> Case:
    name = rng.choice(sorted(PEERS))
    lines = _damaged(rng, PEERS[name].ptx.read_text(encoding="utf-8"), r"\s*[^\s/]")
    return Case(lines, f"run_or_refuse(program, {name!r})")


def _damaged_program(rng: Random, pattern: str) -> Case:
    case = assembly_program(rng)
    call = "compile_or_refuse(program, dict({options}), {names})"
    return replace(case, program=_damaged(rng, case.text, pattern), call=call)


def _damaged(rng: Random, text: str, pattern: str) -> tuple[Line, ...]:
    """Changes a few of the lines that begin with `pattern`."""
    lines, words = text.split("\n"), re.findall(_WORD, text)
    places = [at for at, line in enumerate(lines) if re.match(pattern, line)]
    for at in rng.choices(places, k=rng.choice([1, 1, 2, 3])):
        if rng.random() < 0.8:
            lines[at] = _with_another_word(rng, lines[at], words)
        else:
            lines[at] = rng.choice(["", f"{lines[at]}\n{rng.choice(lines)}", lines[at][: len(lines[at]) // 2]])
    return tuple(Line(line) for line in lines if line)


def _with_another_word(rng: Random, line: str, words: list[str]) -> str:
    """A word that looks like the old one often gets past the parser, and so tries what lies behind it."""
    parts = re.split(f"({_WORD})", line)
    at = rng.randrange(1, len(parts), 2) if len(parts) > 1 else 0
    alike = [word for word in words if _outline(word) == _outline(parts[at])]
    parts[at] = rng.choice(rng.choice([alike or words, alike or words, words, list(_STRANGERS)]))
    return "".join(parts)


def _outline(word: str) -> str:
    return re.sub(r"\d+", "0", re.sub(r"[A-Za-z]+", "a", word))
