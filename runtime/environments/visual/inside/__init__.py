"""A script that is copied into the browser's sandbox and runs there. It imports nothing of Rollhouse."""
