"""To and from other libraries' environments."""
