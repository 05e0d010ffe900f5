"""Threads, descriptors and warnings that are safe in someone else's process."""
