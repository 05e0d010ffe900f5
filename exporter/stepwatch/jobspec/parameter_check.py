"""Whether a model's config is trusted, given the other counts of its parameters."""

from dataclasses import replace
from typing import NamedTuple

from stepwatch.model.architecture import Architecture, Weight

# Adapters or another head change a model's size by less than this share.
SAME_MODEL_TOLERANCE = 0.1
# A guessed family is trusted only if it has the same matrices: norms and biases are less than this share.
SAME_SHAPE_TOLERANCE = 0.005


class ParameterCheck(NamedTuple):
    architecture: Architecture | None
    parameters: int | None = None  # where the config's own count is not the best one
    blocker: str | None = None
    warning: str | None = None


def is_same_model(count: int, other: int) -> bool:
    return abs(count - other) <= SAME_MODEL_TOLERANCE * max(count, other)


def is_same_shape(count: int, other_count: int) -> bool:
    return abs(count - other_count) <= SAME_SHAPE_TOLERANCE * other_count


def check_parameters(
    model: Architecture, adapters: int, stated: int | None, reported: int | None
) -> ParameterCheck:
    """`stated` is the job's `parameters`, and `reported` the trainer's count."""
    count, stored = model.parameters + adapters, model.stored_parameters
    if not model.is_guessed:
        if stated and not any(is_same_model(each + adapters, stated) for each in _readings(model)):
            return _contradicted(stated, f"the {model.parameters:,} of `model`")
        return ParameterCheck(model)
    if stated and stored and not is_same_model(stated, stored):
        return _contradicted(stated, f"the {stored:,} in the weights of `model`")
    if stated and reported and not is_same_model(stated, reported):
        reported = None
    other_count = reported or stored or stated
    if other_count is None:
        blocker = (
            f"{model.guess}, so the model's size is not confirmed; give `parameters`, or a folder that also "
            "holds its safetensors weights, or measure the job with `stepwatch rehearse`"
        )
        return ParameterCheck(None, blocker=blocker)
    if is_same_shape(count, other_count):
        return ParameterCheck(model, stored + adapters if stored and not reported else other_count)
    if is_same_shape(model.parameters, other_count):
        return ParameterCheck(model, other_count + adapters)
    warning = (
        f"{model.guess}, and no known family has its {other_count:,} parameters; "
        "`stepwatch rehearse` measures its peak"
    )
    return ParameterCheck(None, other_count, warning=warning)


def _readings(model: Architecture) -> list[int]:
    """A job may load the model without its towers, or with a small head in place of the output matrix."""
    towers = sum(weight.size for weight in model.vision)
    output = 0 if model.tied_head or not model.predicts_tokens else model.vocab_size * model.hidden_size
    return [model.parameters - absent for absent in (0, towers, output, towers + output)]


def _contradicted(stated: int, other: str) -> ParameterCheck:
    blocker = f"parameters is {stated:,}, which is far from {other}; correct one, or leave `parameters` out"
    return ParameterCheck(None, blocker=blocker)


def with_surplus(model: Architecture, parameters: int) -> Architecture:
    """A job's weights beyond its config's, such as a larger embedding, take memory at the peak too."""
    surplus = parameters - model.parameters
    return replace(model, head=(*model.head, Weight("unlisted", (surplus,)))) if surplus > 0 else model
