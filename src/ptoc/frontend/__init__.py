"""Front ends: each turns one kind of source into the tile IR."""
