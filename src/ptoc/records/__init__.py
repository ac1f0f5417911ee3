"""Records, variants and complex numbers: their types and layouts, which the host and the compiler share."""
