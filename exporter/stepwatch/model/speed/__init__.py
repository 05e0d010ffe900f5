"""How long a rehearsed step takes: what its operators and collectives cost, and their timeline."""
