"""Aggregates in a kernel. A tile of records is one tile for each leaf, so the IR holds only numbers."""
