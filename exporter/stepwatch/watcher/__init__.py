"""Follows a run's record from outside its ranks, and acts on what the engine finds."""
