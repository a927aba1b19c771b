"""Benchmarks that are scripts, and the current results."""
