"""Scripts that are copied into the sidecar and run there. They import nothing of Rollhouse."""
