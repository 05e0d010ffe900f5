"""Keeps a rehearsed command, whose weights are garbage, from the user's files, hubs and trackers."""

from stepwatch.rehearsal.guards.kernel import forbid_writes_outside
from stepwatch.rehearsal.guards.preloaded import first_use_notice, guard_variables

__all__ = ["first_use_notice", "forbid_writes_outside", "guard_variables"]
