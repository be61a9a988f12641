"""Elementwise functions, and what defines one."""
