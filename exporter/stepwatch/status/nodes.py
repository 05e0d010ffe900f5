"""Asks each of a job's daemons for its part, and Prometheus for which daemons those are."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlencode

import msgspec
from msgspec import Raw, Struct

from stepwatch.status.document import JOB_PATH, PATH, Status, Unanswered
from stepwatch.status.fetch import DECODING_ERRORS, FetchError, get, parse_url

NODE_SECONDS, PROMETHEUS_SECONDS = 4.0, 10.0
MOST_NODES, MOST_AT_ONCE = 2048, 256
LOOK_BACK = "15m"  # so that a node which has just died is still asked, and named
LOGIN_VARIABLE = "STEPWATCH_PROMETHEUS_LOGIN"


class Part(Struct):
    """The body of `/api/v1/job`."""

    status: Status  # of that job alone
    limits: dict[str, Any]
    excerpts: dict[str, list[list[tuple[float, Raw]]]]  # by its full name, as `engine/excerpt.py` makes them


def ask_nodes(endpoints: list[str], job: str) -> tuple[list[Part], list[Unanswered]]:
    if len(endpoints) > MOST_NODES:
        raise FetchError(f"a job may have {MOST_NODES:,} nodes, and this one has {len(endpoints):,}")

    def ask(endpoint: str) -> Part | Unanswered:
        node = endpoint.removesuffix(PATH)
        try:
            body = get(f"{node}{JOB_PATH}?{urlencode({'name': job})}", NODE_SECONDS, shown=node)
            return msgspec.json.decode(body, type=Part)
        except FetchError as error:
            return Unanswered(node, str(error))
        except DECODING_ERRORS as error:
            return Unanswered(node, f"{node} did not send a job's part: {str(error)[:200]}")

    with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
        answers = list(pool.map(ask, endpoints))
    return [a for a in answers if isinstance(a, Part)], [a for a in answers if isinstance(a, Unanswered)]


def nodes_of(job: str, prometheus: str) -> list[str]:
    """Their endpoints. Raises FetchError."""
    escaped = re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", job)
    names = json.dumps(f"(.*/)?{escaped}(-[0-9]+)?", ensure_ascii=False)
    series = f"last_over_time(stepwatch_rank_up{{training_job=~{names}}}[{LOOK_BACK}])"
    try:
        rows = _api(prometheus, "query", query=f"group by (training_job, instance) ({series})")["result"]
        labels = [row["metric"] for row in rows]
        instances = {each["instance"] for each in [e for e in labels if e["training_job"] == job] or labels}
        scraped = _scrape_urls(prometheus)
        endpoints = [parse_url(scraped.get(each, each)) for each in sorted(instances)]
    except (*DECODING_ERRORS, KeyError, TypeError) as error:
        raise FetchError(f"{prometheus} did not answer as Prometheus does: {str(error)[:200]}") from None
    if not endpoints:
        raise FetchError(f'Prometheus has seen no job named "{job}" in the last {LOOK_BACK}')
    return endpoints


def _scrape_urls(prometheus: str) -> dict[str, str]:
    """By `instance`, which may be a node's name. A server that does not scrape has none."""
    try:
        targets = _api(prometheus, "targets", state="active")["activeTargets"]
    except FetchError:
        return {}
    ours = (each for each in targets if "stepwatch" in each["labels"].get("job", ""))
    return {each["labels"]["instance"]: each["scrapeUrl"] for each in ours}


def _api(prometheus: str, path: str, **parameters: str) -> Any:
    url = f"{prometheus}/api/v1/{path}?{urlencode(parameters)}"
    return json.loads(get(url, PROMETHEUS_SECONDS, shown=prometheus, login_variable=LOGIN_VARIABLE))["data"]
