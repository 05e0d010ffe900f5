"""Where records go: the daemon's socket, and the run's folder."""
