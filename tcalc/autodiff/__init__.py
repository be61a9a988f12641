"""Transformations of graphs: reverse-mode gradients, vmap, Jacobians, and their check by finite differences."""
