"""Turning Python descriptions of routines into machine code. Nothing here knows PTX."""
