"""Reads the file that `stepwatch rehearse --json` wrote."""

from pathlib import Path

from stepwatch.jobspec.job_keys import JOB_KEYS
from stepwatch.model.peak import COMPONENTS, Peak
from stepwatch.model.rehearsed import ExpectedStep, Rehearsed
from stepwatch.parsing.document import Node
from stepwatch.parsing.files import read_json
from stepwatch.parsing.values import amount, boolean, rate, text, whole

_BYTES = whole(0, 10**15)
# Every other key bears on the peak.
_NOT_COMPARED = ("train_batch_size", "pytorch_version", "flop_per_token", "peak_flops")
_COMPARED = [key for key, each in JOB_KEYS.items() if not each.config_only and key not in _NOT_COMPARED]
_NOT_ONE = "this is not what `stepwatch rehearse --json` prints"


def read_rehearsal(path: Path) -> Rehearsed:
    document = read_json(path, may_be_a_list=True)
    if len(answers := document.items()) != 1:
        raise document.error(f"{_NOT_ONE}: that is a list of one")
    answer = answers[0]
    allocated = _required(answer, "peak_allocated_bytes").parse(_BYTES)
    _required(answer, "peak_reserved_bytes")  # which a plan lacks
    if (complete := answer.section("rehearsed").get("is_complete")) and not complete.parse(boolean):
        raise complete.error(
            "this rehearsal ended before the optimizer's state met a backward pass; rehearse more steps"
        )
    given, device = answer.section("components"), _required(answer, "device_bytes")
    components = {name: given[name].parse(_BYTES) if name in given else 0 for name in COMPONENTS}
    if sum(components.values()) != allocated:
        raise _required(answer, "peak_allocated_bytes").error("this is not the sum of the components")
    peak = Peak(
        phase=_required(answer, "peak_phase").parse(text),
        moment=_required(answer, "peak_moment").parse(text),
        components=components,
        phase_bytes={phase: node.parse(_BYTES) for phase, node in answer.section("phase_peak_bytes").items()},
        device_low_bytes=_required(device, "low").parse(_BYTES),
        device_high_bytes=_required(device, "high").parse(_BYTES),
    )
    job = answer.section("job")
    keys = {key: JOB_KEYS[key].read(job[key]) for key in _COMPARED if key in job}
    flop = answer.entries().get("flop_per_step")
    return Rehearsed(peak, keys, flop.parse(rate) if flop else None, _step(answer))


def _step(answer: Node) -> ExpectedStep | None:
    if "step_seconds" not in answer.entries():
        return None
    span = _required(answer, "step_seconds_range")
    return ExpectedStep(
        _required(_required(answer, "gpu"), "name").parse(text),
        _required(answer, "step_seconds").parse(amount),
        _required(span, "low").parse(amount),
        _required(span, "high").parse(amount),
        {phase: node.parse(amount) for phase, node in answer.section("phase_seconds").items()},
    )


def _required(node: Node, key: str) -> Node:
    if key not in (entries := node.entries()):
        raise node.error(f"{_NOT_ONE}: it has no {key}")
    return entries[key]
