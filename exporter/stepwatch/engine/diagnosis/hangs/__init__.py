"""Who waits for whom in a job that stands still."""
