"""What names mean beyond the ops: gradients, files, Python's built-ins, modules and PyTorch's spelling."""
