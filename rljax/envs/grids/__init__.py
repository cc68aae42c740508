"""Gridworlds, their maps and random mazes."""
