"""Has the kernel keep a rehearsed command, whose weights are garbage, from the user's files and network."""

from stepwatch.rehearsal.guards.sandbox import CannotGuard, SandboxLost, run_in_sandbox

__all__ = ["CannotGuard", "SandboxLost", "run_in_sandbox"]
