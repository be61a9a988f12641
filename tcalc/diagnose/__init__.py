"""Findings about tensors and programs. Nothing here prints."""
