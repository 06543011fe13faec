"""Where tasks are attempted and graded: one module for each domain."""
