"""The cheapest changes that make a job fit, alone or together."""

import bisect
from dataclasses import dataclass

from stepwatch.model.fit.memory_options import Option, memory_options
from stepwatch.model.fit.trials import Keys, Trial, Trials

MAX_CHANGES = 5
# Combinations are also sought for people who cannot pay in one of these ways.
_RULED_OUT = ((), ("money",), ("numerics",), ("money", "numerics"))

Chosen = dict[int, int]  # for each option's place in the list, which of its settings


@dataclass(frozen=True)
class Change:
    trial: Trial
    costs: tuple[str, ...]


def cheapest_changes(trials: Trials) -> tuple[Change, ...]:
    """Each one fits, and none has a part that it could do without."""
    search = _Search(trials, memory_options(trials.spec))
    places = range(len(search.options))
    groups = [[place] for place in places]
    groups += [[place for place in places if search.options[place].kind not in out] for out in _RULED_OUT]
    found = sorted(filter(None, map(search.least_of, groups)), key=search.weight)
    for spared in list(found[0]) if found else ():  # a way around each part of the best
        if other := search.least_of([place for place in places if place != spared]):
            bisect.insort(found, other, key=search.weight)
    changes: dict[frozenset[tuple[str, object]], Change] = {}
    for chosen in found:
        trial = trials.run(search.keys(chosen))
        costs = tuple(search.options[place].cost for place in sorted(chosen))
        changes.setdefault(frozenset(trial.keys.items()), Change(trial, costs))
    return tuple(changes.values())[:MAX_CHANGES]


@dataclass(frozen=True)
class _Search:
    trials: Trials
    options: list[Option]

    def keys(self, chosen: Chosen) -> Keys:
        settings = (self.options[place].settings[chosen[place]] for place in sorted(chosen))
        return {key: value for setting in settings for key, value in setting.items()}

    def weight(self, chosen: Chosen) -> float:
        return sum(
            self.options[place].weight + setting * self.options[place].weight_a_setting
            for place, setting in chosen.items()
        )

    def least_of(self, places: list[int]) -> Chosen | None:
        """Applies options fully, cheapest first, until the job fits. Then eases each, dearest first."""
        chosen: Chosen = {}
        for place in places * 2:  # an option that did harm at first may help beside the others
            further = {**chosen, place: len(self.options[place].settings) - 1}
            if self._need(further) <= self._need(chosen):  # accumulation, for one, can cost memory
                chosen = further
            if self._fits(chosen):
                for each in sorted(chosen, reverse=True):
                    chosen = self._eased(chosen, each)
                return chosen
        return None

    def _eased(self, chosen: Chosen, place: int) -> Chosen:
        others = {each: setting for each, setting in chosen.items() if each != place}
        if self._fits(others):
            return others
        mildest = bisect.bisect_left(
            range(chosen[place]), True, key=lambda setting: self._fits({**others, place: setting})
        )
        return {**others, place: mildest}

    def _fits(self, chosen: Chosen) -> bool:
        return self.trials.fits(self.keys(chosen))

    def _need(self, chosen: Chosen) -> float:
        peak = self.trials.run(self.keys(chosen)).peak
        return peak.device_high_bytes if peak else float("inf")
