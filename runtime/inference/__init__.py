"""Engines that sample: token ids in, token ids out."""
