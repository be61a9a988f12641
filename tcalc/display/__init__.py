"""Turning values and diagnoses into text. `plain` and `data` never import rich, so that piped runs start quickly."""
