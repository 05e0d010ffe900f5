"""Lines to typed messages. No I/O."""

import itertools
import math
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, structs

from stepwatch.model import GpuTelemetrySample
from stepwatch.wire import fields, limits
from stepwatch.wire.frames import origin_of

MAX_COUNT = 2**53
Label = Annotated[str, Meta(min_length=1, max_length=limits.MAX_LABEL_LENGTH)]
Text = Annotated[str, Meta(max_length=limits.MAX_LABEL_LENGTH)]
Seconds = Annotated[float, Meta(ge=0, le=limits.MAX_SECONDS)]
Amount = Annotated[float, Meta(ge=0, le=limits.MAX_AMOUNT)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Index = Annotated[int, Meta(ge=0, lt=limits.MAX_RANK)]
Size = Annotated[int, Meta(ge=1, le=limits.MAX_RANK)]


class RefusedError(Exception):
    """A line or a connection that the daemon does not take. `reason` becomes a metric label."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Frame(Struct, frozen=True, gc=False):
    file: Annotated[str, Meta(max_length=limits.MAX_PATH_LENGTH)]
    line: Count
    function: Text


Stack = Annotated[tuple[Frame, ...], Meta(max_length=limits.MAX_FRAMES)]  # the innermost last


class Collective(Struct, gc=False):
    op: Label
    count: Count = 1
    bytes: Amount | None = None
    seconds: Seconds | None = None
    group_size: Size | None = None


def _struct_of(name: str, table: tuple[fields.Field, ...]) -> Any:
    kinds = {"count": Count, "amount": Amount, "seconds": Seconds, "number": float}
    optional: list[Any] = [(field.name, kinds[field.kind] | None, None) for field in table]
    return msgspec.defstruct(name, optional, module=__name__, kw_only=True, gc=False)


_Figures: Any = _struct_of("_Figures", fields.STEP)
Memory: Any = _struct_of("Memory", fields.MEMORY)
Efficiency: Any = _struct_of("Efficiency", fields.EFFICIENCY)


class Record(_Figures, Struct, kw_only=True, gc=False):  # type: ignore[misc]
    """Sums over some steps. In a hello's totals every key is optional."""

    seconds: Seconds = 0.0
    step: Count | None = None
    steps: Count = 0
    phases: dict[Label, Seconds] | None = None
    collectives: list[Collective] | None = None
    memory: Memory | None = None
    efficiency: Efficiency | None = None


class Step(Record, kw_only=True, tag="step"):
    seconds: Seconds
    steps: Count = 1


class Place(Struct, gc=False):
    data: Index = 0
    tensor: Index = 0
    pipeline: Index = 0
    context: Index = 0
    expert: Index = 0


class StageWeights(Struct, gc=False):
    """Of the rank's pipeline stages, over all the ranks that split their layers."""

    parameters: Count
    trainable_parameters: Count


class Trial(Struct, gc=False):
    """What tells a sweep's next trial from another attempt."""

    sweep: Text  # the same for all that one command starts
    process: Text
    index: Count = 0  # among the models of its process
    command: Text | None = None
    group: Text | None = None  # the same for ranks that train together
    resumes: bool = False


class Setup(Struct, frozen=True, gc=False):
    """How the script has set itself up, beyond its job keys, for advice to follow from. None is unknown."""

    device: Label | None = None  # PyTorch's name for its type
    why_cpu: Label | None = None
    visible_gpus: Count | None = None
    other_gpus: Annotated[tuple[tuple[Label, Amount], ...], Meta(max_length=limits.MAX_OTHER_GPUS)] | None = (
        None
    )
    plain_fp32: bool | None = None  # neither TF32 nor a 16-bit activation was seen
    failed_guard: Label | None = None  # the last, of torch.compile's
    hit_recompile_limit: bool | None = None
    gradient_bytes: Amount | None = None
    exchanges: bool | None = None  # more than metrics, with other ranks
    batch_marks: (
        Annotated[tuple[tuple[Count, Count], ...], Meta(max_length=limits.MAX_BATCH_MARKS)] | None
    ) = None
    loader_workers: Index | None = None  # these four are of the DataLoader that feeds training
    persistent_workers: bool | None = None
    starts_workers: bool | None = None  # it did so for its latest epoch
    pins_memory: bool | None = None
    collects_at: Frame | None = None  # the script's own gc.collect()
    empties_cache_at: Frame | None = None
    loaded_at: Frame | None = None  # of what was still held when memory ran out
    is_gc_frozen: bool | None = None
    can_fuse_optimizer: bool | None = None
    saves_async: bool | None = None
    expandable_segments: bool | None = None
    total_steps: Count | None = None  # of the whole run, as its framework counts them
    last_step: Count | None = None  # how many this attempt will have made by then
    hides_flop: Text | None = None  # what runs products where they cannot be counted
    compiler_hides_flop: bool | None = None  # only it does, so a rehearsal sees them


class Hello(Struct, tag="hello"):
    v: int
    job: Label
    rank: Index
    world_size: Size | None = None
    gpu: Text | None = None
    attempt: Text | int | None = None
    launch: Text | None = None
    elapsed_seconds: Seconds | None = None
    startup_seconds: Seconds | None = None  # from its launch until `elapsed_seconds` began to count
    totals: Record | None = None
    warm_up: Record | None = None  # the part of the totals that its first steps were
    books: dict[str, Any] | None = None  # the last that a daemon sent; empty to ask for them
    token: str | None = None
    description: dict[str, Any] | None = None
    slurm_job: Text | None = None
    slurm_step: Text | None = None
    pod: Text | None = None
    namespace: Text | None = None
    workload: Text | None = None
    user: Text | None = None
    account: Text | None = None
    host: Text | None = None
    pid: Count | None = None
    run: Text | None = None  # the same over a run's nodes and restarts
    gpu_model: Text | None = None  # for a GPU that NVML does not see
    gpu_memory_bytes: Amount | None = None
    coordinates: Place | None = None
    node_ranks: tuple[Index, Size] | None = None  # the first on this node, and how many
    stage: StageWeights | None = None
    setup: Setup | None = None
    trial: Trial | None = None


class Device(Struct, tag="device"):
    gpu: Label | None = None
    utilization: float | None = None
    memory_usage: float | None = None
    temperature_celsius: float | None = None
    communication_bandwidth_mb_s: Annotated[float, Meta(le=limits.MAX_AMOUNT)] | None = None

    def sample(self) -> GpuTelemetrySample:
        try:
            return GpuTelemetrySample(
                self.utilization,
                self.memory_usage,
                self.temperature_celsius,
                self.communication_bandwidth_mb_s,
            )
        except ValueError as error:
            raise RefusedError("invalid_value", str(error)) from None


class Call(Struct, frozen=True):
    """One collective, or `count` in a row of one operation from one line."""

    number: Count  # in its group, from 1
    op: Label
    count: Count = 1
    bytes: Amount | None = None  # only where every rank must give the same
    site: Frame | None = None


class Link(Struct):
    """The sends to, or the receives from, one peer."""

    op: Literal["send", "recv"]
    peer: Index
    reached: Count
    site: Frame | None = None  # of the last


class Worker(Struct):
    stack: Stack
    pid: Count | None = None


class Sample(Struct):
    phase: Label  # or WORKER or SYNC
    seconds: Seconds
    stack: Annotated[tuple[Frame, ...], Meta(min_length=1, max_length=limits.MAX_SAMPLED_FRAMES)]


class Profile(Struct):
    """Where the time since the last one went."""

    seconds: Seconds
    samples: Annotated[list[Sample], Meta(max_length=limits.MAX_SAMPLES)]
    worker_seconds: Seconds = 0.0  # of work, in all loader workers
    debugging: Annotated[list[Label], Meta(max_length=8)] | None = None  # switches that slow every call


Members = Annotated[tuple[tuple[Index, Size, Size], ...], Meta(max_length=limits.MAX_MEMBER_RANGES)]


class Group(Struct):
    group: Label
    issued: Count
    op: Label | None = None
    size: Size | None = None
    reached: Count | None = None  # of those issued, by the device
    members: Members | None = None  # ranges, each a first rank, a count and a stride
    calls: Annotated[list[Call], Meta(max_length=limits.MAX_CALLS)] | None = None  # the last that it reached


Groups = Annotated[list[Group], Meta(max_length=limits.MAX_GROUPS)]


class DeviceProgress(Struct):
    phase: Label | None = None
    steps_behind: Count | None = None  # its host
    busy: bool | None = None


class Host(Struct, gc=False):
    memory_bytes: Amount | None = None  # the rank's and its loader workers'
    free_bytes: Amount | None = None  # under the nearest limit
    limit_bytes: Amount | None = None
    shm_bytes: Amount | None = None
    shm_free_bytes: Amount | None = None
    cores: Size | None = None  # on which it may run
    quota_cores: Amount | None = None
    running_seconds: Amount | None = None  # these two are totals of the training thread
    waiting_seconds: Amount | None = None
    periods: Count | None = None  # and these two of the cgroup with the quota
    throttled_periods: Count | None = None


class Heartbeat(Struct, tag="heartbeat"):
    phase: Label | None = None
    still_seconds: Seconds | None = None
    waiting: bool | None = None
    groups: Groups | None = None
    device: DeviceProgress | None = None
    setting_up: bool | None = None  # it has joined its job, and done nothing else yet
    serving: bool | None = None  # it runs a model, and has no optimizer
    stack: Stack | None = None
    workers: Annotated[list[Worker], Meta(max_length=limits.MAX_WORKER_STACKS)] | None = None
    links: Annotated[list[Link], Meta(max_length=limits.MAX_LINKS)] | None = None
    batches: Count | None = None
    out_of_batches: bool | None = None
    last_epoch_end: Count | None = None  # `batches`, when a loader last ran out
    profile: Profile | None = None
    host: Host | None = None
    signal: Text | None = None  # one from outside that told it to end, which it has outlived so far
    last: bool | None = None  # it comes after the rank's death, and tells only of its last call

    @property
    def tells_of_device(self) -> bool:
        return self.device is not None or any(group.reached is not None for group in self.groups or ())

    @property
    def working_phase(self) -> str | None:
        """The device's while it has work left, as the host may be far ahead; otherwise the host's."""
        device = self.device
        return device.phase if device and device.phase and device.busy is not False else self.phase


class Bye(Struct, tag="bye"):
    error: Text | None = None
    error_message: str | None = None
    exit_code: Annotated[int, Meta(ge=0, le=255)] | None = None
    exit_unknown: bool | None = None  # it cannot see its own exit status, which a later bye may give
    signal: Text | None = None  # the one from outside that ended it
    crash: Text | None = None  # the signal that killed it, with no error raised
    worker_crash: Text | None = None  # the same, of the loader worker whose death was its error
    oom_kills: Count | None = None  # in its cgroup, just before
    phase: Label | None = None
    stack: Stack | None = None
    groups: Groups | None = None
    batches: Count | None = None
    out_of_batches: bool | None = None
    last_epoch_end: Count | None = None  # `batches`, when a loader last ran out

    def __post_init__(self) -> None:
        self.error_message = (self.error_message or "")[: limits.MAX_MESSAGE_LENGTH] or None

    def completed_by(self, later: "Bye") -> "Bye":
        """`later` is what was seen from outside."""
        error = self.error or ("SystemExit" if later.exit_code and not later.signal else None)
        crashed = {"exit_code": None} if later.crash else {}  # as Python shut down
        seen = {key: value for key, value in structs.asdict(later).items() if value is not None}
        return structs.replace(self, **{"error": error, "exit_unknown": None, **crashed, **seen})


Message = Hello | Step | Device | Heartbeat | Bye

_decode = msgspec.json.Decoder(Message).decode
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*"?')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def decode(line: bytes) -> Message:
    """Raises RefusedError."""
    if len(line) > limits.MAX_LINE_BYTES:
        raise RefusedError("line_too_long", f"a line may have {limits.MAX_LINE_BYTES} bytes")
    if line.count(b"{") + line.count(b"[") > limits.MAX_NESTING and _is_too_deep(line):
        raise RefusedError("nesting_too_deep", f"a message may nest {limits.MAX_NESTING} levels")
    try:
        message = _parse(line.removeprefix(_BYTE_ORDER_MARK))
    except msgspec.ValidationError as error:
        raise RefusedError(_reason_for(str(error)), str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RefusedError("malformed", str(error)) from None
    if isinstance(message, Step):
        _check_record(message)
    elif isinstance(message, Hello):
        if message.v != limits.VERSION:
            raise RefusedError("unsupported_version", f"this daemon speaks version {limits.VERSION}")
        if message.totals and message.totals.seconds:
            _check_record(message.totals)
    return message


def _parse(line: bytes) -> Message:
    """JSON has one kind of number, so a count may come as 4.0 or 1e3. Reading those is slower."""
    message: Message
    try:
        message = _decode(line)
    except msgspec.ValidationError as error:
        if "got `float`" not in str(error):
            raise
        message = msgspec.convert(_decode_untyped(line), Message)
    return message


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise msgspec.ValidationError("Number out of range")
    return int(number) if number.is_integer() and abs(number) <= MAX_COUNT else number


_decode_untyped = msgspec.json.Decoder(float_hook=_number).decode


def _is_too_deep(line: bytes) -> bool:
    brackets = _STRING.sub(b"", line).translate(None, _NOT_BRACKETS)
    depths = itertools.accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return any(depth > limits.MAX_NESTING for depth in depths)


def _reason_for(problem: str) -> str:
    if problem.endswith("`$.type`"):
        return "unknown_type"
    if problem.startswith("Object missing required field"):
        return "missing_key"
    if problem.startswith("Expected `str` of length <="):
        return "label_too_long"
    if problem.startswith("Expected `array` of length <="):
        return "too_many_groups" if problem.endswith(".groups`") else "invalid_value"
    return "invalid_value"


def _check_record(record: Record) -> None:
    # The margin forgives a trainer that rounds, or that reads its clock twice.
    if record.phases and sum(record.phases.values()) > record.seconds * 1.02 + 0.001:
        raise RefusedError("phases_exceed_step", "the phases add up to more than `seconds`")
    if record.skipped and record.skipped > record.steps:
        raise RefusedError("invalid_value", "`skipped` is more than `steps`")


def site_in(stack: Stack) -> Frame:
    """The innermost frame of the script's own or, failing that, of a library's."""
    return min(reversed(stack), key=lambda frame: origin_of(frame.file))
