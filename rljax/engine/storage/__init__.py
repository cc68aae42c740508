"""Checkpoints, and the outputs of finished runs."""
