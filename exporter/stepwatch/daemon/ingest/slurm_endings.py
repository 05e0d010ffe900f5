"""Asks Slurm about ranks that ended with no error of their own. SIGKILL leaves them no time to tell."""

import asyncio
import contextlib
import logging
import os
import re
import shutil
import time
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from stepwatch.engine import Engine
from stepwatch.engine.state.rank import Rank

log = logging.getLogger(__name__)

# Without a config, squeue would search DNS for a controller.
CONFIGS = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/usr/local/etc/slurm.conf")
ENDED_BY_SLURM = re.compile("CANCELLED|TIMEOUT|DEADLINE|PREEMPTED|PENDING|REQUEUE.*")
ANSWER_SECONDS, MAX_QUESTIONS = 10.0, 8  # about one end, each after twice as long
ROUND_SECONDS = 0.5
_JOB_ID = re.compile("[0-9]{1,10}")


@dataclass
class _Inquiry:
    ended_at: float
    due: float
    questions: int


async def follow_slurm_endings(engine: Engine) -> None:
    """One question a round at most, so that no trainer can make the daemon flood the controller."""
    inquiries: WeakKeyDictionary[Rank, _Inquiry] = WeakKeyDictionary()
    while True:
        await asyncio.sleep(ROUND_SECONDS)
        due: dict[str, dict[Rank, _Inquiry]] = {}
        for rank in engine.lost_ranks():
            inquiry = inquiries.get(rank)
            if inquiry is None or inquiry.ended_at != rank.changed_at:
                questions = 0 if _may_be_slurms_doing(rank) else MAX_QUESTIONS
                inquiry = inquiries[rank] = _Inquiry(rank.changed_at, rank.changed_at, questions)
            if inquiry.questions < MAX_QUESTIONS and inquiry.due <= time.monotonic():
                due.setdefault(str(rank.hello.slurm_job), {})[rank] = inquiry
        if due:
            job = min(due, key=lambda job: min(inquiry.due for inquiry in due[job].values()))
            _apply(engine, await _state_of(job), due[job])


def _may_be_slurms_doing(rank: Rank) -> bool:
    end = rank.ending
    is_unexplained = end is not None and (not end.has_error or (end.may_be_echo and not end.has_timed_out))
    return is_unexplained and _JOB_ID.fullmatch(rank.hello.slurm_job or "") is not None


def _apply(engine: Engine, state: str | None, asked: dict[Rank, _Inquiry]) -> None:
    for rank, inquiry in asked.items():
        inquiry.due = time.monotonic() + 2**inquiry.questions
        # COMPLETING hides why the job ends.
        inquiry.questions = inquiry.questions + 1 if state == "COMPLETING" else MAX_QUESTIONS
        if state and ENDED_BY_SLURM.fullmatch(state) and rank.changed_at == inquiry.ended_at:
            engine.note_ended_by_scheduler(rank)


async def _state_of(job: str) -> str | None:
    if not (program := await asyncio.to_thread(_squeue)):
        return None
    pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    words = "--noheader", "--states=all", "--format=%A=%T", f"--jobs={job}"
    try:
        process = await asyncio.create_subprocess_exec(
            program, *words, stdin=nowhere, stdout=pipe, stderr=pipe
        )
        try:
            answer, complaint = await asyncio.wait_for(process.communicate(), ANSWER_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
    except (OSError, asyncio.TimeoutError) as error:
        answer, complaint = b"", repr(error).encode()
    # An array's own id lists its other tasks too.
    if not (found := re.search(rf"^{job}=(\w+)", answer.decode(errors="replace"), re.MULTILINE)):
        log.info("Slurm does not say how job %s ended: %.300r", job, complaint.decode(errors="replace"))
    return found[1] if found else None


def _squeue() -> str | None:
    is_configured = "SLURM_CONF" in os.environ or any(map(os.path.exists, CONFIGS))
    return shutil.which("squeue") if is_configured else None
