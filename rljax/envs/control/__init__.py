"""The classic control tasks."""
