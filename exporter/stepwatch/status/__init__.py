"""The JSON documents that other programs read, and fetching them from a daemon."""
