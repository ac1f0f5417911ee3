"""The choices that a user can make about one compilation."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ptoc.errors import Error
from ptoc.ring import StageRing
from ptoc.targets import DEFAULT_TARGET, TARGETS, Target

MAX_WARPS = 32


@dataclass(frozen=True)
class Options:
    target: str | None = None  # None: the GPU's, else DEFAULT_TARGET
    warps: int | None = None  # None: the plan chooses
    ring: StageRing | None = None  # None: the plan chooses
    strict: bool = False
    fast_math: bool = False
    pedantic: bool = False

    def __post_init__(self) -> None:
        if self.target is not None and self.target not in tuple(TARGETS):
            raise Error(f"unknown target {self.target!r}; choose one of {', '.join(TARGETS)}")
        if self.warps is not None and not (isinstance(self.warps, int) and 1 <= self.warps <= MAX_WARPS):
            raise Error(f"warps must be a whole number from 1 to {MAX_WARPS}, not {self.warps!r}")
        if self.ring is not None and not isinstance(self.ring, StageRing):
            raise Error(f"ring must be a ptoc.StageRing, such as StageRing.TRIPLE, not {self.ring!r}")
        if self.strict and self.fast_math:
            raise Error("strict and fast_math ask for opposite things; choose one")

    @property
    def relaxed(self) -> Options:
        """For one operation that is marked `fast`. `strict` still wins."""
        return self if self.strict else replace(self, fast_math=True)

    @property
    def hardware(self) -> Target:
        return TARGETS[self.target or DEFAULT_TARGET]
