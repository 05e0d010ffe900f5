"""YAML and JSON files, and values as people type them, with errors that name the file, line and key."""
