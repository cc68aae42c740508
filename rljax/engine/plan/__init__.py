"""Which runs a sweep has, and how it is described and recognised."""
