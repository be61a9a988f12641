"""`tcalc diff`: how two tensors differ, and the likely mistake."""
