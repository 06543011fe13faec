"""Measurements, run by hand from the repository root. docs/benchmarks.md has their commands and results."""
