"""What NumPy and PyTorch mean: their tensors, which change in place, and their functions and dtypes."""
