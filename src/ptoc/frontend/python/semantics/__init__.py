"""What numpy-like operations on tiles mean, as IR. Each function takes a builder; none knows Python's syntax."""
