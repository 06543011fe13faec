"""The numbers that runs report, and the series read from them."""
