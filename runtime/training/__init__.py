"""Engines that learn, the loss that they share, and checkpoints."""
