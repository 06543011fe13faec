"""Makes code tasks from a repository. `job.py` is the place to start."""
