"""The commands that start with a colon."""
