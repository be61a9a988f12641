"""Plots. `charts` describes a `Figure` once, and `terminal` and `export` only draw it."""
