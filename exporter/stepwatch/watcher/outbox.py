"""Where messages go: the job's log, a webhook or a command. One that hangs holds up nothing else."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from typing import Any

from stepwatch.launch.watching import Plan

PAUSES = (1.0, 2.0, 4.0)  # before each further try
URL_SECONDS, COMMAND_SECONDS = 10.0, 30.0
MOST_WAITING = 64
Message = dict[str, Any]  # with its `text`


class _UndeliveredError(Exception):
    """Its text never holds the address."""

    def __init__(self, why: str, is_final: bool = False) -> None:
        super().__init__(why)
        self.is_final = is_final


class Outbox:
    def __init__(self, deliver: Callable[[Message], None], complain: Callable[[str], None]) -> None:
        self._deliver, self._complain = deliver, complain
        self._waiting: queue.Queue[Message] = queue.Queue(MOST_WAITING)
        threading.Thread(target=self._run, daemon=True).start()

    def put(self, message: Message) -> None:
        with contextlib.suppress(queue.Full):
            self._waiting.put_nowait(message)

    def drain(self, deadline: float) -> bool:
        while self._waiting.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.005)
        return not self._waiting.unfinished_tasks

    def _run(self) -> None:
        while True:
            message = self._waiting.get()
            for pause in (*PAUSES, None):
                try:
                    self._deliver(message)
                    break
                except _UndeliveredError as error:
                    if pause is None or error.is_final:
                        self._complain(f"stepwatch: a notification was not delivered: {error}")
                        break
                    time.sleep(pause)
            self._waiting.task_done()


def log() -> Outbox:
    def write(message: Message) -> None:
        with contextlib.suppress(OSError), open(2, "w", closefd=False, errors="backslashreplace") as stream:
            stream.write(message["text"] + "\n")

    return Outbox(write, lambda _: None)


def notifiers(plan: Plan, env: dict[str, str], complain: Callable[[str], None]) -> list[Outbox]:
    ways: list[Callable[[Message], None]] = []
    if url := plan.notify_url:
        ways.append(lambda message: _post(url, message))
    if command := plan.notify_command:
        ways.append(lambda message: _run(command, plan.working_folder, env, message))
    return [Outbox(way, complain) for way in ways]


def _post(url: str, message: Message) -> None:
    import base64
    from http.client import HTTPException
    from urllib import error, parse, request

    class NoRedirects(request.HTTPRedirectHandler):
        """One would turn the POST into a GET, and lose the message."""

        def redirect_request(self, *_: Any) -> None:
            return None

    parts, headers = parse.urlsplit(url), {"Content-Type": "application/json", "User-Agent": "stepwatch"}
    login, _, host = parts.netloc.rpartition("@")
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(parse.unquote_to_bytes(login)).decode()}"
    try:
        posted = request.Request(parts._replace(netloc=host).geturl(), json.dumps(message).encode(), headers)
        request.build_opener(NoRedirects).open(posted, timeout=URL_SECONDS).close()
    except error.HTTPError as refusal:
        is_final = refusal.code < 500 and refusal.code not in (408, 429)
        raise _UndeliveredError(f"the webhook answered {refusal.code}", is_final) from None
    except (OSError, HTTPException, ValueError) as failure:
        kind = type(getattr(failure, "reason", failure)).__name__
        raise _UndeliveredError(f"the webhook could not be reached ({kind})") from None


def _run(command: str, folder: str, env: dict[str, str], message: Message) -> None:
    pipes: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
    }
    try:
        process = subprocess.Popen(command, shell=True, cwd=folder, env=env, start_new_session=True, **pipes)
    except OSError as error:
        raise _UndeliveredError(f"the command could not be started: {error.strerror}") from None
    try:
        process.communicate(json.dumps(message).encode() + b"\n", COMMAND_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        raise _UndeliveredError(f"the command took over {COMMAND_SECONDS:g} s", is_final=True) from None
    if code := process.returncode:
        raise _UndeliveredError(f"the command exited with {code}", is_final=code in (126, 127))
