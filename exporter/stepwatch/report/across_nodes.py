"""One status for a job, from the parts that its nodes' daemons have."""

import contextlib
import math
import time
from collections.abc import Iterable
from dataclasses import replace

from msgspec import Raw, structs

from stepwatch.config.schema import config_with
from stepwatch.engine import Clock, Conversation, Engine, Peer
from stepwatch.engine.causes import CAUSES
from stepwatch.engine.job_status import with_ranks
from stepwatch.report.replay import BUDGET
from stepwatch.status.document import Finding, Job, Rank, Status, Unanswered
from stepwatch.status.nodes import Part
from stepwatch.views.status import by_urgency, status_of
from stepwatch.wire.messages import Hello, RefusedError, decode

MOST_CHANGES = 3


def joined(parts: list[Part], unanswered: list[Unanswered]) -> Status:
    """Each daemon knows its own ranks best. What lies between ranks is judged here, by one engine."""
    snapshot = _replayed(parts).snapshot()
    whole, views = status_of(snapshot), {job.name: job for job in snapshot.jobs}
    findings = _findings(whole.findings, [each for part in parts for each in part.status.findings])
    jobs = []
    for name in dict.fromkeys(job.name for part in parts for job in part.status.jobs):
        own = [job for part in parts for job in part.status.jobs if job.name == name]
        judged = next((job for job in whole.jobs if job.name == name), None)
        found = [each for each in findings if each.job == name]
        if judged is None:  # every daemon has only its summary left
            jobs.append(own[0])
            continue
        causes = {each.cause for each in found if each.active or judged.outcome}
        changes = {each.cause: each for job in (*own, judged) for each in job.changes if each.cause in causes}
        ordered = sorted(changes.values(), key=lambda each: (not each.comes_first, -(each.gain or 0.0)))
        job = with_ranks(max(own, key=lambda job: job.started or 0), _ranks(own, found), views[name])
        ended = max((each.ended or math.inf for each in own if each.ranks), default=math.inf)
        ending = {
            "outcome": judged.outcome,
            "cause": judged.cause,
            "ended": ended if judged.outcome else None,
        }
        jobs.append(structs.replace(job, changes=ordered[:MOST_CHANGES], **ending))
    used = {rank.gpu for job in jobs for rank in job.ranks}
    gpus = [gpu for part in parts for gpu in part.status.gpus if gpu.gpu in used]
    health = max((part.status.health for part in parts), key=lambda each: each.state == "unhealthy")
    return structs.replace(
        parts[0].status, findings=findings, jobs=jobs, gpus=gpus, health=health, unanswered=unanswered
    )


def _replayed(parts: list[Part]) -> Engine:
    """Each part's times count back from now, so that no two clocks are compared."""
    config = replace(config_with(parts[0].limits), show_error_messages=True, forget_after_seconds=math.inf)
    now, epoch = -math.inf, time.time()
    engine = Engine(
        config, Clock(lambda: now if now > -math.inf else 0.0, lambda: epoch + max(now, -1e9)), BUDGET
    )
    newest: dict[tuple[str, int], list[tuple[float, Raw]]] = {}
    for name, messages in (
        (name, each) for part in parts for name, ranks in part.excerpts.items() for each in ranks
    ):
        with contextlib.suppress(RefusedError, IndexError):
            if isinstance(
                hello := decode(bytes(messages[0][1])), Hello
            ):  # a rank that has moved is on two nodes
                other = newest.setdefault((name, hello.rank), messages)
                newest[name, hello.rank] = min(
                    other, messages, key=lambda each: (bytes(each[-1][1]) == b"{}", each[-1][0])
                )
    due: list[tuple[float, int, Conversation, bytes]] = []
    for (name, _), messages in newest.items():
        conversation, at = engine.connect(Peer(keeps_name=True), job=name), -math.inf
        for ago, raw in messages:
            due.append((at := max(at, -ago), len(due), conversation, bytes(raw)))
    for now, _, conversation, line in sorted(due):  # noqa: B007 (the clock reads it)
        _play(conversation, line)
    now = max(now, 0.0)
    engine.conclude()
    return engine


def _play(conversation: Conversation, line: bytes) -> None:
    if line == b"{}":
        conversation.close()
    elif line == b'{"type":"stopped"}':
        conversation.note_process(is_stopped=True)
    else:
        with contextlib.suppress(RefusedError):
            if isinstance(message := decode(line), Hello):
                message.run = "joined"
            conversation.apply(message)


def _findings(whole: list[Finding], own: list[Finding]) -> list[Finding]:
    """A daemon's own finding gives way to the same for the whole job, and to whatever explains it."""
    causes = {(each.job, each.cause) for each in whole}
    stopped = {each.job for each in whole if CAUSES[each.cause].is_urgent}
    explained = {each.job for each in whole if CAUSES[each.cause].explains_waits}

    def stands(finding: Finding) -> bool:
        row = CAUSES[finding.cause]
        if _is_between_ranks(finding.cause):
            is_known = finding.job in (stopped if row.is_urgent else explained)
            return (finding.job, finding.cause) not in causes and not (finding.active and is_known)
        return not finding.active or not any((finding.job, each) in causes for each in row.hidden_by)

    kept = [each for each in own if each.cause in CAUSES and stands(each)]
    told = {(each.job, each.cause, each.rank) for each in kept if each.active}
    return by_urgency(
        [*kept, *(each for each in whole if (each.job, each.cause, each.rank) not in told)], set()
    )


def _is_between_ranks(cause: str) -> bool:
    row = CAUSES[cause]
    return row.is_stop or row.explains_waits or cause in ("rank_lost", "not_learning")


def _ranks(jobs: Iterable[Job], findings: list[Finding]) -> list[Rank]:
    causes: dict[int, dict[str, None]] = {}
    for each in findings:
        causes.setdefault(each.rank, {}).update({each.cause: None} if each.active else {})
    every = sorted(
        (rank for job in jobs for rank in job.ranks), key=lambda rank: rank.idle_seconds is not None
    )
    latest = {rank.rank: rank for rank in every}
    return [
        structs.replace(rank, causes=list(causes.get(number, ()))) for number, rank in sorted(latest.items())
    ]
