"""Turns a Sample into a group of Sequences: the Agent Loop, the model gateway and chat formats."""
