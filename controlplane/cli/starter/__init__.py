"""The files that `rollhouse init` copies."""
