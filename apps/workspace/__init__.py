"""Finding runs among thousands, and tidying: the archive, the bin, deleting for good, and what takes the disk."""
