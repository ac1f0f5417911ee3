"""How the generated assembly is spelt."""

from __future__ import annotations


def scalars(*instructions: str, start: str = "") -> str:
    return "\n".join([f"C.BSTART.STD {start}".strip(), *instructions])


def capacity(size: int) -> str:
    rounded = max(1 << (size - 1).bit_length(), 128)
    return f"{rounded}B" if rounded < 1024 else f"{rounded // 1024}KB"
