"""The front end for plain numpy functions.

`tracing` turns a function into a DAG, and `rewrites` improves its sums. `ptoc.passes.fusion` then gives it loops.
"""
