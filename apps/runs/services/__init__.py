"""`creation` and `steering` serve users, `attempts` the scheduler, and `reports` the ingest of events."""
