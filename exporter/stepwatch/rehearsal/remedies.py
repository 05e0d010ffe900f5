"""What would fit, for a rehearsed job that does not."""

from stepwatch.model.fit.advice import Change, cheapest_changes
from stepwatch.model.fit.trials import Trials
from stepwatch.model.hardware import GPUS
from stepwatch.model.job import JobSpec
from stepwatch.model.peak import Peak
from stepwatch.planning.outcome import Remedies

MOST_CHANGES = 3
_USUAL_CARDS = ("RTX 4090", "A100 40GB", "L40S", "H100 80GB", "H200", "B200", "B300")
_GROW_WITH_THE_BATCH = ("activations", "logits", "temporaries")
CACHE_SHARE = 0.05  # that the allocator holds beyond the tensors


def remedies(spec: JobSpec, peak: Peak, outside_bytes: int, capacity_bytes: int) -> Remedies:
    """`outside_bytes` are CUDA's and NCCL's."""
    needed = peak.allocated_bytes * (1 + CACHE_SHARE) + outside_bytes
    cards = (gpu for name in _USUAL_CARDS for gpu in GPUS if gpu.name == name)
    card = next((gpu.name for gpu in cards if gpu.memory_bytes >= max(needed, capacity_bytes + 1)), None)
    growing, batch = sum(map(peak.components.__getitem__, _GROW_WITH_THE_BATCH)), None
    if growing and spec.micro_batch_size and peak.phase != "optimizer":
        share = 1 - (needed - capacity_bytes) / (1 + CACHE_SHARE) / growing
        batch = min(int(spec.micro_batch_size * share), spec.micro_batch_size - 1)
    changes: tuple[Change, ...] = ()
    if planned := Trials(spec, capacity_bytes).run({}).peak:
        # What the script holds beyond the planner's job stays, whatever is changed.
        trials = Trials(spec, capacity_bytes - max(0, peak.allocated_bytes - planned.allocated_bytes))
        changes = () if trials.fits({}) else cheapest_changes(trials)[:MOST_CHANGES]
    return Remedies(batch if batch and batch > 0 else None, card, changes)
