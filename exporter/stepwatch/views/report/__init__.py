"""A run's report as text and as a page, and its comparison with another."""
