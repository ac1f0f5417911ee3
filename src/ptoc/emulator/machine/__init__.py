"""The emulated GPU: its state, its scheduler, its memory and the happens-before checker, all as native routines."""
