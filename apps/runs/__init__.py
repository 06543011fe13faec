"""Runs, their attempts and revisions, and what they report besides metrics."""
