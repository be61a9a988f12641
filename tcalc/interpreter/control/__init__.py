"""Statements: assignments, blocks and loops, and what keeps long loops quick and bounded."""
