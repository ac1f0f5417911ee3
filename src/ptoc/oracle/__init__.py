"""Runs programs in numpy, and works out how far a right result may lie from its own."""
