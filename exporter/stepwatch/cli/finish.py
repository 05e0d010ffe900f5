"""What `launch.finish` starts as a watched command exits: COMMAND_FILE ENDING MODE. It is no subcommand."""

import contextlib
import json
import os
import sys
from pathlib import Path

from stepwatch.client.exit.monitor_link import MONITOR_VARIABLE
from stepwatch.launch.finish import CONFIG_VARIABLE
from stepwatch.runs import folders, format
from stepwatch.wire.lines import encode


def main(file: Path, ending: dict[str, object], mode: str) -> None:
    if mode.endswith("unless-untrained") and not any(file.parent.glob(f"{format.RANK_PREFIX}*")):
        folders.withdraw(file)
        return
    has_summary = mode.startswith("summary") or None
    bye = {"type": "bye", "uptime": format.uptime(), **ending, "has_summary": has_summary}
    format.append_last(str(file), encode(bye))
    if has_summary:
        print(_summary(file.parent), file=sys.stderr)


def _summary(folder: Path) -> str:
    from stepwatch.report.build import config_at, final_report
    from stepwatch.report.files import UnreadableRunError
    from stepwatch.views.report import text

    try:
        report = final_report(folder, config_at(os.environ.get(CONFIG_VARIABLE)))
    except UnreadableRunError as error:
        return f"stepwatch: no summary: {error}"
    return text.summary(report, is_exiting=MONITOR_VARIABLE in os.environ)


if __name__ == "__main__":
    # The ranks have already said so if the disk fails.
    with contextlib.suppress(OSError, KeyboardInterrupt):
        main(Path(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3])
