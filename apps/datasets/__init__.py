"""Uploaded files, and the immutable dataset versions made from them."""
