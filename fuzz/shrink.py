"""Makes a failing case smaller for as long as it fails in the same way."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from fuzz.case import Case, Line

Lines = tuple[Line, ...]


def shrink(case: Case, still_fails: Callable[[Case], bool], tries: int) -> Case:
    """Goes on from the same place after each success, and starts over until a whole round gains nothing."""
    seen, place, has_gained = {case.script()}, 0, False
    while len(seen) <= tries:
        candidates = list(_smaller(case))
        if place >= len(candidates):
            if not has_gained:
                break
            place, has_gained = 0, False
            continue
        candidate = _without_unread(candidates[place])
        is_new = (script := candidate.script()) not in seen
        seen.add(script)
        if is_new and candidate.program and still_fails(candidate):
            case, has_gained = candidate, True
        else:
            place += 1
    return case


def _smaller(case: Case) -> Iterator[Case]:
    yield from (replace(case, program=lines) for lines in _fewer(case.program))
    yield from (replace(case, program=lines) for lines in _simpler(case.program))
    yield from (replace(case, arguments=lines) for lines in _simpler(case.arguments))
    for dropped in case.options:
        if dropped != "target":
            yield replace(case, options={name: value for name, value in case.options.items() if name != dropped})


def _fewer(lines: Lines) -> Iterator[Lines]:
    """From the last line to the first, since later ones read earlier ones."""
    for at, line in reversed(list(enumerate(lines))):
        before, after = lines[:at], lines[at + 1 :]
        yield before + after
        if line.body:
            yield before + line.body + after
            yield from ((*before, line._replace(body=body), *after) for body in _fewer(line.body) if body)


def _simpler(lines: Lines) -> Iterator[Lines]:
    for at, line in reversed(list(enumerate(lines))):
        changed = [line._replace(text=text, simpler=line.simpler[:rank]) for rank, text in enumerate(line.simpler)]
        changed += [line._replace(body=body) for body in _simpler(line.body)]
        yield from ((*lines[:at], other, *lines[at + 1 :]) for other in changed)


def _without_unread(case: Case) -> Case:
    """Drops the assignments to names that occur nowhere else."""

    def kept(lines: Lines) -> Lines:
        read = (line for line in lines if not re.match(r"\w+ = ", line.text) or counts[line.text.split()[0]] > 1)
        return tuple(line._replace(body=kept(line.body) or line.body[:1]) for line in read)

    while case.is_python:
        counts = Counter(re.findall(r"\w+", case.text))
        if (program := kept(case.program)) == case.program:
            break
        case = replace(case, program=program)
    return case
