"""The memory layer: one file for the addresses of each space, over `vectors`, which moves the bytes."""
