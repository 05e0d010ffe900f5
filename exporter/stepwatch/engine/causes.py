"""Every cause that a finding can have, and how it is treated. docs/development.md shows how to add one."""

from typing import Literal, NamedTuple

Cause = str  # a key of `CAUSES`
Severity = Literal["critical", "warning", "info"]  # `info` is no emergency, and has no alert


class Alert(NamedTuple):
    """What `make rules` writes for Prometheus."""

    for_minutes: int = 5
    keep_minutes: int = 5
    muted_by: tuple[Cause, ...] = ()  # anywhere in the job, so that one fault gives one alert
    severity: Severity | None = None  # where it is not the finding's


class Row(NamedTuple):
    severity: Severity = "warning"
    alert: Alert | None = Alert()
    account: str | None = None  # of lost time
    hidden_by: tuple[Cause, ...] = ()  # found in this round: on the rank, or on any for a job's rule
    hidden_while: tuple[Cause, ...] = ()  # one of these still holds on any rank
    explains_waits: bool = False  # so that longer waits are no `slowdown`
    is_stop: bool = False  # the job stands still, until it goes on or ends
    becomes: Cause | None = None  # once that shows, the two are told as that one alone
    dated_by: str | None = None  # the figure of a step that rises when it begins, from `diagnosis/dating.py`
    comes_first: bool = False  # before any gain, as it will stop the job or makes its training wrong
    advised_by: tuple[Cause, ...] = ()  # where the job has one of these, that one says what to change
    is_between_steps: bool = False  # so its gain is a share of all the time, and not of the steps'

    @property
    def is_urgent(self) -> bool:
        """It is an event, with no threshold to hover around."""
        return self.severity == "critical" or self.is_stop


_DEATHS = ("out_of_memory", "gpu_fault")
_SLOWNESS = (  # each says more of a slow step than that it is slow
    *("straggler", "uneven_work", "throttled", "input_bound", "host_bound"),
    *("cpu_starved", "gc_pauses", "untracked_time", "slowdown"),
)

CAUSES: dict[Cause, Row] = {  # the most urgent first
    "out_of_memory": Row("critical", Alert(0, 0)),
    "gpu_fault": Row("critical", Alert(0, 0, severity="warning")),  # its node's alert is critical
    "rank_lost": Row("critical", Alert(1, 0, muted_by=_DEATHS), advised_by=(*_DEATHS, "hang")),
    "hang": Row("critical", Alert(1, 0, muted_by=("gpu_fault", "rank_lost")), account="hang", is_stop=True),
    "stall": Row(
        alert=Alert(0, 0, muted_by=(*_DEATHS, "rank_lost", "hang")),
        hidden_while=("hang",),
        is_stop=True,
        becomes="hang",
        advised_by=("hang",),
    ),
    "no_gpu": Row(comes_first=True),
    "not_learning": Row(
        alert=Alert(for_minutes=1), account="not_learning", dated_by="wasted", comes_first=True
    ),
    "ranks_diverge": Row(comes_first=True),
    "duplicate_data": Row(comes_first=True),
    "wrong_gpu": Row(),
    "host_memory": Row(comes_first=True),
    "memory_leak": Row(comes_first=True),
    "oom_risk": Row(dated_by="peak", advised_by=("out_of_memory", "memory_leak")),
    "cpu_starved": Row(dated_by="work"),
    "straggler": Row(account="straggler", explains_waits=True, dated_by="work"),
    "stage_imbalance": Row(account="stage_imbalance", explains_waits=True, dated_by="work"),
    "uneven_work": Row(
        account="uneven_work",
        hidden_by=("straggler",),
        hidden_while=("straggler",),
        explains_waits=True,
        dated_by="communication",
    ),
    "pipeline_bubble": Row(
        account="pipeline_bubble",
        hidden_by=("straggler", "stage_imbalance"),
        explains_waits=True,
        dated_by="communication",
    ),
    "throttled": Row(dated_by="work"),
    "input_bound": Row(account="input", dated_by="data"),
    "recompiling": Row(is_between_steps=True),
    "redundant_sync": Row(explains_waits=True),
    "communication_bound": Row(
        account="communication",
        hidden_by=("straggler", "redundant_sync"),
        explains_waits=True,
        dated_by="communication",
    ),
    "optimizer_bound": Row(dated_by="optimizer"),
    "host_bound": Row(account="host_bound", hidden_by=("no_gpu", "cpu_starved", "straggler")),
    "checkpoint_bound": Row(account="checkpoint", is_between_steps=True),
    "gc_pauses": Row(account="gc", dated_by="gc"),
    "untracked_time": Row(account="other", hidden_by=("straggler",), dated_by="other"),
    "slowdown": Row(
        alert=Alert(muted_by=("straggler",)),
        hidden_by=("straggler", "stage_imbalance", "uneven_work", "throttled"),
        dated_by="step",
    ),
    "below_expected": Row(alert=Alert(muted_by=_SLOWNESS), dated_by="step", advised_by=_SLOWNESS),
    "fragmentation": Row(dated_by="unused"),
    "memory_over_prediction": Row(dated_by="peak", advised_by=("out_of_memory", "memory_leak")),
    "evaluation_bound": Row("info", None, account="evaluation", is_between_steps=True),
    "padding": Row("info", None),
    "slow_precision": Row("info", None),
    "small_batch": Row(
        "info",
        None,
        hidden_by=("no_gpu", "wrong_gpu", "cpu_starved", "straggler", "input_bound"),
        advised_by=("out_of_memory", "memory_leak"),
    ),
}
