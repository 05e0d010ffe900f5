"""What the page and the terminal both say about a node, so that they cannot disagree."""

import math

from stepwatch.devices.reading import SEVERE_REASONS
from stepwatch.engine.state.trials import split_name
from stepwatch.status.document import Gpu, Job, Status
from stepwatch.views import changes, jobs, words

MAX_JOBS = 32
NEWLY_STARTED_SECONDS = 24 * 3600  # so that a restart in the night is told in the morning
HOW_TO_START = "stepwatch run -- python train.py"


def why_no_findings(status: Status) -> str:
    """For a status in which no finding holds now."""
    ranks = [rank for job in status.jobs for rank in job.ranks]
    states = [rank.state for rank in ranks]
    none = "No findings now" if status.findings else "No findings"
    spread = [job for job in status.jobs if (job.world_size or 0) > len(job.ranks)]
    if stalled := sum(rank.state == "stalled" for job in spread for rank in job.ranks):
        return f"No findings here, but {words.counted(stalled, 'rank')} stalled: check the job's other nodes."
    begun = [rank for rank in ranks if rank.steps or rank.state == "stalled"]
    if idle := [seconds for rank in begun if (seconds := jobs.seconds_without_progress(rank))]:
        how_long = words.age(min(idle))
        return f"No findings yet, but {words.counted(len(idle), 'rank')} made no progress for {how_long}."
    if lost := changes.large_loss(shown_jobs(status)):
        return f"Nothing to change now, but {lost}"
    if running := states.count("running"):
        return f"{none} on {words.counted(running, 'running rank')}."
    return f"{none}. No job is running."


def missed(status: Status) -> str:
    """A daemon keeps no file, so it cannot tell a restart from its first start."""
    if (started := status.daemon.started) is None:
        return ""
    is_late = any(job.started and job.started < started - jobs.LEAST_IDLE_SECONDS for job in status.jobs)
    if not is_late and status.daemon.timestamp - started > NEWLY_STARTED_SECONDS:
        return ""
    when = f"at {words.moment(started)}" + ", while a job was running" * is_late
    return (
        f"This daemon was started or restarted {when}, and knows no earlier "
        "finding or ended job. `stepwatch runs` lists the recorded runs, whose reports have them."
    )


def notices(status: Status) -> list[str]:
    """What is wrong, and is no finding because it belongs to no job."""
    found = [
        f"GPU {gpu_name(gpu)} should take no job: it {' and '.join(gpu.faults.values())}."
        for gpu in status.gpus
        if gpu.faults
    ]
    found += [
        f"No answer from a node, so its ranks are not judged: {each.why}." for each in status.unanswered
    ]
    if not status.daemon.config_reload_succeeded:
        found.append("The last reload of the config failed, so the old one is in force. The log says why.")
    if rejected := status.daemon.messages_rejected:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in rejected.items())
        found.append(f"Messages rejected since the daemon started: {reasons}.")
    return found


def shown_jobs(status: Status) -> list[Job]:
    """Those in trouble, then live ones, then the last to end. No figure counts, or they would jump about."""
    alarms = {(finding.job, finding.severity) for finding in status.findings if finding.active}

    def place(job: Job) -> tuple[bool, bool, bool, float, tuple[str, int]]:
        is_calm = (job.name, "critical") not in alarms, (job.name, "warning") not in alarms
        return is_calm[0], all(is_calm), not job.ranks, -(job.ended or math.inf), split_name(job.name)

    return sorted(status.jobs, key=place)[:MAX_JOBS]


def gpu_name(gpu: Gpu) -> str:
    name = gpu.model or gpu.gpu
    if gpu.source == "replay":
        name = name.removesuffix(" (replayed)")  # both views label it themselves
    return name if gpu.index is None else f"{gpu.index}: {name}"


def gpu_memory(gpu: Gpu) -> str:
    if gpu.memory_used_bytes is None or gpu.memory_total_bytes is None:
        return words.percent(gpu.memory_usage)
    return f"{words.size(gpu.memory_used_bytes)} of {words.size(gpu.memory_total_bytes)}"


def gpu_traffic(gpu: Gpu) -> str:
    links = gpu.bandwidth_bytes_per_second.items()
    return ", ".join(f"{link} {words.size(sum(ways.values()))}/s" for link, ways in links) or words.UNKNOWN


def gpu_notes(gpu: Gpu) -> list[str]:
    """What deserves a look. A healthy card is idle or sits at its power cap, so those are left out."""
    slowed = [f"slowed: {reason}" for reason in gpu.throttle_reasons or () if reason in SEVERE_REASONS]
    faults = [text for reason, text in gpu.faults.items() if reason not in ("not_answering", "xid")]
    xids = [f"XID {xid}" + (f" x{count}" if count > 1 else "") for xid, count in gpu.xid_errors.items()]
    links = [f"NVLink recovery x{count}"] if (count := gpu.nvlink_errors.get("recovery")) else []
    return (
        ([] if gpu.up else ["not answering"])
        + faults
        + slowed
        + xids
        + links
        + [gpu.pcie_degraded or ""] * bool(gpu.pcie_degraded)
    )


def why_no_gpus(status: Status) -> str:
    problem = status.daemon.nvml_problem
    return f"No GPU readings: {problem.rstrip('.')}." if problem else "NVML has reported no GPU."
