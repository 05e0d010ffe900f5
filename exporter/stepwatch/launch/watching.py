"""What `stepwatch run` asks of its watcher."""

import zlib
from typing import NamedTuple

PLAN_VARIABLE = "STEPWATCH_WATCH_PLAN"  # in the watcher's environment, as its arguments are for all to read
URL_VARIABLE = "STEPWATCH_NOTIFY_URL"


class Plan(NamedTuple):
    logs: bool
    summarises: bool
    config: str | None
    end_on: list[str]
    grace_seconds: float
    notify_url: str | None
    notify_command: str | None
    feeds_trackers: bool
    working_folder: str

    @property
    def notifies(self) -> bool:
        return bool(self.notify_url or self.notify_command)

    @property
    def follows(self) -> bool:
        return self.logs or bool(self.end_on) or self.notifies or self.feeds_trackers

    @property
    def role(self) -> str:
        """Of the watchers of one run that have the same work, only one does it."""
        work = self.logs, sorted(self.end_on), self.notifies, self.feeds_trackers
        return f"{zlib.crc32(repr(work).encode()):08x}"
