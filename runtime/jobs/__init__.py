"""Long work other than training: trials, evaluations, regrading, exports and the playground. None needs Ray."""
