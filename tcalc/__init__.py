"""tcalc: NumPy syntax over your tensors, with gradients."""

__version__ = "0.1.0"
