"""The queries of the committed dashboards, as Grafana would send them to Prometheus."""

import json
import math
import re
from dataclasses import dataclass

from tests.support.programs import ROOT

FOLDER = ROOT / "grafana/dashboards"
NAMES = ("fleet", "job", "node")
PANEL_PIXELS = 1000  # Grafana asks for a point a pixel, unless the panel sets a number
SECONDS = {"m": 60, "h": 3600}


@dataclass(frozen=True)
class Query:
    title: str  # the panel's, or the variable's name after a $
    key: str  # the query's letter
    path: str  # under /api/v1/
    parameters: dict

    def run(self, prometheus):
        """A variable's values, or a panel's series as pairs of labels and values."""
        answer = prometheus.api(self.path, **self.parameters)
        if isinstance(answer, list):
            return answer
        return [
            (row["metric"], [float(value) for _, value in row.get("values") or [row["value"]]])
            for row in answer["result"]
        ]


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def queries(name, end, span=None, scrape_interval=15, **chosen):
    """Each query of a dashboard, over the `span` seconds up to Unix time `end`, or else its own range.

    `chosen` sets variables: `training_job` for the job, and `instance` for the node.
    """
    dashboard = load(name)
    number, unit = re.fullmatch(r"now-(\d+)(\w)", dashboard["time"]["from"]).groups()
    span = span or int(number) * SECONDS[unit]
    times = {"start": end - span, "end": end}
    found, defaults = [], {}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "custom":
            defaults[variable["name"]] = variable["current"]["value"]
        elif variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            parameters = {"match[]": series, **times}
            found.append(Query(f"${variable['name']}", "A", f"label/{label}/values", parameters))
    for panel in panels(dashboard):
        step = scrape_interval * math.ceil(span / panel.get("maxDataPoints", PANEL_PIXELS) / scrape_interval)
        values = {**defaults, **chosen, **_built_in_variables(span, step, scrape_interval)}
        for target in panel["targets"]:
            expression = _fill_in(target["expr"], values)
            path, when = (
                ("query", {"time": end}) if target["instant"] else ("query_range", {**times, "step": step})
            )
            found.append(Query(panel["title"], target["refId"], path, {"query": expression, **when}))
    return found


def _built_in_variables(span, step, scrape_interval):
    durations = {
        "__range": span,
        "__interval": step,
        "__rate_interval": max(step + scrape_interval, 4 * scrape_interval),
    }
    return {"__interval_ms": round(step * 1000), **{k: f"{round(v * 1000)}ms" for k, v in durations.items()}}


def _fill_in(expression, values):
    """The doublequote format escapes quotes and nothing else. A variable with no format needs no escapes."""

    def fill(found):
        if found[3]:
            return re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", values[found[3]])
        return '"' + values[found[1]].replace('"', '\\"') + '"' if found[1] else str(values[found[2]])

    return re.sub(r"\$(?:\{(\w+):doublequote\}|(?![\d{])(\w*)|\{(\w+):regex\})", fill, expression)
