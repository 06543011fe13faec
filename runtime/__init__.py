"""The RL system. It knows nothing of Django."""
