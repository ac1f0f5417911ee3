"""`ptoc.fuse` and `ptoc.einsum`: plain numpy functions as kernels."""

from ptoc.fusion.fused import Fused, Plan, einsum, fuse

__all__ = ["Fused", "Plan", "einsum", "fuse"]
