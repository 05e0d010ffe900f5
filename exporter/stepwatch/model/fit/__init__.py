"""Searches over a job's keys for what fits a GPU."""
