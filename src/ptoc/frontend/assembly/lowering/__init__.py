"""From basic blocks to SSA: one function, which is the program of a thread block."""
