"""The rules, by the cause that each finds. They run in this order, and may read what was found before."""

from collections.abc import Callable, Mapping

from stepwatch.engine.causes import Cause
from stepwatch.engine.diagnosis.facts import JobFacts, RankFacts
from stepwatch.engine.diagnosis.finding import Finding
from stepwatch.engine.diagnosis.rules import (
    balance,
    devices,
    gpus,
    host,
    idle,
    learning,
    lost,
    memory,
    peers,
    phases,
    replicas,
    stalls,
    waste,
)

JobRule = Callable[[JobFacts], Mapping[int, Finding]]  # by rank
RankRule = Callable[[RankFacts, JobFacts], Finding | None]


def _alone(rule: Callable[[RankFacts], Finding | None]) -> RankRule:
    return lambda facts, _: rule(facts)


JOB_RULES: dict[Cause, JobRule] = {
    "hang": stalls.hangs,
    "stall": stalls.stalls,
    "rank_lost": lost.lost_ranks,
    "straggler": peers.stragglers,
    "stage_imbalance": balance.stage_imbalance,
    "uneven_work": balance.uneven_work,
    "pipeline_bubble": balance.pipeline_bubble,
    "redundant_sync": replicas.redundant_sync,
    "communication_bound": peers.communication_bound,
    "not_learning": learning.not_learning,
    "ranks_diverge": replicas.ranks_diverge,
    "duplicate_data": replicas.duplicate_data,
    "wrong_gpu": devices.wrong_gpu,
    "host_memory": host.host_memory,
}
RANK_RULES: dict[Cause, RankRule] = {
    "out_of_memory": _alone(memory.out_of_memory),
    "gpu_fault": _alone(gpus.gpu_fault),
    "no_gpu": _alone(devices.no_gpu),
    "input_bound": phases.input_bound,
    "gc_pauses": phases.gc_pauses,
    "optimizer_bound": _alone(phases.optimizer_bound),
    "untracked_time": phases.untracked_time,
    "checkpoint_bound": _alone(phases.checkpoint_bound),
    "evaluation_bound": _alone(phases.evaluation_bound),
    "memory_leak": _alone(memory.leak),
    "fragmentation": _alone(memory.fragmentation),
    "oom_risk": _alone(memory.oom_risk),
    "memory_over_prediction": _alone(memory.over_prediction),
    "throttled": gpus.throttled,
    "slowdown": phases.slowdown,
    "cpu_starved": _alone(host.cpu_starved),
    "host_bound": _alone(idle.host_bound),
    "below_expected": _alone(phases.below_expected),
    "recompiling": _alone(waste.recompiling),
    "padding": _alone(waste.padding),
    "slow_precision": _alone(waste.slow_precision),
    "small_batch": _alone(waste.small_batch),
}
