"""How the scenarios of train.py are started, and where in it each one stands."""

import contextlib
from pathlib import Path

from tests.support.job_log import complaints
from tests.support.trial import trial_under

SCRIPT = Path(__file__).with_name("train.py")


def line_of(mark):
    (line,) = (
        n for n, text in enumerate(SCRIPT.read_text().splitlines(), 1) if text.endswith(f"# at: {mark}")
    )
    return line


def own_line(finding):
    """The innermost line of the script in its stack."""
    return [frame["line"] for frame in finding["stack"] if frame["file"] == str(SCRIPT)][-1]


@contextlib.contextmanager
def trial_of(
    sizes,
    *arguments,
    config="{stall_after_seconds: 6, show_error_messages: true}",
    environment=lambda folder: {},
    script=SCRIPT,
):
    with trial_under(config) as trial:
        commands = {name: [size, str(script), name, *arguments] for name, size in sizes.items()}
        launcher = trial.start_side_by_side(commands, **environment(trial.daemon.folder))
        yield trial
        assert complaints(launcher.output) == []
