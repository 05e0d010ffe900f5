"""What Slurm says of how a job, or one of its steps, ended."""

import asyncio
import contextlib
import logging
import os
import re
import shutil

from stepwatch.daemon.ingest.endings import ANSWER_SECONDS, Answer
from stepwatch.engine.state.rank import Rank
from stepwatch.wire.messages import Bye

log = logging.getLogger(__name__)

# Without a config, its commands would search DNS for a controller.
CONFIGS = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/usr/local/etc/slurm.conf")
ENDED_BY_SLURM = re.compile("CANCELLED|TIMEOUT|DEADLINE|PREEMPTED|PENDING|REQUEUE.*")
_ID = re.compile("[0-9]{1,10}")


class Slurm:
    def subject_of(self, rank: Rank) -> tuple[str | None, str | None] | None:
        hello = rank.hello
        return (hello.slurm_job, hello.slurm_step) if _ID.fullmatch(hello.slurm_job or "") else None

    async def ask(self, rank: Rank, questions_before: int) -> Answer:
        job, step = rank.hello.slurm_job, rank.hello.slurm_step or ""
        # An array's own id lists its other tasks too.
        listed = await _said("squeue", "--noheader", "--states=all", "--format=%A=%T", f"--jobs={job}")
        state = found[1] if (found := re.search(rf"^{job}=(\w+)", listed, re.MULTILINE)) else ""
        if ENDED_BY_SLURM.fullmatch(state):
            return Answer(by_scheduler=True)
        of_step = ""
        if _ID.fullmatch(step):  # only accounting knows of a step that has ended
            fields = "--format=JobIDRaw,State"
            rows = await _said("sacct", "--noheader", "--parsable2", fields, f"--jobs={job}.{step}")
            of_step = next(iter(re.findall(rf"^{job}\.{step}\|(.*)", rows, re.MULTILINE)), "")
        # A step whose task a signal killed is CANCELLED too, but by nobody.
        if of_step.startswith("CANCELLED by"):
            return Answer(by_scheduler=True)
        if "OUT_OF_MEMORY" in (state, of_step):
            return Answer(bye=Bye(crash="SIGKILL", oom_kills=1))
        return Answer(is_final=state != "COMPLETING" and of_step != "RUNNING")  # both hide why it ends


async def _said(name: str, *words: str) -> str:
    if not (program := await asyncio.to_thread(_find, name)):
        return ""
    pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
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
    if not answer:
        log.info(
            "Slurm's %s does not say how %s ended: %.300r",
            name,
            words[-1],
            complaint.decode(errors="replace"),
        )
    return answer.decode(errors="replace")


def _find(name: str) -> str | None:
    is_configured = "SLURM_CONF" in os.environ or any(map(os.path.exists, CONFIGS))
    return shutil.which(name) if is_configured else None
