"""Regions as compiled C for this machine's CPU."""
