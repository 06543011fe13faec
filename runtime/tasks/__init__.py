"""From files and generators to one Task type."""
