"""Passes: each takes valid IR to valid IR. `ptoc.pipeline` lists them in order."""
