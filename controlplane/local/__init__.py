"""What `rollhouse up` runs on this machine: Postgres, the web server, and Celery."""
