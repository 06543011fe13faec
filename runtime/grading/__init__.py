"""Models that judge rollouts."""
