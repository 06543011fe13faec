"""The Django project, the `rollhouse` command, and the local services that it starts."""
