"""One job, over all its nodes. No panel draws a line for every rank."""

import functools

from grafana_foundation_sdk.models import dashboard as model

from .charts import RATIO, figure, lines, rank_map, stacked, time_spent
from .infiniband import BYTES, ERRORS, NEEDS_EXPORTER, on_nodes
from .layout import Line, Panel, assemble, label_variable, node_link
from .promql import JOB, RANK, findings, rate, running, series
from .tables import Label, Value, listing

RANK_LABELS = (Label("Rank", "rank", width=70), Label("Node", "instance", node_link()))
WORK = "stepwatch_step_work_seconds"
# Each point reads every rank. Over an hour this is one a minute, which is the daemon's default window.
_lines = functools.partial(lines, points=60)


def _over_ranks(aggregate: str, name: str) -> str:
    return f"{aggregate}({running(name, JOB)})"


def _over_gpus(aggregate: str, name: str) -> str:
    return f"{aggregate}({name} and on (instance, gpu) ({running('stepwatch_rank_info', JOB)}))"


MFU = _over_ranks("avg", "stepwatch_mfu_ratio")
GOODPUT = _over_ranks("avg", "stepwatch_goodput_ratio")
_ONE = f"group({series('stepwatch_rank_up', JOB)})"
_RUNNING_HERE = f"on (instance) {series('stepwatch_rank_up', JOB)} == 1"


def _ranks_sharing(unit: str) -> str:
    return f"(max({series(f'stepwatch_ranks_per_{unit}', JOB)} and {_RUNNING_HERE}) or {_ONE})"


def _speed(unit: str) -> str:
    """Later stages are fed activations, so they may count none of what they work on."""
    name, stages = f"stepwatch_{unit}s_per_second", series("stepwatch_pipeline_stages", JOB)
    staged = f"count({running('stepwatch_steps_total', JOB)} and on () {stages})"
    uncounted = f"({staged} / {_over_ranks('count', name)} > 1 or {_ONE})"
    return f"{_over_ranks('sum', name)} * {uncounted} / {_ranks_sharing(unit)}"


TOKENS, SAMPLES = _speed("token"), _speed("sample")


def _headline() -> list[Panel]:
    world_size = series("stepwatch_world_size", JOB)
    connected = f"sum(max by (rank) ({series('stepwatch_rank_up', JOB)}))"
    return [
        figure("Ranks connected", "Ranks that are connected to a daemon.", "none", connected),
        figure(
            "Ranks missing",
            "The world size of a running job, less its connected ranks.",
            "none",
            f"clamp_min(max({world_size} and {_RUNNING_HERE}) - {connected}, 0)",
            alarming=True,
        ),
        figure(
            "MFU",
            "Model FLOP over the GPUs' dense peak. Where it is absent, `stepwatch status` says why.",
            RATIO,
            MFU,
        ),
        figure("Goodput", "Forward, backward and optimizer time over wall time.", RATIO, GOODPUT),
        figure("Tokens a second", "Each token counts once, padding included.", "short", TOKENS),
        figure("Samples a second", "Images, sequences or other rows of a batch.", "short", SAMPLES),
        figure(
            "Energy a token",
            "GPU energy for each token, over all the ranks that work on it.",
            "joule",
            f"{_over_ranks('avg', 'stepwatch_energy_per_token_joules')} * {_ranks_sharing('token')}",
        ),
    ]


def _open_findings() -> Panel:
    return listing(
        "Open findings",
        "Up to five ranks for each cause. docs/runbook.md says what to do about it."
        " Verdicts on a job that spans nodes need the recording rules.",
        [Label("Cause", "cause"), *RANK_LABELS, Value(None, "none", f"topk by (cause) (5, {findings(JOB)})")],
        sort_by="Cause",
    )


def _changes() -> Panel:
    return listing(
        "What to change first",
        "What stops the job or makes its training wrong, and then what wins most time. A node's status page"
        " has each change in words, and docs/runbook.md has them by cause. Each node ranks what it sees.",
        [
            Label("Cause", "cause"),
            Value("Order", "none", f"min by (cause) ({series('stepwatch_change_priority', JOB)})", width=70),
            Value(
                "Would win",
                RATIO,
                f"max by (cause) ({series('stepwatch_change_gain_ratio', JOB)})",
                width=100,
            ),
        ],
        sort_by="Order",
    )


def _scores() -> list[Panel]:
    terms = ("overall", "compute", "memory", "parameter_update")
    return [
        _lines(
            "MFU and goodput",
            "The mean of the running ranks, over the daemon's window.",
            RATIO,
            {"MFU": MFU, "goodput": GOODPUT},
        ),
        _lines(
            "Efficiency",
            "Overall is 0.5 compute + 0.3 memory + 0.2 parameter update. It does not see waiting for data.",
            RATIO,
            {t.replace("_", " "): _over_ranks("avg", f"stepwatch_efficiency_{t}_ratio") for t in terms},
        ),
    ]


def _time() -> list[Panel]:
    phases = f"sum by (phase) ({rate('stepwatch_phase_seconds_total', JOB)})"
    steps = f"sum({rate('stepwatch_steps_total', JOB)})"
    lost = f"sum by (cause) ({rate('stepwatch_lost_seconds_total', JOB)})"
    panels = [
        _lines(
            "Step time by phase",
            "The mean step of all ranks. Communication is only the part that compute waited for.",
            "s",
            {"{{phase}}": f"{phases} / on () group_left () ({steps} > 0)"},
        ),
        _lines(
            "Lost time by cause",
            "GPUs' worth of time that was not productive, hangs and restarts included.",
            "none",
            {"{{cause}}": f"{lost} > 1e-9"},
        ).axis_label("GPUs"),
    ]
    expected = _lines(
        "Step time: expected and actual",
        "The expected step needs the job's `rehearsal`, for the same model of GPU.",
        "s",
        {
            "expected": f"max({series('stepwatch_step_expected_seconds', JOB)})",
            "expected, {{bound}}": f"max by (bound) ({series('stepwatch_step_expected_range_seconds', JOB)})",
        },
        {"actual": f"sum({phases}) / ({steps} > 0)"},
    )
    return [*map(time_spent, panels), expected]


def _ranks() -> list[Panel]:
    work = series(WORK, JOB)
    worst_in_range = f"topk(24, max by (rank) (max_over_time({work}[$__range] @ end())))"
    is_running = f"on ({RANK}) {series('stepwatch_rank_up', JOB)} == 1"
    slowest = f"topk(10, max by ({RANK}) ({running(WORK, JOB)}))"

    def beside(name: str) -> str:
        return f"max by ({RANK}) ({series(name, JOB)}) and {slowest}"

    return [
        rank_map(
            "Own work by rank",
            "A rank's step less its waiting, over its stage's median. A straggler is a red row."
            " Shows the 24 ranks whose work peaked highest in the range.",
            f"max by (rank) (({work} and on (rank) {worst_in_range} and {is_running})"
            f" / on (stage) group_left () (quantile by (stage) (0.5, {work}) > 0))",
        ),
        listing(
            "Slowest ranks",
            "The ten ranks with the most work of their own. A straggler works most and waits least.",
            [
                *RANK_LABELS,
                Value("Own work", "s", slowest, width=110),
                Value("Wait", "s", beside("stepwatch_step_wait_seconds"), width=100),
                Value("Peak memory", "bytes", beside("stepwatch_memory_peak_allocated_bytes"), width=120),
            ],
            sort_by="Own work",
            descending=True,
        ),
    ]


def _by_stage(aggregate: str, expression: str) -> str:
    return f'label_replace({aggregate} by (stage) ({expression}), "stage", "all", "stage", "")'


def _stages() -> list[Panel]:
    places = f"max by ({RANK}, stage) ({running('stepwatch_rank_info', JOB)})"
    work, wait = (_by_stage("avg", running(name, JOB)) for name in (WORK, "stepwatch_step_wait_seconds"))

    def placed(aggregate: str, name: str) -> str:
        return _by_stage(aggregate, f"{series(name, JOB)} * on ({RANK}) group_left (stage) {places}")

    return [
        _lines(
            "Own work by stage",
            "The mean of each pipeline stage's ranks. The highest line sets the pace."
            ' A job with no pipeline has the one stage "all".',
            "s",
            {"stage {{stage}}": work},
        ),
        listing(
            "Stages",
            "A heavy stage works most and waits least. When all stages wait alike, it is the pipeline's"
            " bubble or the network. Memory is the highest peak of a stage's ranks.",
            [
                Label("Stage", "stage", width=70),
                Value("Ranks", "none", _by_stage("count", places)),
                Value("Own work", "s", work),
                Value("Wait", "s", wait),
                Value("MFU", RATIO, placed("avg", "stepwatch_mfu_ratio")),
                Value("Peak memory", "bytes", placed("max", "stepwatch_memory_peak_allocated_bytes")),
            ],
            sort_by="Stage",
        ),
    ]


def _throughput() -> list[Panel]:
    bandwidth = series("stepwatch_collective_bus_bandwidth_bytes_per_second", JOB)
    activity = {"utilization": "utilization", "SM active": "sm_active", "tensor active": "tensor_active"}
    return [
        _lines(
            "Tokens a second, all ranks",
            "Each token counts once, padding included.",
            "short",
            {"tokens": TOKENS},
        ),
        _lines("Samples a second, all ranks", "Each sample counts once.", "short", {"samples": SAMPLES}),
        _lines(
            "Collective bus bandwidth",
            "By the nccl-tests convention: the mean of the ranks. Waiting for a late peer lowers it.",
            "Bps",
            {"{{op}}": f"avg by (op) ({bandwidth})"},
        ),
        _lines(
            "GPU activity",
            "The mean of the job's GPUs. High utilization with low SM activity is waiting, not work.",
            RATIO,
            {legend: _over_gpus("avg", f"stepwatch_gpu_{name}_ratio") for legend, name in activity.items()},
        ),
    ]


def _network() -> list[Panel]:
    nodes = f"{series('stepwatch_rank_up', JOB)} == 1"
    traffic = {way: f"avg(sum by (host) {on_nodes(rates, nodes)})" for way, rates in BYTES.items()}
    capacity = on_nodes("node_infiniband_rate_bytes_per_second and node_infiniband_state_id == 4", nodes)
    link_errors = (
        f"{rate('stepwatch_gpu_nvlink_errors_total')}"
        f" and on (instance, gpu) ({running('stepwatch_rank_info', JOB)})"
    )
    return [
        _lines(
            "InfiniBand traffic",
            "The mean of the job's nodes, with any other job's traffic there. Near 0 in a job that spans"
            " nodes, NCCL does not use InfiniBand." + NEEDS_EXPORTER,
            "Bps",
            traffic,
            {"active ports, slowest node": f"min(sum by (host) {capacity})"},
        ),
        _lines(
            "InfiniBand errors",
            "Errors a second on the job's five worst ports. Sound ports have none." + NEEDS_EXPORTER,
            "short",
            {"{{host}} {{device}}": f"topk(5, sum by (host, device) {on_nodes(ERRORS, nodes)})"},
        ),
        _lines(
            "NVLink errors",
            "Errors a second on all the job's GPUs. The Node dashboard has each GPU's.",
            "short",
            {"{{kind}}": f"sum by (kind) ({link_errors})"},
        ),
    ]


def _memory() -> list[Panel]:
    components = series("stepwatch_memory_predicted_bytes", JOB)
    bounds = series("stepwatch_memory_predicted_device_bytes", JOB)
    return [
        stacked(
            _lines(
                "Tensor memory: predicted and actual",
                "The stack is what should be alive at the peak, and the line is the highest peak of any rank."
                " A prediction needs the model's architecture and the batch shape.",
                "bytes",
                {"{{component}}": f"max by (component) ({components}) > 0"},
                {"actual peak": _over_ranks("max", "stepwatch_memory_peak_allocated_bytes")},
            )
        ),
        _lines(
            "Device memory: predicted and actual",
            "The fullest of the job's GPUs as NVML sees it, with the allocator's cache and the CUDA context.",
            "bytes",
            {
                "capacity": _over_gpus("min", "stepwatch_gpu_memory_total_bytes"),
                "predicted, {{bound}}": f"max by (bound) ({bounds})",
            },
            {"actual": _over_gpus("max", "stepwatch_gpu_memory_used_bytes")},
        ),
    ]


def build() -> model.Dashboard:
    return assemble(
        "Job",
        "How efficient one job is, which rank holds it back, and whether its memory is as predicted.",
        "1h",
        [label_variable("training_job", "Job", "stepwatch_rank_up")],
        [
            Line(3, _headline()),
            Line(8, [_changes(), _open_findings()]),
            Line(8, _scores()),
            "Time",
            Line(8, _time()),
            Line(12, _ranks()),
            Line(8, _stages()),
            Line(8, _throughput()),
            "Network",
            Line(8, _network()),
            "Memory",
            Line(9, _memory()),
        ],
    )
