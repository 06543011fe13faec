"""`rollhouse backup` and `restore`: the database, the artifacts, the secret key and the run folders, as one zip."""
