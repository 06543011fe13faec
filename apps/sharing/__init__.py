"""Ways for a run to leave this server: public links, and bundles."""
