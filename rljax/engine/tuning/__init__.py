"""Racing configurations, and confirming the winner."""
