"""The SSA intermediate representation that every front end writes and every pass rewrites."""

from ptoc.ir.builder import Builder
from ptoc.ir.core import Block, Function, Note, Op, Shape, Space, Type, Value
from ptoc.ir.printer import to_text
from ptoc.ir.rewriter import Rewriter
from ptoc.ir.verifier import verify

__all__ = [
    "Block",
    "Builder",
    "Function",
    "Note",
    "Op",
    "Rewriter",
    "Shape",
    "Space",
    "Type",
    "Value",
    "to_text",
    "verify",
]
