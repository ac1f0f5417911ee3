"""Everything between a call and a launch: arguments, caches, the GPU, checking and tuning."""
