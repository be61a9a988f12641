"""What NumPy, SciPy and `math` have under their prefix alone. Importing this enters it in the libraries' table."""

from tcalc.interpreter.library.numpy_functions import assembling, housekeeping, in_place, looping, scientific, ufuncs
from tcalc.libraries import matrices

__all__ = ["assembling", "housekeeping", "in_place", "looping", "matrices", "scientific", "ufuncs"]
