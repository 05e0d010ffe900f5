"""What every view says about a job and its ranks, so that no two can disagree."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from stepwatch.jobspec import JOB_KEYS
from stepwatch.status.document import Job, Rank
from stepwatch.views import words
from stepwatch.wire.fields import PUBLISHED

MAX_RANKS, MAX_DEVICES = 128, 4
LEAST_IDLE_SECONDS = 3.0  # a few heartbeats
LEAST_SHARE = 0.001  # of the time, for a phase or a cause to be worth a mention
# In the order of a step. A terminal gives each a letter as well as a colour, so that a bar reads in a log.
PHASES = {
    "data": ("d", "yellow"),
    "generation": ("n", "bright_yellow"),
    "forward": ("f", "bright_blue"),
    "backward": ("b", "blue"),
    "graph": ("r", "bright_cyan"),  # replayed
    "communication": ("c", "magenta"),
    "optimizer": ("o", "cyan"),
    "gc": ("g", "red"),
    "checkpoint": ("k", "green"),
    "evaluation": ("e", "bright_green"),
    "compile": ("m", "bright_magenta"),
    "other": (".", "bright_black"),
}
AXES = {"pipeline": "pp", "data": "dp", "context": "cp", "expert": "ep", "tensor": "tp"}
_DEEPSPEED_KEYS = [name for name, key in JOB_KEYS.items() if key.help.startswith("DeepSpeed")]
_OFF = {
    **{f"{axis}_parallel": 1 for axis in AXES},
    **dict.fromkeys(("sequence_parallel", "lora_rank", "lora_dropout", "upcast_unquantized"), 0),
}
LARGE_STARTUP = 0.02
WHY_NO_STARTUP = "goodput leaves start-up out, as a run pays it only once"
_GIVE_FLOP = "Give `model` or `flop_per_token` in the config."
_REHEARSE = "Run `stepwatch rehearse --json` on the command, and give that file as `rehearsal` in the config."
_NO_MFU = {
    "no_gpu": "no rank reported a GPU. For another device, give `peak_flops` in the config.",
    "unknown_gpu": "the peak of {} is not known. Give its FLOP a second as `peak_flops` in the config.",
    "hidden_flop": "stepwatch cannot count the FLOP of {}. " + _GIVE_FLOP,
    "compiled_flop": "stepwatch cannot count FLOP under {}. " + _REHEARSE,
    "flop_vary": "each step's FLOP differ in a way that its inputs' shapes do not tell. " + _GIVE_FLOP,
    "not_counted": "no matrix product was counted in its steps. " + _GIVE_FLOP,
}
UNSEEN_STEPS = (
    "No scores: stepwatch saw no update of the weights. It sees the optimizers of torch.optim, DeepSpeed and "
    "Keras. Any other loop can report its steps through stepwatch.connect()."
)
IMPLAUSIBLE_MFU = "An MFU above 100% cannot be right: check the tokens, flop_per_token and peak_flops."
WHY_COSTS_DIFFER = (
    "A finding gives its cost in the steady steps while it held. Time lost is a share of all ranks' time "
    "since the launch, with start-up and the healthy stretches, so the two differ."
)


@dataclass(frozen=True)
class Score:
    label: str
    value: str
    form: str  # in a sentence
    meaning: str
    needs: str  # why a job may have none


def scores(job: Job) -> list[Score]:
    """The two to rank jobs by come first."""
    known = job.scores
    return [
        Score(
            "MFU",
            words.score(known.mfu),
            "MFU {}",
            "The model's FLOP a second over the GPU's peak.",
            "This job has none.",
        ),
        Score(
            "goodput",
            words.score(known.goodput),
            "goodput {}",
            "The share of wall time in forward, backward, the optimizer and replayed graphs.",
            "This job has none: no step has reported those phases.",
        ),
        Score(
            "step",
            words.duration(known.step_seconds),
            "{} a step",
            "The mean time of an optimizer step.",
            "This job has no such step to show.",
        ),
        Score(
            "tokens a second",
            words.number(known.tokens_per_second),
            "{} tokens/s",
            "Of the ranks that report here. A token that several ranks work on counts once.",
            "This job has none: no step has reported tokens.",
        ),
        Score(
            "samples a second",
            words.number(known.samples_per_second),
            "{} samples/s",
            "The rows of the batches, such as images or sequences. Each counts once.",
            "This job has none: no step has reported samples.",
        ),
        Score(
            "joules a token",
            words.number(known.joules_per_token),
            "{} J a token",
            "The GPUs' energy over the tokens.",
            "This job has none: it needs tokens, and a daemon that reads the GPUs' power.",
        ),
    ]


def scores_line(job: Job) -> str:
    return words.known(*((score.form, score.value) for score in scores(job)))


def mfu_note(job: Job) -> str:
    """Why there is none, and what to do about it."""
    if (why := job.why_no_mfu) is None:
        return ""
    if why.reason == "no_steps":
        has_trained = job.state == "finished" and job.time.productive_seconds
        return UNSEEN_STEPS if has_trained else ""
    return "No MFU: " + _NO_MFU.get(why.reason, _NO_MFU["not_counted"]).format(why.name or "this GPU")


def state(job: Job) -> str:
    if job.state != "lost":
        return job.state
    return job.outcome or ("failed" if any(map(has_failed, job.ranks)) else "lost")


def steps(job: Job) -> int:
    """A job that has resumed is told by the step that it reached."""
    return max(map(_reached, job.ranks), default=0)


def _reached(rank: Rank) -> int:
    has_resumed = rank.redone_steps or (rank.step_number or 0) > rank.steps
    return rank.step_number if has_resumed and rank.step_number else rank.steps


def steps_line(job: Job) -> str:
    """Empty before the first."""
    if not steps(job):
        return ""
    first = max(job.ranks, key=_reached)
    ranks = words.counted(min(len(job.ranks), job.world_size or len(job.ranks)), "rank")
    if _reached(first) == first.steps and not first.redone_steps:
        return f"{first.steps:,} on {ranks}"
    done = f"{first.redone_steps:,} redone" if first.redone_steps else f"{first.steps:,} of them in this run"
    return f"reached {_reached(first):,} on {ranks}, with {done}"


def progress_line(job: Job) -> str:
    """Empty unless it runs, and its framework has told its total."""
    if (progress := job.progress) is None:
        return ""
    done = (
        f"step {progress.step:,} of {progress.total_steps:,} ({progress.step * 100 // progress.total_steps}%)"
    )
    return done + words.known((", about {} left", words.age(progress.seconds_left)))


def size(job: Job) -> str:
    if job.world_size and job.world_size > len(job.ranks) > 0:
        return f"{len(job.ranks):,} of {job.world_size:,} ranks report here"
    return words.counted(len(job.ranks), "rank") if job.ranks else "no rank has connected"


def devices(job: Job) -> str:
    """What trained. Empty if no rank has said."""
    kinds = Counter((rank.trains_on, rank.why_cpu) for rank in job.ranks if rank.trains_on)
    return "; ".join(
        _device(*kind) + f" ({words.counted(count, 'rank')})" * (len(kinds) > 1)
        for kind, count in kinds.most_common(MAX_DEVICES)
    )


def _device(name: str, why_cpu: str | None) -> str:
    if name != "cpu":
        return name
    return "CPU, no GPU was used" + (f": {words.WHY_CPU[why_cpu]}" if why_cpu in words.WHY_CPU else "")


def on_one_host(job: Job) -> str:
    """With several, each rank's row names its own."""
    hosts = {rank.host for rank in job.ranks}
    return f" on {host}" if len(hosts) == 1 and (host := hosts.pop()) else ""


def rank_scores(ranks: list[Rank]) -> dict[str, list[str]]:
    """A column for each score that any of them has."""
    columns = {
        "goodput": [words.score(rank.scores.goodput) for rank in ranks],
        "MFU": [words.score(rank.scores.mfu) + " !" * bool(rank.scores.mfu_implausible) for rank in ranks],
        "peak memory": [words.size(rank.memory.peak_allocated_bytes) for rank in ranks],
    }
    return {name: cells for name, cells in columns.items() if set(cells) - {words.UNKNOWN}}


def lifetime(job: Job) -> str:
    """Empty until a rank has connected."""
    if job.started is None:
        return ""
    length = words.age(job.duration_seconds)
    if job.ended is None:
        text = f"Started at {words.moment(job.started)}{words.known((', {} ago', length))}."
    else:
        text = f"Ran {words.period(job.started, job.ended)}{words.known((', for {}', length))}."
    return text + " The figures cover the whole run." * (job.scores_cover == "run")


def description(job: Job) -> dict[str, str]:
    """Without what it does not use, such as DeepSpeed's settings or an axis of one rank."""
    given = job.description
    unused = {"name", *(() if given.get("framework") == "deepspeed" else _DEEPSPEED_KEYS)}
    unused.update(key for key, value in _OFF.items() if given.get(key) == value)
    keys = job.description.items()
    return {key: words.setting(value) for key, value in keys if value is not None and key not in unused}


def shown_ranks(job: Job, most: int = MAX_RANKS) -> list[Rank]:
    """In order. Past the limit, those in trouble stay."""
    urgent = sorted(
        job.ranks,
        key=lambda rank: (not has_failed(rank), not rank.causes, rank.state == job.state, rank.rank),
    )
    return sorted(urgent[:most], key=lambda rank: rank.rank)


def axes(job: Job) -> list[str]:
    """Those along which the job is split. None under data parallelism alone: the rank says it all."""
    split = [
        axis
        for axis in AXES
        if job.description.get(f"{axis}_parallel") not in (None, 1)
        or any(rank.coordinates and rank.coordinates.get(axis) for rank in job.ranks)
    ]
    return split if split != ["data"] and any(rank.coordinates for rank in job.ranks) else []


def place(rank: Rank, along: list[str]) -> str:
    """Such as "pp1 dp0 tp3"."""
    if rank.coordinates is None:
        return ""
    return " ".join(f"{AXES[axis]}{rank.coordinates.get(axis, 0)}" for axis in along)


def place_key(along: list[str]) -> str:
    names = (f"{AXES[axis]} {'pipeline stage' if axis == 'pipeline' else axis + ' rank'}" for axis in along)
    return f"place: {', '.join(names)}" if along else ""


def in_step_order(phases: Iterable[str]) -> list[str]:
    """In the order of a step, then the trainer's own, then `other`."""
    names = set(phases)
    known = [phase for phase in PHASES if phase in names and phase != "other"]
    return known + sorted(names.difference(known), key=lambda phase: (phase == "other", phase))


def phase_names(ranks: Iterable[Rank]) -> list[str]:
    return in_step_order(phase for rank in ranks for phase, seconds in rank.phase_seconds.items() if seconds)


def mean_phases(job: Job) -> dict[str, float]:
    """A step's seconds by phase, over the ranks that have stepped."""
    ranks = [rank for rank in job.ranks if rank.phase_seconds]
    return {
        phase: sum(rank.phase_seconds.get(phase, 0.0) for rank in ranks) / len(ranks)
        for phase in phase_names(ranks)
    }


def phases_line(seconds: dict[str, float]) -> str:
    least = LEAST_SHARE * sum(seconds.values())
    names = in_step_order(phase for phase in seconds if seconds[phase] > least)
    return ", ".join(f"{phase} {words.duration(seconds[phase])}" for phase in names)


def expected_line(job: Job) -> str:
    """The rehearsal's step beside the real one."""
    expected, actual = job.prediction, job.scores.step_seconds
    if not (expected.step_seconds and (span := expected.step_seconds_range)):
        return f"none, as {expected.why_no_step}" if expected.why_no_step else ""
    low, high = words.duration(span["low"]), words.duration(span["high"])
    against = f"; the actual step is {actual / expected.step_seconds:.2f} times that" if actual else ""
    return f"{words.duration(expected.step_seconds)} a step ({low} to {high}){against}"


def longest_step(ranks: Iterable[Rank]) -> float:
    return max((sum(rank.phase_seconds.values()) for rank in ranks), default=0.0)


def lost_shares(job: Job) -> list[tuple[str, float, float]]:
    """Each cause, the costliest first, with the job's seconds and the share of all ranks' time."""
    wall = job.time.wall_seconds
    if not wall or job.time.productive_seconds is None:
        return []
    lost = sorted(job.time.lost_seconds.items(), key=lambda item: -item[1])
    longest = max((rank.time.wall_seconds or 0.0 for rank in job.ranks), default=0.0)
    shares = ((cause, seconds / wall) for cause, seconds in lost)
    return [(cause, share * longest, share) for cause, share in shares if share >= LEAST_SHARE]


def lost_line(job: Job, most: int | None = None) -> str:
    return ", ".join(f"{cause} {words.percent(share)}" for cause, _, share in lost_shares(job)[:most])


def startup_note(job: Job) -> str:
    """Where goodput and the time lost would seem to disagree."""
    is_large = any(cause == "startup" and share >= LARGE_STARTUP for cause, _, share in lost_shares(job))
    return WHY_NO_STARTUP if is_large and job.scores.goodput is not None else ""


def most_memory(job: Job, key: str) -> float | None:
    """The highest of any rank, for one of the keys of `Memory`."""
    values: Iterable[float | None] = (getattr(rank.memory, key) for rank in job.ranks)
    return max((value for value in values if value is not None), default=None)


def capacity(job: Job) -> float | None:
    """Of the smallest GPU, or what a trainer gave as its own limit."""
    return min(filter(None, (rank.memory.capacity_bytes for rank in job.ranks)), default=None)


def memory_line(job: Job) -> str:
    peak = most_memory(job, "peak_allocated_bytes")
    return words.known(
        ("model state {}", words.size(job.prediction.model_state_bytes)),
        ("predicted peak {}", words.size(job.prediction.peak_allocated_bytes)),
        ("actual peak {}", words.size(peak)),
        (
            "actual peak {} or more",
            words.size(most_memory(job, "least_peak_bytes") if peak is None else None),
        ),
        ("capacity {}", words.size(capacity(job))),
    )


def figures_line(job: Job) -> str:
    """Each field that has a label, on the rank where it is highest."""
    return ", ".join(
        f"{each.label} {words.number(max(values))}"
        for each in PUBLISHED
        if each.label and (values := [r.figures[each.series] for r in job.ranks if each.series in r.figures])
    )


def memory_note(job: Job) -> str:
    """Why there is no actual peak to set against a predicted one."""
    keys = ("allocated_bytes", "peak_allocated_bytes", "reserved_bytes")
    if job.ranks and all(most_memory(job, key) is None for key in keys):
        return "No rank has reported GPU memory. A job that trains on the CPU has none."
    if (why := job.prediction.why_no_peak) is None:
        return ""
    if job.description.get("model") is None and not job.description.get("rehearsal"):
        return (
            "stepwatch does not know this model's layers, so it predicts no peak. To learn the peak before "
            "a launch, with no GPU, put `stepwatch rehearse --` before the command."
        )
    return f"No predicted peak: {why.removeprefix('model state only: ')}."


def rehearsal_note(job: Job) -> str:
    """Whoever gave a rehearsal expects a prediction."""
    why = job.prediction.why_no_peak
    return f"no predicted peak: {why}" if why and job.description.get("rehearsal") else ""


def has_failed(rank: Rank) -> bool:
    return rank.state == "lost" and bool(rank.error or rank.exit_code or rank.signal)


def seconds_without_progress(rank: Rank) -> float | None:
    """None unless the rank should be stepping, and the pause is longer than its steps explain."""
    if rank.idle_seconds is None or rank.state not in ("running", "stalled"):
        return None
    usual = max(LEAST_IDLE_SECONDS, 2 * (rank.scores.step_seconds or 0.0))
    return rank.idle_seconds if rank.state == "stalled" or rank.idle_seconds >= usual else None


def rank_note(rank: Rank, job: Job) -> str:
    """Empty for a rank that simply runs, or has finished with its job."""
    if rank.state == job.state == "finished":
        return ""
    if has_failed(rank):
        return "failed"
    if rank.state not in ("running", "stalled"):
        return f"{rank.state} by {rank.signal}" if rank.signal else rank.state
    idle = seconds_without_progress(rank)
    where = f" in {rank.phase}" if rank.phase else ""
    how_long = "" if idle is None else f" for {words.age(idle)}"
    if rank.state == "running" and not rank.steps:
        return f"starting{where}{how_long}"
    if rank.state == "running" and idle is None:
        return ""
    if rank.waiting:
        return f"waiting for peers{'' if rank.phase == 'communication' else where}{how_long}"
    stopped = "stalled" if rank.state == "stalled" else "no progress"
    if rank.device and rank.device.busy and rank.device.phase:
        return f"GPU {'stalled' if rank.state == 'stalled' else 'still'} in {rank.device.phase}{how_long}"
    return f"{stopped}{where}{how_long}"
