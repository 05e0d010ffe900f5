"""Looks at a step now and then, for the mistakes that its times do not show."""
