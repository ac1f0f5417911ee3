"""The front end for kernels written in Python. It walks a function's syntax tree and emits the tile IR."""

from ptoc.frontend.python.program import PythonProgram

__all__ = ["PythonProgram"]
