"""Runs a numpy function on stand-ins for its arrays, which record what is done with them."""
