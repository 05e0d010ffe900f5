"""What the background thread looks at: stacks, loader workers and the host."""
