"""Bring a machine into a state that a hidden `test.sh` accepts."""
