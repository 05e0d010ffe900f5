"""One node's GPUs, and who runs on them."""

from grafana_foundation_sdk.models import dashboard as model

from .charts import RATIO, figure, lines
from .infiniband import BYTES, ERRORS, NEEDS_EXPORTER, on_nodes
from .layout import Line, Panel, assemble, job_link, label_variable
from .promql import HOLDER, NODE, findings, rate, running, series, with_device
from .tables import HOLDER_LABELS, Label, Value, listing

GPU = Label("GPU", "device", width=90)
RANK_LABELS = (Label("Job", "training_job", job_link()), Label("Rank", "rank", width=70))
HOPPER = " Hopper and newer."


def _reading(name: str, *matchers: str) -> str:
    return series(f"stepwatch_gpu_{name}", NODE, *matchers)


def _per_gpu(expression: str, *labels: str) -> str:
    return with_device(f"max by ({', '.join(['instance', 'gpu', *labels])}) ({expression})", NODE)


def _gpu_lines(title: str, description: str, unit: str, expression: str) -> Panel:
    return lines(title, description, unit, {"{{device}}": _per_gpu(expression)})


def _headline() -> list[Panel]:
    up = f"max by (gpu) ({_reading('up')})"
    rejected = f"sum(increase({series('stepwatch_messages_rejected_total', NODE)}[$__range]))"
    return [
        figure("GPUs up", "GPUs that answer.", "none", f"sum({up})"),
        figure("GPUs down", "GPUs that do not answer.", "none", f"sum(1 - {up})", alarming=True),
        figure("Total power", "Drawn by all GPUs.", "watt", f"sum(max by (gpu) ({_reading('power_watts')}))"),
        figure(
            "Messages rejected",
            "Lines from trainers that the daemon refused in the range. Its log says why.",
            "none",
            f"round({rejected})",
            alarming=True,
        ),
    ]


def _occupants() -> list[Panel]:
    ranks = _per_gpu(running("stepwatch_rank_info", NODE), "training_job", "rank")
    return [
        listing(
            "Open findings",
            "Findings on this node's ranks. Verdicts on jobs that span nodes need the recording rules.",
            [*RANK_LABELS, Label("Cause", "cause"), Value(None, "none", findings(NODE))],
            sort_by="Cause",
        ),
        listing(
            "Ranks",
            "The connected ranks that have named their GPU.",
            [GPU, *RANK_LABELS, Value(None, "none", ranks)],
            sort_by="GPU",
        ),
        listing(
            "Holders",
            "The pod or the Slurm job that has each GPU, whether or not it reports.",
            [GPU, *HOLDER_LABELS, Value(None, "none", _per_gpu(_reading("holder_info"), HOLDER))],
            sort_by="GPU",
        ),
    ]


def _activity() -> list[Panel]:
    return [
        _gpu_lines(
            "Utilization",
            "Share of time in which any kernel ran. A rank that only waits also reads 100%.",
            RATIO,
            _reading("utilization_ratio"),
        ),
        _gpu_lines(
            "SM activity",
            "Share of time in which the multiprocessors had work. Near 0 for a rank that waits." + HOPPER,
            RATIO,
            _reading("sm_active_ratio"),
        ),
        _gpu_lines(
            "Tensor activity",
            "Share of time in which the tensor cores were busy." + HOPPER,
            RATIO,
            _reading("tensor_active_ratio"),
        ),
    ]


def _memory_and_links() -> list[Panel]:
    def traffic(title: str, link: str) -> Panel:
        both_ways = f"sum without (direction) ({_reading('bandwidth_bytes_per_second', f'link={link!r}')})"
        return _gpu_lines(f"{title} traffic", f"Sent and received over {title}, together.", "Bps", both_ways)

    return [
        lines(
            "Memory in use",
            "Device memory that processes hold.",
            "bytes",
            {"{{device}}": _per_gpu(_reading("memory_used_bytes"))},
            {"capacity": f"max({_reading('memory_total_bytes')})"},
        ),
        _gpu_lines(
            "Memory bandwidth",
            "Share of the memory's bandwidth in use. Before Hopper, the share of time that it was busy.",
            RATIO,
            _reading("memory_bandwidth_ratio"),
        ),
        traffic("PCIe", "pcie"),
        traffic("NVLink", "nvlink"),
    ]


def _power() -> list[Panel]:
    sm_clock = "clock='sm'"
    throttled = _per_gpu(rate("stepwatch_gpu_throttle_seconds_total", NODE, "reason!='power_cap'"), "reason")
    capped = rate("stepwatch_gpu_throttle_seconds_total", NODE, "reason='power_cap'")
    return [
        lines(
            "Power",
            "Power drawn, under the lowest cap in force.",
            "watt",
            {"{{device}}": _per_gpu(_reading("power_watts"))},
            {"cap": f"min({_reading('power_limit_watts')})"},
        ),
        _gpu_lines("Temperature", "Of the die.", "celsius", _reading("temperature_celsius")),
        lines(
            "SM clock",
            "One GPU below its peers under the same load is throttled.",
            "hertz",
            {"{{device}}": _per_gpu(_reading("clock_hertz", sm_clock))},
            {"highest": f"max({_reading('max_clock_hertz', sm_clock)})"},
        ),
        lines(
            "Throttling",
            "Share of time with lowered clocks. A healthy card at full load sits at its power cap, so that"
            " is one line for the node. Any other line needs a look.",
            RATIO,
            {"{{device}} {{reason}}": f"{throttled} > 0"},
            {"power cap, mean": f"avg({capped})"},
        ),
    ]


def _infiniband() -> list[Panel]:
    def by_port(expression: str, *labels: str) -> str:
        here = on_nodes(expression, series("stepwatch_build_info", NODE))
        return f"max by ({', '.join(['device', 'port', *labels])}) {here}"

    port = "{{device}}/{{port}}"
    return [
        listing(
            "InfiniBand ports",
            "A port that is not active, or is slower than the others, holds up every job here."
            + NEEDS_EXPORTER,
            [
                Label("Device", "device"),
                Label("Port", "port", width=70),
                Value("Active", "bool_yes_no", by_port("node_infiniband_state_id == bool 4"), healthy=1),
                Value("Speed", "Bps", by_port("node_infiniband_rate_bytes_per_second")),
            ],
            sort_by="Device",
        ),
        lines(
            "InfiniBand traffic",
            "On each port. A job that spans nodes should load them evenly." + NEEDS_EXPORTER,
            "Bps",
            {f"{port} {way}": by_port(rates) for way, rates in BYTES.items()},
        ),
        lines(
            "InfiniBand congestion",
            "Ticks a second in which a port had data and could not send. Compare ports and nodes."
            + NEEDS_EXPORTER,
            "short",
            {port: by_port(rate("node_infiniband_port_transmit_wait_total"))},
        ),
        lines(
            "InfiniBand errors",
            "Errors a second. Sound ports have none." + NEEDS_EXPORTER,
            "short",
            {port + " {{error}}": by_port(ERRORS, "error")},
        ),
    ]


def _errors() -> list[Panel]:
    def ecc(kind: str, healthy: int | None = None) -> Value:
        errors = _per_gpu(_reading("ecc_errors_total", f"kind={kind!r}"))
        return Value(f"ECC {kind}", "none", errors, healthy=healthy)

    last_seen = f"1000 * {_per_gpu(_reading('last_xid_timestamp_seconds'), 'xid')}"
    link_errors = f"sum without (kind) ({rate('stepwatch_gpu_nvlink_errors_total', NODE)})"
    recoveries = _per_gpu(_reading("nvlink_errors_total", "kind='recovery'"))
    return [
        listing(
            "Faults",
            "Why a GPU should take no job. docs/gpus.md explains each fault.",
            [GPU, Label("Fault", "reason"), Value(None, "none", _per_gpu(_reading("fault_info"), "reason"))],
            sort_by="GPU",
        ),
        _gpu_lines(
            "NVLink errors",
            "Errors a second, of all kinds. A few are harmless. One GPU far above the others has a bad link.",
            "short",
            link_errors,
        ),
        listing(
            "XID errors",
            "Since the daemon started. Those of the hardware show under Faults."
            " 13, 31 and 43 are the application's.",
            [
                GPU,
                Label("XID", "xid"),
                Value("Count", "none", _per_gpu(_reading("xid_errors_total"), "xid")),
                Value("Last seen", "dateTimeFromNow", last_seen),
            ],
            sort_by="Last seen",
            descending=True,
        ),
        listing(
            "Health",
            "ECC errors count from when the driver loaded. Recovery is what the driver says the GPU needs.",
            [
                GPU,
                Label("Model", "model"),
                Label("UUID", "gpu", width=360),
                Value(None, "none", _per_gpu(_reading("info"), "model")),
                Value("Answers", "bool_yes_no", _per_gpu(_reading("up")), healthy=1),
                Label("Recovery", "action"),
                Value(None, "none", _per_gpu(_reading("recovery_action_info"), "action")),
                ecc("corrected"),
                ecc("uncorrected", healthy=0),
                Value("Remap pending", "bool_yes_no", _per_gpu(_reading("row_remap_pending")), healthy=0),
                Value("Remap failed", "bool_yes_no", _per_gpu(_reading("row_remap_failed")), healthy=0),
                Value("NVLink recoveries", "none", recoveries, healthy=0),
            ],
            sort_by="GPU",
        ),
    ]


def build() -> model.Dashboard:
    open_findings, ranks, holders = _occupants()
    *errors, health = _errors()
    return assemble(
        "Node",
        "What one node's GPUs do, who runs on them, and whether they are healthy.",
        "1h",
        [label_variable("instance", "Node", "stepwatch_build_info")],
        [
            Line(3, _headline()),
            Line(8, [open_findings, ranks]),
            Line(6, [holders]),
            "Activity",
            Line(8, _activity()),
            Line(8, _memory_and_links()),
            "Power and clocks",
            Line(8, _power()),
            "InfiniBand",
            Line(8, _infiniband()),
            "Errors",
            Line(10, [health]),
            Line(8, errors),
        ],
    )
