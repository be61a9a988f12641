"""The CuPy engine: fused regions as generated CUDA, and everything else through CuPy's library."""
