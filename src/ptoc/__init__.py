"""ptoc: a tile compiler for NVIDIA GPUs."""

from ptoc.errors import Error, InternalError, Mismatch

__all__ = ["Error", "InternalError", "Mismatch"]
