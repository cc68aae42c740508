"""The exact answers, and the scores of trained runs against them."""
