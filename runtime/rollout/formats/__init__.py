"""The built-in ways of writing tool calls and reasoning."""
