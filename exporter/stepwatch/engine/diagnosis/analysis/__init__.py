"""Statistics of work and wait, which the rules rest on."""
