"""What NumPy, SciPy and `math` have under their prefix alone. Importing this enters it in `prefixed.TABLE`."""

from tcalc.interpreter.library.numpy_functions import assembling, housekeeping, in_place, looping, scientific, ufuncs

__all__ = ["assembling", "housekeeping", "in_place", "looping", "scientific", "ufuncs"]
