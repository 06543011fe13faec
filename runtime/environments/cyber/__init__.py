"""Find an input that makes a program crash in a stated way."""
