"""Change a repository so that hidden tests pass."""
