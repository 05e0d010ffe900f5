"""The body of `/api/v1/status`. Keys are only ever added. None, or a missing key in a mapping, is unknown."""

from typing import Literal

from msgspec import Struct

from stepwatch.status.health import NodeHealth
from stepwatch.wire.messages import DeviceProgress, Frame

PATH, JOB_PATH = "/api/v1/status", "/api/v1/job"
Outcome = Literal["running", "completed", "failed", "terminated", "lost", "unknown"]


class EndCause(Struct, frozen=True, kw_only=True):
    """Why a run did not complete. The error and the signal are the first that tell of it, on any rank."""

    kind: Literal["error", "crash", "vanished", "stuck", "left", "peer", "signal"]
    rank: int | None = None  # that caused it. None for the command, or if that is not known.
    host: str | None = None
    error: str | None = None
    error_message: str | None = None
    exit_code: int | None = None
    signal: str | None = None


class StackGroup(Struct, frozen=True):
    """Ranks that stand in the same place. The host and the process are those of one of them."""

    ranks: list[int]
    host: str | None
    pid: int | None
    is_worker: bool  # the process is a loader worker of that rank's
    stack: list[Frame]


APART_SECONDS = 600.0  # between two episodes of a cause, from which they are two findings


class Finding(Struct, frozen=True, kw_only=True):
    job: str
    rank: int
    cause: str
    severity: str
    evidence: str
    advice: str  # its first sentence is the change to make
    gain: float | None = None  # the share of the time that this would win, while it holds
    held_seconds: float
    seconds_left: float | None
    follows_another: bool
    active: bool  # False once it no longer holds. A lost rank is lost until it is forgotten.
    started: float  # Unix time, as are the next two
    ended: float | None  # None while it is active
    episodes: list[tuple[float, float]]  # when it held; the closest are joined when there are many
    precision_seconds: float = 0.0  # by which those times may be off
    stack: list[Frame] | None  # the innermost last
    stacks: list[StackGroup]  # of a stuck job, on the first of its findings. The culprit's come first.


class Change(Struct, frozen=True, kw_only=True):
    cause: str
    ranks: list[int]
    change: str
    comes_first: bool  # the job has stopped or will, or its training is wrong
    gain: float | None  # the share of the training time that it would win, over what `scores_cover` says
    gain_seconds: float | None  # for a whole run


class Scores(Struct, frozen=True, kw_only=True):
    """Over what the job's `scores_cover` says."""

    mfu: float | None
    mfu_implausible: bool | None
    goodput: float | None
    efficiency: float | None
    step_seconds: float | None
    tokens_per_second: float | None
    samples_per_second: float | None = None
    joules_per_token: float | None


class NoMfu(Struct, frozen=True):
    reason: str  # no_steps, no_gpu, unknown_gpu, hidden_flop, compiled_flop, flop_vary or not_counted
    name: str | None = None  # of the GPU, or of what hides the FLOP


class Time(Struct, frozen=True, kw_only=True):
    """Since the start. A job's is the sum over its ranks."""

    wall_seconds: float | None
    productive_seconds: float | None
    lost_seconds: dict[str, float]


class Memory(Struct, frozen=True, kw_only=True):
    allocated_bytes: float | None
    peak_allocated_bytes: float | None
    reserved_bytes: float | None
    prediction_ratio: float | None
    least_peak_bytes: float | None
    setup_peak_bytes: float | None
    capacity_bytes: float | None


class Prediction(Struct, frozen=True, kw_only=True):
    peak_allocated_bytes: int | None
    components: dict[str, int] | None
    model_state_bytes: int | None
    why_no_peak: str | None
    step_seconds: float | None = None  # these four are from its rehearsal
    step_seconds_range: dict[str, float] | None = None  # low and high
    phase_seconds: dict[str, float] | None = None
    why_no_step: str | None = None


class Progress(Struct, frozen=True):
    step: int
    total_steps: int
    seconds_left: float | None  # at its pace so far, with saves and evaluations; None while it stands still


class Rank(Struct, frozen=True, kw_only=True):
    rank: int
    state: str  # running, stalled, idle, suspended, finished, terminated or lost
    host: str | None
    pid: int | None
    coordinates: dict[str, int] | None  # by axis: data, tensor, pipeline, context and expert
    phase: str | None
    waiting: bool | None
    error: str | None
    error_message: str | None
    exit_code: int | None
    signal: str | None
    device: DeviceProgress | None  # how far its GPU has come, while its host stands still
    gpu: str | None
    trains_on: str | None = None  # the card's name, or a type of device such as "cpu"
    why_cpu: str | None = None
    steps: int
    step_number: int | None
    redone_steps: int | None = None  # that an earlier attempt had done already
    idle_seconds: float | None
    causes: list[str]
    scores: Scores
    phase_seconds: dict[str, float]
    time: Time
    memory: Memory
    figures: dict[str, float] = {}  # of its steps, by the names of their series
    bus_bandwidth_bytes_per_second: dict[str, float]


class Job(Struct, frozen=True, kw_only=True):
    name: str
    owner: dict[str, str]  # under a scheduler: slurm_job, user, account, namespace and workload
    state: str
    outcome: Outcome | None = None  # once no rank is connected
    cause: EndCause | None = None
    world_size: int | None
    description: dict[str, str | int | float | bool | None]  # every job key; None unless seen or given
    started: float | None  # Unix time
    ended: float | None  # None while any rank is connected
    duration_seconds: float | None
    scores_cover: str  # "window", or "run": its steady steps
    scores: Scores
    time: Time
    progress: Progress | None = None  # while it runs, where its framework knows the total
    why_no_mfu: NoMfu | None = None
    prediction: Prediction
    ranks: list[Rank]
    changes: list[Change] = []  # what to change first, at most three


class Gpu(Struct, frozen=True, kw_only=True):
    gpu: str
    index: int | None
    model: str | None
    source: str
    up: bool
    utilization: float | None
    sm_active: float | None
    tensor_active: float | None
    memory_usage: float | None
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    temperature_celsius: float | None
    power_watts: float | None
    power_limit_watts: float | None
    bandwidth_bytes_per_second: dict[str, dict[str, float]]
    throttle_reasons: list[str] | None
    xid_errors: dict[str, int]
    recovery_action: str | None
    nvlink_errors: dict[str, int]
    pcie_degraded: str | None = None
    faults: dict[str, str]  # why it should take no job, by reason


class Daemon(Struct, frozen=True, kw_only=True):
    version: str
    timestamp: float
    started: float | None = None  # it knows of no finding from before
    window_seconds: float
    nvml_up: bool
    nvml_problem: str | None
    config_reload_succeeded: bool
    messages_rejected: dict[str, int]


class Unanswered(Struct, frozen=True):
    node: str
    why: str


class Status(Struct, frozen=True, kw_only=True):
    findings: list[Finding]
    jobs: list[Job]
    gpus: list[Gpu]
    daemon: Daemon
    health: NodeHealth
    unanswered: list[Unanswered] = []  # of the daemons that `stepwatch status` asked about one job
