"""Benchmarks, one module for each part of the product. Each has `run(options)`, which prints Markdown tables."""
