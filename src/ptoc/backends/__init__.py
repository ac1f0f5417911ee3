"""Back ends: IR to machine text."""
