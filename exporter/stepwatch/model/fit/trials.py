"""One job on one GPU, tried with some of its keys changed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from stepwatch.model.adapters import adapter_parameters
from stepwatch.model.job import JobSpec
from stepwatch.model.memory import predict
from stepwatch.model.memory.prediction import Prediction
from stepwatch.model.peak import Peak

Keys = Mapping[str, Any]


@dataclass(frozen=True)
class Trial:
    keys: Keys  # only those that differ from the job's
    peak: Peak | None
    host_bytes: int | None
    fits: bool  # tight is not enough


def varied(spec: JobSpec, keys: Keys) -> JobSpec:
    if any(value != getattr(spec, key) for key, value in keys.items()):
        spec = replace(spec, rehearsed=None)  # that was another job
    spec = replace(spec, **keys, given=spec.given | frozenset(keys))
    if keys.get("sharding") == "full_shard":
        spec = replace(spec, shard_size=None)
    if "lora_rank" in keys and spec.architecture:
        adapters = adapter_parameters(spec.architecture, spec.lora_rank, spec.lora_targets)
        spec = replace(
            spec, parameters=spec.architecture.parameters + adapters, trainable_parameters=adapters
        )
    return spec


class Trials:
    """Each variation is predicted once."""

    def __init__(self, spec: JobSpec, capacity_bytes: int) -> None:
        self.spec, self.capacity_bytes = spec, capacity_bytes
        self._tried: dict[frozenset[tuple[str, Any]], Trial] = {}

    def run(self, keys: Keys) -> Trial:
        identity = frozenset(keys.items())
        if identity not in self._tried:
            spec = varied(self.spec, keys)
            # Changes that each divide the ranks may not do so together.
            is_whole = spec.world_size % (spec.mesh.ranks_a_sample) == 0
            is_whole &= spec.world_size // spec.model_parallel % (spec.shard_size or 1) == 0
            prediction = predict(spec) if is_whole else Prediction(None)
            peak = prediction.peak
            self._tried[identity] = Trial(
                {key: value for key, value in keys.items() if value != getattr(self.spec, key)},
                peak,
                prediction.host_bytes,
                peak is not None and peak.verdict(self.capacity_bytes) == "fits",
            )
        return self._tried[identity]

    def fits(self, keys: Keys) -> bool:
        return self.run(keys).fits
