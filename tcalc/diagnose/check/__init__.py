"""`tcalc check`: whether a kernel's error is rounding or a bug."""
