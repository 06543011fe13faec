"""Judges, and the graders and auditors that look at rollouts after their tests have."""
