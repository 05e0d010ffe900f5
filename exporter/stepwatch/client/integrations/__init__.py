"""One module for each framework. None imports its framework."""
