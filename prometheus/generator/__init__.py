"""Writes the rule files that depend on the engine's causes and constants. Run it with `make rules`."""
