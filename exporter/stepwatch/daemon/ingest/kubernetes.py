"""What the API server says of how a pod ended. It needs only to `get` one pod's status."""

import asyncio
import http.client
import json
import logging
import os
import re
import signal
import ssl
from datetime import datetime
from pathlib import Path
from typing import Any

from stepwatch.daemon.ingest.endings import ANSWER_SECONDS, ROUND_SECONDS, Answer
from stepwatch.engine import Engine
from stepwatch.engine.state.rank import Rank
from stepwatch.wire.messages import Bye

log = logging.getLogger(__name__)

MAX_REPLY_BYTES = 4 << 20
SAME_END_SECONDS = 120.0  # between a rank's end and its container's, which are both by this node's clock
CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
Pod = dict[str, Any]


class Kubernetes:
    def __init__(self, credentials: Path) -> None:
        """The folder has a service account's `token` and `ca.crt`."""
        self._credentials = credentials
        self._uids: dict[tuple[str, str], str | None] = {}  # as they were while their ranks ran

    def subject_of(self, rank: Rank) -> tuple[str, str] | None:
        names = rank.hello.namespace or "", rank.hello.pod or ""
        return names if all(map(_NAME.fullmatch, names)) else None

    async def meet_pods(self, engine: Engine) -> None:
        """A pod that is not found later has been deleted only if it was found before: a name may be wrong."""
        while True:
            await asyncio.sleep(4 * ROUND_SECONDS)
            ranks = {subject: rank for rank in engine.ranks() if (subject := self.subject_of(rank))}
            self._uids = {subject: uid for subject, uid in self._uids.items() if subject in ranks}
            if new := next((key for key, rank in ranks.items() if rank.peer and key not in self._uids), None):
                pod = await asyncio.to_thread(self._get, *new)
                self._uids[new] = pod["metadata"]["uid"] if pod else None

    async def ask(self, rank: Rank, questions_before: int) -> Answer:
        subject = self.subject_of(rank)
        assert subject
        if (pod := await asyncio.to_thread(self._get, *subject)) is None:
            return Answer(is_final=False)
        # Its controller may delete a pod that has crashed, so only the first answer can tell of a deletion.
        is_first, uid = not questions_before, self._uids.get(subject)
        if not pod or (uid and pod["metadata"]["uid"] != uid):
            return Answer(by_scheduler=is_first and uid is not None)
        ends = _container_ends(pod, rank.changed_timestamp)
        if any(each.get("reason") == "OOMKilled" for each in ends):
            return Answer(bye=Bye(crash="SIGKILL", oom_kills=1))
        if crash := next((each for each in CRASHES for end in ends if end["exitCode"] == 128 + each), None):
            return Answer(bye=Bye(crash=crash.name))
        conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
        is_disrupted = (
            conditions.get("DisruptionTarget") == "True" or pod["status"].get("reason") == "DeadlineExceeded"
        )
        if is_disrupted or (is_first and pod["metadata"].get("deletionTimestamp")):
            return Answer(by_scheduler=True)
        return Answer(is_final=bool(ends))

    def _get(self, namespace: str, name: str) -> Pod | None:
        """Empty if there is no such pod, and None if the server does not say."""
        try:
            host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
            trust = ssl.create_default_context(cafile=self._credentials / "ca.crt")
            headers = {"Authorization": f"Bearer {(self._credentials / 'token').read_text().strip()}"}
            connection = http.client.HTTPSConnection(host, port, timeout=ANSWER_SECONDS, context=trust)
            try:
                connection.request(
                    "GET", f"/api/v1/namespaces/{namespace}/pods/{name}/status", headers=headers
                )
                response = connection.getresponse()
                if response.status not in (200, 404):
                    raise ValueError(f"HTTP status {response.status}")
                return dict(json.loads(response.read(MAX_REPLY_BYTES))) if response.status == 200 else {}
            finally:
                connection.close()
        except (OSError, KeyError, ValueError, http.client.HTTPException) as error:
            log.info("Kubernetes does not tell of pod %s/%s: %.300r", namespace, name, error)
            return None


def _container_ends(pod: Pod, at: float) -> list[dict[str, Any]]:
    states = (
        each.get(key, {})
        for each in pod["status"].get("containerStatuses", ())
        for key in ("state", "lastState")
    )
    ends = (each["terminated"] for each in states if each.get("terminated", {}).get("finishedAt"))
    return [each for each in ends if abs(_unix_time(each["finishedAt"]) - at) < SAME_END_SECONDS]


def _unix_time(text: str) -> float:
    return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S%z").timestamp()
