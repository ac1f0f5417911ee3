"""A kernel's variables, and what its syntax says about them."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

from ptoc.errors import Error
from ptoc.frontend.python.trace import NeedsConstant

_ONLY_PYTHON_RUNS = (ast.Try, ast.TryStar, ast.With, ast.Match, ast.ClassDef, ast.Global, ast.Import, ast.ImportFrom)


class Unusable(NamedTuple):
    """What a variable holds where the paths that lead here disagree. Only reading it is an error."""

    reason: str  # follows the variable's name


class Scope:
    """The variables of one call or comprehension. Around the outermost lies a real function, with its globals."""

    def __init__(self, outer: Scope | FunctionType, local_names: frozenset[str], variables: dict[str, Any]) -> None:
        self.outer = outer
        self.local_names = local_names
        self.variables = variables
        self.nonlocal_names: set[str] = set()

    def read(self, name: str) -> Any:
        if name in self.variables:
            if isinstance(value := self.variables[name], Unusable):
                raise NeedsConstant(f"{name} {value.reason}")
            return value
        if name in self.local_names and name not in self.nonlocal_names:
            raise Error(f"{name} is read before it is given a value")
        return self.outer.read(name) if isinstance(self.outer, Scope) else self._captured(self.outer, name)

    def write(self, name: str, value: Any) -> None:
        scope = self
        while name in scope.nonlocal_names or (scope is not self and name not in scope.variables):
            if not isinstance(scope.outer, Scope):
                raise Error(f"a kernel cannot change {name}, which belongs to the Python code around it")
            scope = scope.outer
        scope.variables[name] = value

    def _captured(self, function: FunctionType, name: str) -> Any:
        if name in function.__code__.co_freevars and function.__closure__:
            with suppress(ValueError):
                return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
        elif name in function.__globals__:
            return function.__globals__[name]
        elif hasattr(builtins, name):
            return getattr(builtins, name)
        raise Error(f"{name} is not defined{suggestion(name, [*self.variables, *function.__globals__])}")


def suggestion(name: str, known: list[str]) -> str:
    close = get_close_matches(name, [other for other in known if other.isidentifier() and other[0] != "_"], 1)
    return f"; did you mean {close[0]}?" if close else ""


class Summary(NamedTuple):
    assigned: frozenset[str]
    compiles: bool  # false if it has a statement that only Python itself can run


@lru_cache(maxsize=4096)
def summary(root: ast.AST) -> Summary:
    """What the statements of a function or a loop assign to, and whether they can be compiled."""
    assigned, compiles = set(), True
    pending = _inner(root)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            assigned.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            assigned.add(node.name)
        else:
            compiles &= not isinstance(node, _ONLY_PYTHON_RUNS)
            pending += _inner(node)
    return Summary(frozenset(assigned), compiles)


def _inner(node: ast.AST) -> list[ast.AST]:
    """The statements and assignment targets directly inside a statement or target."""
    if isinstance(node, ast.Lambda):
        return []
    lists = [inner for field in ("body", "orelse", "targets", "elts") for inner in getattr(node, field, ())]
    return [*lists, node.target] if hasattr(node, "target") else lists


def always_jumps(statements: Sequence[ast.stmt]) -> bool:
    """Whether these statements plainly never reach their end."""
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return always_jumps(last.body) and always_jumps(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


def breaks_out(statements: list[ast.stmt]) -> bool:
    """Whether a loop with this body has a `break` of its own."""
    return any(
        isinstance(node, ast.Break)
        or (isinstance(node, ast.If) and breaks_out(node.body))
        or (isinstance(node, ast.If | ast.For | ast.While) and breaks_out(node.orelse))
        for node in statements
    )
