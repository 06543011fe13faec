"""Tunes in ABC notation, scored by how near their statistics lie to those of a corpus."""
