"""The built-in trainer: any `transformers` model, with shared prefixes computed once."""
