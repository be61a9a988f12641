"""Plots. `charts` describes a `Figure` once, and `terminal` and `files` only draw it."""
