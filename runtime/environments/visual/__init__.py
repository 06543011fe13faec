"""Web pages, rendered offline and compared with a reference."""
