"""The PTX emitter."""
