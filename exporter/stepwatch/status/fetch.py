"""Asks a daemon for its status or its node's health. It uses no proxy, and follows no redirect."""

import base64
import http.client
import json
import os
import threading
from concurrent import futures
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import msgspec

from stepwatch.status import health
from stepwatch.status.document import PATH, Status
from stepwatch.wire.address import WEB_PORT

MAX_REPLY_BYTES = 64 * 1024 * 1024
REPLY_SECONDS = 10.0
HEALTH_SECONDS = 5.0
MOST_NAMES = 10
DECODING_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
LOGIN_VARIABLE = "STEPWATCH_WEB_LOGIN"


class FetchError(Exception):
    """Its str() is the whole message."""


@dataclass(frozen=True)
class Reply:
    status: Status
    as_sent: dict[str, Any]  # with the keys that a newer daemon adds

    def about(self, name: str) -> "Reply":
        """Without the other jobs and their findings. Raises FetchError.

        Failing a job's full name, it takes the one that its trainers give: `train` for `train-42`.
        """
        names = sorted(job.name for job in self.status.jobs)
        own = {job.name for job in self.status.jobs if job.description.get("name") == name}
        if not (wanted := {name} if name in names else own):
            listed = ", ".join(names[:MOST_NAMES]) + " and more" * (len(names) > MOST_NAMES)
            raise FetchError(f'the daemon has no job named "{name}"; it has {listed or "none"}')
        kept = {
            **self.as_sent,
            "findings": [finding for finding in self.as_sent["findings"] if finding["job"] in wanted],
            "jobs": [job for job in self.as_sent["jobs"] if job["name"] in wanted],
        }
        return Reply(msgspec.convert(kept, Status), kept)


def parse_url(text: str) -> str:
    """Takes a host, HOST:PORT, or the URL of the daemon or one of its views. Raises ValueError."""
    text = text.strip()
    if "@" in text:
        raise ValueError("a user name or password in the URL is not supported; set STEPWATCH_WEB_LOGIN")
    problem = ValueError(f"{text!a} is not a URL like http://127.0.0.1:{WEB_PORT}")
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        has_port = parts.port is not None
    except ValueError:
        raise problem from None
    is_plain = all("!" <= char <= "~" for char in text)
    if parts.scheme not in ("http", "https") or not parts.hostname or not is_plain:
        raise problem
    host = parts.netloc if has_port or "://" in text else f"{parts.netloc.rstrip(':')}:{WEB_PORT}"
    prefix = parts.path.rstrip("/").removesuffix(PATH).removesuffix(health.PATH).removesuffix("/metrics")
    return f"{parts.scheme}://{host}{prefix}{PATH}"


def fetch(endpoint: str, seconds: float = REPLY_SECONDS) -> Reply:
    """Raises FetchError."""
    body = get(endpoint, seconds)
    try:
        return Reply(msgspec.json.decode(body, type=Status), json.loads(body))
    except DECODING_ERRORS as error:
        raise FetchError(f"{endpoint} did not send a stepwatch status: {str(error)[:200]}") from None


def fetch_health(daemon: str) -> health.NodeHealth:
    """Raises FetchError."""
    endpoint = daemon.removesuffix(PATH) + health.PATH
    body = get(endpoint, HEALTH_SECONDS, (200, 503))
    try:
        return msgspec.json.decode(body, type=health.NodeHealth)
    except DECODING_ERRORS as error:
        raise FetchError(f"{endpoint} did not send a node's health: {str(error)[:200]}") from None


def get(
    url: str,
    seconds: float,
    statuses: tuple[int, ...] = (200,),
    shown: str = "",
    login_variable: str = LOGIN_VARIABLE,
) -> bytes:
    """Raises FetchError, which names the server as `shown`."""
    endpoint = shown or url
    body: futures.Future[bytes] = futures.Future()

    def download() -> None:
        try:
            body.set_result(_download(url, endpoint, seconds, statuses, login_variable))
        except Exception as error:
            body.set_exception(error)

    # A socket's timeout covers neither a name lookup nor a reply that trickles in.
    threading.Thread(target=download, daemon=True).start()
    try:
        return body.result(seconds)
    except (futures.TimeoutError, TimeoutError):
        raise FetchError(f"{endpoint} did not answer within {seconds:g} s") from None
    except ConnectionRefusedError:
        hint = f"no daemon answers at {endpoint}; start stepwatch serve, or give --url"
        raise FetchError(f"{endpoint} refused the connection" if shown else hint) from None
    except (OSError, ValueError) as error:
        raise FetchError(f"cannot reach {endpoint}: {getattr(error, 'strerror', None) or error}") from None
    except http.client.HTTPException as error:
        raise FetchError(f"{endpoint} sent a broken HTTP reply ({type(error).__name__})") from None


def _download(
    address: str, endpoint: str, seconds: float, statuses: tuple[int, ...], login_variable: str
) -> bytes:
    url = urlsplit(address)
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    connection = kind(url.netloc, timeout=seconds)
    headers = {"Accept": "application/json"}
    if login := os.environb.get(login_variable.encode()):
        headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    try:
        connection.request("GET", url.path + f"?{url.query}" * bool(url.query), headers=headers)
        response = connection.getresponse()
        if response.status not in statuses:
            hints = {401: f"; set {login_variable} to USER:PASSWORD", 404: "; is that a stepwatch daemon?"}
            hint = hints.get(response.status, "")
            raise FetchError(f"{endpoint} answered with HTTP status {response.status}{hint}")
        body = response.read(MAX_REPLY_BYTES + 1)
    finally:
        connection.close()
    if len(body) > MAX_REPLY_BYTES:
        raise FetchError(f"{endpoint} sent more than the {MAX_REPLY_BYTES >> 20} MiB allowed")
    return body
