"""One run: its loop, its budget, its metrics and its evaluation."""
