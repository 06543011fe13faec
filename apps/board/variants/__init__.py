"""A board of variants: runs that differ only by seed are drawn as one band, and compared at their end."""
