"""What `launch.finish` starts as a watched command exits: COMMAND_FILE ENDING MODE. It is no subcommand."""

import contextlib
import json
import os
import sys
import time
from pathlib import Path

from stepwatch.client.exit.monitor_link import MONITOR_VARIABLE
from stepwatch.runs import folders, format
from stepwatch.wire.lines import encode

PEERS_SECONDS = 3.0  # for ranks on other nodes, and those that are just being killed


def main(file: Path, ending: dict[str, object], mode: str) -> None:
    if mode.endswith("unless-untrained") and not any(file.parent.glob(f"{format.RANK_PREFIX}*")):
        folders.withdraw(file)
        return
    format.append_last(str(file), encode({"type": "bye", "uptime": format.uptime(), **ending}))
    if mode.startswith("summary"):
        print(_summary(file.parent), file=sys.stderr)


def _summary(folder: Path) -> str:
    from stepwatch.report.build import report_of
    from stepwatch.report.files import UnreadableRunError, read_folder
    from stepwatch.report.outcome import run_of
    from stepwatch.views.report import text

    deadline = time.monotonic() + PEERS_SECONDS
    try:
        while (
            run_of(read_folder(folder, ends_only=True)).outcome == "running" and time.monotonic() < deadline
        ):
            time.sleep(0.1)
        return text.summary(report_of(folder), is_exiting=MONITOR_VARIABLE in os.environ)
    except UnreadableRunError as error:
        return f"stepwatch: no summary: {error}"


if __name__ == "__main__":
    # The ranks have already said so if the disk fails.
    with contextlib.suppress(OSError, KeyboardInterrupt):
        main(Path(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3])
