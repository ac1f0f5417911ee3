"""Random legal Python kernels: `state` holds what is in scope, `tiles` writes expressions and `statements` the rest."""

from fuzz.kernels.pipelines import pipeline_kernel
from fuzz.kernels.statements import python_kernel

__all__ = ["pipeline_kernel", "python_kernel"]
