"""What a user could pick instead of rljax, written as fair programs that do the same work."""
