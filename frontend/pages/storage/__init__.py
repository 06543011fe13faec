"""The pages of the disk and the bin."""
