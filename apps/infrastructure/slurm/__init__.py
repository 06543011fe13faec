"""Slurm as the server sees it: its settings, its commands, and what an attempt asks it for."""
