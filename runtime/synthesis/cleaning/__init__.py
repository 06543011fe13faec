"""Probes tasks for leaks, cleans them, and probes again."""
