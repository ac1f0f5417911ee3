"""Random legal PTO assembly."""

from fuzz.assembly.statements import assembly_program

__all__ = ["assembly_program"]
