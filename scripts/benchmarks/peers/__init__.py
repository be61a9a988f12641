"""Work in memory, timed beside NumPy, PyTorch and JAX."""
