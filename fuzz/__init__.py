"""The differential fuzzer. `python -m fuzz --help` tells how to run it."""
