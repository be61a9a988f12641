"""What computes one tile: library calls, or generated C."""
