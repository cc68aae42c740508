"""Learners of tables, one to a file."""
