"""Made-up documents, so that a view can be shown any state without running a job."""

from stepwatch.status.document import (
    Daemon,
    EndCause,
    Finding,
    Job,
    Memory,
    Prediction,
    Rank,
    Scores,
    Status,
    Time,
)
from stepwatch.status.health import NodeHealth
from stepwatch.status.report import History, Report, Run

START = 1_750_000_000.0  # 2025-06-15 15:06:40 UTC
SECONDS = 600.0
GB = 10**9
PHASES = {"data": 0.1, "forward": 0.25, "backward": 0.5, "optimizer": 0.05, "communication": 0.1}


def _unknown(kind, **known):
    return kind(**{**dict.fromkeys(kind.__struct_fields__), **known})


def scores(**known):
    return _unknown(Scores, **known)


def memory(**known):
    return _unknown(Memory, **known)


SCORES = scores(mfu=0.41, goodput=0.8, efficiency=0.999, step_seconds=1.0, tokens_per_second=8192)
TIME = Time(wall_seconds=SECONDS, productive_seconds=480, lost_seconds={"input": 90, "communication": 30})
UNMEASURED = {
    "scores": scores(),
    "time": Time(wall_seconds=None, productive_seconds=None, lost_seconds={}),
}


def rank(number=0, **keys):
    usual = {
        "state": "finished",
        "host": f"node{number // 8}",
        "steps": 600,
        "causes": [],
        "scores": SCORES,
        "phase_seconds": PHASES,
        "time": TIME,
        "memory": memory(peak_allocated_bytes=42 * GB, capacity_bytes=80 * GB),
        "bus_bandwidth_bytes_per_second": {},
    }
    return _unknown(Rank, rank=number, **{**usual, **keys})


def job(name="llama", ranks=None, predicted=40 * GB, **keys):
    ranks = [rank(0), rank(1)] if ranks is None else ranks
    usual = {
        "state": "finished",
        "owner": {},
        "world_size": len(ranks),
        "description": {"precision": "bf16", "micro_batch_size": 2, "shard_size": None},
        "started": START,
        "ended": START + SECONDS,
        "duration_seconds": SECONDS,
        "scores_cover": "run",
        "scores": SCORES,
        "time": TIME,
        "prediction": _unknown(Prediction, peak_allocated_bytes=predicted),
    }
    return Job(name=name, ranks=ranks, **{**usual, **keys})


def finding(cause="straggler", rank=1, episodes=((150, 300),), **keys):
    """Its episodes are in seconds since the start."""
    usual = {
        "job": "llama",
        "severity": "warning",
        "evidence": "It works 1.2 s a step against 0.9 s on rank 0.",
        "advice": "Take its stack with `py-spy dump`.",
        "held_seconds": sum(end - start for start, end in episodes),
        "seconds_left": None,
        "follows_another": False,
        "stack": None,
        "stacks": [],
        "active": False,
        "started": START + episodes[0][0],
        "ended": START + episodes[-1][1],
        "episodes": [(START + start, START + end) for start, end in episodes],
    }
    return Finding(cause=cause, rank=rank, **{**usual, **keys})


def history(of, intervals=120, work=lambda rank, interval: 0.9, **keys):
    usual = {
        "steps": [SECONDS / intervals] * intervals,
        "step_seconds": [1.0] * intervals,
        "phase_seconds": {phase: [seconds] * intervals for phase, seconds in PHASES.items()},
        "allocated_bytes": [20 * GB] * intervals,
        "peak_allocated_bytes": [42 * GB] * intervals,
        "reserved_bytes": [None] * intervals,
        "work_seconds": {each.rank: [work(each.rank, n) for n in range(intervals)] for each in of.ranks},
    }
    return History(job=of.name, started=START, interval_seconds=SECONDS / intervals, **{**usual, **keys})


def report(*jobs, findings=(), histories=None, problems=(), **keys):
    usual = {
        "id": "run-1",
        "folder": "/runs/run-1",
        "job": jobs[0].name if jobs else None,
        "started": START,
        "ended": START + SECONDS,
        "duration_seconds": SECONDS,
        "outcome": "completed",
        "exit_code": 0,
        "ranks": sum(len(each.ranks) for each in jobs),
    }
    return Report(
        run=Run(**{**usual, **keys}),
        findings=list(findings),
        jobs=list(jobs),
        history=[history(each) for each in jobs] if histories is None else histories,
        problems=list(problems),
    )


def status(*jobs, findings=()):
    daemon = Daemon(
        version="1",
        timestamp=START + SECONDS,
        window_seconds=60,
        nvml_up=False,
        nvml_problem=None,
        config_reload_succeeded=True,
        messages_rejected={},
    )
    health = NodeHealth(state="unknown", reason="NVML has not been read")
    return Status(findings=list(findings), jobs=list(jobs), gpus=[], daemon=daemon, health=health)


def hostile_report(text):
    """With the text in every place that a trainer or a record can fill."""
    failed = rank(
        1, state="lost", error=text, error_message=text, host=text, causes=[text], phase_seconds={text: 1.0}
    )
    named = job(text, [rank(0), failed], state="lost", description={text: text})
    return report(
        named,
        findings=[finding(text, job=text, evidence=f"`{text}` {text}", advice=text)],
        histories=[history(named, phase_seconds={text: [1.0] * 120})],
        problems=[text],
        id=text,
        outcome="failed",
        cause=EndCause(kind="error", rank=1, host=text, error=text, error_message=text),
    )
