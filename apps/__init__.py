"""The Django apps. Every write goes through a service, which also checks the caller's role."""
