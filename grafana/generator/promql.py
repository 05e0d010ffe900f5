"""Pieces of PromQL that several dashboards use."""

from string import ascii_uppercase

from grafana_foundation_sdk.builders.prometheus import Dataquery
from grafana_foundation_sdk.models.prometheus import QueryEditorMode

from .layout import DATA_SOURCE

# No format of Grafana's quotes every name. This one fails only on a backslash, in any version.
# No format of Grafana's escapes both a backslash and a quote, so this is a raw string.
JOB = "training_job=~`${training_job:regex}`"
NODE = "instance=${instance:doublequote}"
RANK = "training_job, rank, instance"
HOLDER = "holder_namespace, holder_pod, holder_container, slurm_job, user, account"


def target(position: int, expression: str) -> Dataquery:
    return (
        Dataquery()
        .ref_id(ascii_uppercase[position])
        .datasource(DATA_SOURCE)
        .editor_mode(QueryEditorMode.CODE)
        .expr(expression)
    )


def series(name: str, *matchers: str) -> str:
    selector = ", ".join(filter(None, matchers))
    return f"{name}{{{selector}}}" if selector else name


def rate(name: str, *matchers: str) -> str:
    return f"rate({series(name, *matchers)}[$__rate_interval])"


def running(name: str, scope: str = "") -> str:
    """Without the last figures that a rank leaves behind when it ends, or moves to another node."""
    return f"{series(name, scope)} and on ({RANK}) {series('stepwatch_rank_up', scope)} == 1"


def findings(scope: str = "") -> str:
    """The rules' verdicts where they are loaded, and otherwise the daemons' own findings."""
    return (
        f"group by ({RANK}, cause) ({series('rank_cause:stepwatch_finding:merged', scope)}"
        f" or {series('stepwatch_finding', scope)}"
        " unless on (training_job) training_job:stepwatch_ranks_reporting:count)"
    )


def with_device(expression: str, scope: str = "") -> str:
    """Adds the label `device`: "GPU 3" where the index is known, and otherwise the GPU's name."""
    info = f"topk by (instance, gpu) (1, {series('stepwatch_gpu_info', scope)})"
    by_name = f'label_replace({info}, "device", "$1", "gpu", "(.*)")'
    by_index = f'label_replace({by_name}, "device", "GPU $1", "index", "(.+)")'
    return f"({expression}) * on (instance, gpu) group_left (device) {by_index}"
