"""The index of the rollouts that a run has kept. The rollouts themselves are files."""
