"""PTO's facts, stated once: data types, their arithmetic, and the operation table."""
