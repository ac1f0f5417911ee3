"""The oracle of PTO assembly. It runs the parsed bundles themselves, so it also checks their lowering to SSA."""

from ptoc.oracle.bundles.core import interpret

__all__ = ["interpret"]
