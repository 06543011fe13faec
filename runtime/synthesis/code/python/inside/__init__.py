"""Runs in the sandbox, on the project's own Python, and so imports nothing of Rollhouse."""
