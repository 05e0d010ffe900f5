"""How the scenarios of train.py are started."""

import contextlib

from tests.support.torch_jobs import forked
from tests.support.trial import QUICK_VERDICTS, trial_under
from tests.support.waiting import wait_for

HANG_SECONDS = 12  # longer than a window, so that whatever else a hang could set off has its chance


def start_scenario(trial, launcher, scenario, folder):
    return trial.start([*launcher, "-m", "tests.faults.train", scenario, folder], scenario)


def release(folder, jobs, ranks):
    """Importing PyTorch takes whole cores, so nobody trains until every rank is done with it."""

    def logs():
        return "\n".join(job.output for job in jobs)

    def are_ready():
        assert all(job.process.poll() is None for job in jobs), logs()
        return len(list(folder.glob("*.ready"))) == ranks

    wait_for(are_ready, 200, describe=logs)
    (folder / "go").touch()


@contextlib.contextmanager
def run_scenarios(scenarios, sizes=None):
    """Side by side, to their ends. `sizes` gives the number of ranks, where that is not two."""
    sizes = dict.fromkeys(scenarios, 2) | (sizes or {})
    with trial_under(QUICK_VERDICTS) as trial:
        folder = trial.daemon.folder
        jobs = [start_scenario(trial, forked(size), name, folder) for name, size in sizes.items()]
        release(folder, jobs, sum(sizes.values()))
        trial.watch(90, HANG_SECONDS)
        yield trial.jobs
