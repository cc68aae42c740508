"""Learners whose values are sums of weights."""
