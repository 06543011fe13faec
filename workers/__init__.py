"""Celery tasks, which are short and safe to repeat, and the launchers that start drivers."""
