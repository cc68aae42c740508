"""Tables, statistics and files."""
