"""The kernels that tcalc generates, and how their threads share the work."""
