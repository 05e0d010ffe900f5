"""All jobs and GPUs. History comes from recorded series, one for each job, so that long ranges stay cheap."""

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from .charts import HOURS, RATIO, figure, lines, stacked, time_spent
from .layout import Line, Panel, assemble, job_link, node_link
from .promql import HOLDER, findings, running, with_device
from .tables import HOLDER_LABELS, Label, Value, listing

NEEDS_RULES = " Needs the recording rules."
PRODUCTIVE = "training_job:stepwatch_productive_seconds:rate5m"
LOST = "training_job_cause:stepwatch_lost_seconds:rate5m"
RANKS = "count by (training_job) (stepwatch_rank_up == 1)"

# What is wrong now opens on the last hour, and not on this dashboard's day.
JOB_NOW = Label("Job", "training_job", job_link(keep_time=False))
NODE_NOW = Label("Node", "instance", node_link(keep_time=False))


def _per_gpu(expression: str, aggregate: str = "max") -> str:
    return f"{aggregate} by (instance, gpu) ({expression})"


def _throughout(name: str) -> str:
    return f"({_per_gpu(name)} and {_per_gpu(f'{name} offset $idle_for')})"


WATCHED = _throughout("stepwatch_gpu_utilization_ratio")
# The thresholds are those of the rule gpu:stepwatch_gpu_held_idle:bool15m.
HELD_IDLE = (
    f"{WATCHED} and {_per_gpu('max_over_time(stepwatch_gpu_utilization_ratio[$idle_for])')} < 0.05"
    f" and ({_per_gpu('min_over_time(stepwatch_gpu_memory_used_bytes[$idle_for])', 'min')} > 256 * 2^20"
    f" or {_throughout('stepwatch_gpu_holder_info')})"
)


def _gpu_hours(recorded: str, label: str) -> str:
    return f"sum by ({label}) (sum_over_time({recorded}[$__range:$__interval])) * $__interval_ms / 3600000"


def _headline() -> list[Panel]:
    return [
        figure("GPUs up", "GPUs that answer their daemon.", "none", f"sum({_per_gpu('stepwatch_gpu_up')})"),
        figure(
            "GPUs down",
            "GPUs that a daemon knows of, and that do not answer.",
            "none",
            f"sum(1 - {_per_gpu('stepwatch_gpu_up')})",
            alarming=True,
        ),
        figure(
            "Held but idle",
            "GPUs that are held and have done no work for the time chosen above.",
            "none",
            f"count({HELD_IDLE}) or 0 * count({WATCHED})",
            alarming=True,
        ),
        figure(
            "Running jobs",
            "Jobs with a connected rank.",
            "none",
            "sum(max by (training_job) (stepwatch_rank_up))",
        ),
        figure(
            "MFU",
            "Model FLOP over the GPUs' peak: the mean of the running ranks whose model and GPU are known.",
            RATIO,
            f"avg({running('stepwatch_mfu_ratio')})",
        ),
        figure(
            "Goodput",
            "Forward, backward and optimizer time over wall time: the mean of the running ranks.",
            RATIO,
            f"avg({running('stepwatch_goodput_ratio')})",
        ),
    ]


def _open_findings() -> Panel:
    count = f"topk(100, count by (training_job, cause) ({findings()}))"
    return listing(
        "Open findings",
        "What is wrong now, at most 100 rows. docs/runbook.md says what to do about each cause."
        " Verdicts on jobs that span nodes need the recording rules.",
        [JOB_NOW, Label("Cause", "cause"), Value("Ranks", "none", count, width=80)],
        sort_by="Ranks",
        descending=True,
    )


def _changes() -> Panel:
    gain = "max by (training_job, cause) (stepwatch_change_gain_ratio)"
    won = f"topk(20, {gain} * on (training_job) group_left () {RANKS})"
    return listing(
        "What to change first",
        "The 20 changes that would win the most GPUs' worth of time. docs/runbook.md has them by cause."
        " What stops a job or makes its training wrong is under Open findings, and comes before these.",
        [
            JOB_NOW,
            Label("Cause", "cause"),
            Value("GPUs won", "short", won, width=100),
            Value("Of the job's time", RATIO, f"{gain} and {won}", width=140),
        ],
        sort_by="GPUs won",
        descending=True,
    )


def _worst_jobs(score: str, name: str) -> Panel:
    worst = f"bottomk(10, avg by (training_job) ({running(name)}))"
    return listing(
        f"Lowest {score}",
        f"The ten running jobs with the lowest {score}, over the daemon's window."
        f" A job whose {score} is unknown is not listed.",
        [
            JOB_NOW,
            Value("Score", RATIO, worst, width=90),
            Value("Ranks", "none", f"{RANKS} and {worst}", width=80),
        ],
        sort_by="Score",
    )


def _where_time_goes() -> list[Panel]:
    most_lost = f"topk(20, {_gpu_hours(LOST, 'training_job')})"
    by_cause = (
        f'label_replace({_gpu_hours(PRODUCTIVE, "cause")}, "cause", "productive", "", "")'
        f" or {_gpu_hours(LOST, 'cause')} > 1e-9"
    )
    by_job: list[Label | Value] = [
        Label("Job", "training_job", job_link()),
        Value("Lost", HOURS, most_lost, width=100),
        Value("Productive", HOURS, f"{_gpu_hours(PRODUCTIVE, 'training_job')} and {most_lost}", width=110),
    ]
    tables = [
        listing(
            "GPU-hours by cause",
            "The time of all reporting ranks in the range, by what took it." + NEEDS_RULES,
            [Label("Cause", "cause"), Value("GPU-hours", HOURS, by_cause)],
            sort_by="GPU-hours",
            descending=True,
        ),
        listing(
            "GPU-hours by job",
            "The 20 jobs that lost the most GPU-hours in the range." + NEEDS_RULES,
            by_job,
            sort_by="Lost",
            descending=True,
        ),
    ]
    return [table.max_data_points(1000) for table in tables]


def _teams() -> list[Panel]:
    def named(expression: str) -> str:
        return f'label_replace({expression}, "team", "(no team)", "team", "")'

    held, busy, reporting, productive = (
        named(_gpu_hours(f"team:stepwatch_gpus_{state}:sum", "team"))
        for state in ("held", "busy", "reporting", "productive")
    )
    table = listing(
        "GPU-hours by team",
        "A team is a Slurm account, or else a user or a namespace. Held: given to it, used or not."
        " Busy: a kernel ran. Reporting: held with a rank that reports its phases. Productive: the part of"
        " that in forward, backward and the optimizer. Holders split a shared GPU equally." + NEEDS_RULES,
        [
            Label("Team", "team"),
            Value("Held", HOURS, held),
            Value("Busy", HOURS, busy),
            Value("Reporting", HOURS, reporting),
            Value("Productive", HOURS, productive),
        ],
        sort_by="Held",
        descending=True,
    )
    history = lines(
        "GPUs held by team",
        "GPUs given to each team, used or not." + NEEDS_RULES,
        "none",
        {"{{team}}": named("team:stepwatch_gpus_held:sum")},
    )
    return [table.max_data_points(1000), stacked(history).axis_label("GPUs")]


def _history() -> list[Panel]:
    def ratio(part: str, whole: str) -> str:
        return f"sum(training_job:stepwatch_{part}:rate5m) / (sum(training_job:stepwatch_{whole}:rate5m) > 0)"

    return [
        time_spent(
            lines(
                "GPUs by what they do",
                "GPUs' worth of reporting ranks that compute, and that lose time to each cause."
                + NEEDS_RULES,
                "none",
                {"productive": f"sum({PRODUCTIVE})", "{{cause}}": f"sum by (cause) ({LOST}) > 1e-9"},
            ).axis_label("GPUs")
        ),
        lines(
            "MFU and goodput",
            "All jobs together, over 5 minutes." + NEEDS_RULES,
            RATIO,
            {"MFU": ratio("model_flop", "peak_flop"), "goodput": ratio("productive_seconds", "wall_seconds")},
        ),
    ]


def _idle_gpus() -> Panel:
    idle = with_device(f"topk(100, {_per_gpu('stepwatch_gpu_memory_used_bytes')} and ({HELD_IDLE}))")
    holders = f"group by (instance, gpu, {HOLDER}) (stepwatch_gpu_holder_info)"
    rows = f"{idle} * on (instance, gpu) group_right (device) {holders} or on (instance, gpu) {idle}"
    return listing(
        "GPUs held but idle",
        "Up to 100 GPUs that stayed under 5% utilization for the time chosen above, while over 256 MiB was"
        " in use or a pod or a Slurm job had them. A shared GPU has a row for each holder.",
        [NODE_NOW, Label("GPU", "device"), *HOLDER_LABELS, Value("Memory in use", "bytes", rows)],
        sort_by="Memory in use",
        descending=True,
    )


def _faulty_gpus() -> Panel:
    rows = with_device("topk(100, group by (instance, gpu, reason) (stepwatch_gpu_fault_info))")
    return listing(
        "Faulty GPUs",
        "GPUs that should take no job, at most 100 rows. docs/gpus.md explains each fault.",
        [NODE_NOW, Label("GPU", "device"), Label("Fault", "reason"), Value(None, "none", rows)],
        sort_by="Node",
    )


def _slow_gpus() -> Panel:
    rows = with_device("topk(100, gpu:stepwatch_straggled_jobs:count7d)")
    return listing(
        "GPUs that straggled",
        "In how many jobs each was the straggler within a week. With two, suspect the hardware."
        + NEEDS_RULES,
        [NODE_NOW, Label("GPU", "device"), Value("Jobs", "none", rows, width=80)],
        sort_by="Jobs",
        descending=True,
    )


def build() -> model.Dashboard:
    idle_for = (
        dashboard.CustomVariable("idle_for")
        .label("Idle for")
        .values("5m,15m,1h,4h")
        .current(model.VariableOption(text="15m", value="15m"))
    )
    worst = [_worst_jobs("MFU", "stepwatch_mfu_ratio"), _worst_jobs("goodput", "stepwatch_goodput_ratio")]
    return assemble(
        "Fleet",
        "Where GPU-hours go, and which jobs and GPUs need attention.",
        "24h",
        [idle_for],
        [
            Line(3, _headline()),
            Line(9, [_open_findings(), *worst]),
            Line(7, [_changes()]),
            "Where GPU-hours go",
            Line(8, _teams()),
            Line(8, _history()),
            Line(8, _where_time_goes()),
            "GPUs",
            Line(8, [_idle_gpus()]),
            Line(6, [_faulty_gpus(), _slow_gpus()]),
        ],
    )
