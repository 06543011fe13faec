"""A run's bindings are stored in its revisions and nowhere else. These services read and change them there."""
