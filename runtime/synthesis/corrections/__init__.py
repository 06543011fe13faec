"""Turns rollouts that cheated into demonstrations in which the model admits the shortcut and does the task."""
