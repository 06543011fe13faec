"""The built-in trainer: one device, with shared prefixes computed once."""
