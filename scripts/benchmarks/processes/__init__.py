"""Whole processes: their time and peak memory."""
