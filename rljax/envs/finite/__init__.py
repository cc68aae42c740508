"""Finite MDPs as worlds, and their transition tables as text."""
