"""The cheapest changes that make a job fit, alone or together."""

import bisect
from dataclasses import dataclass

from stepwatch.model.fit.levers import Lever, levers_for
from stepwatch.model.fit.trials import Keys, Trial, Trials

MAX_CHANGES = 5
# Combinations are also sought for people who cannot pay in one of these ways.
_RULED_OUT = ((), ("money",), ("numerics",), ("money", "numerics"))

Pulled = dict[int, int]  # for each lever's place in the list, which of its settings


@dataclass(frozen=True)
class Change:
    trial: Trial
    costs: tuple[str, ...]


def cheapest_changes(trials: Trials) -> tuple[Change, ...]:
    """Each one fits, and none has a part that it could do without."""
    search = _Search(trials, levers_for(trials.spec))
    places = range(len(search.levers))
    groups = [[place] for place in places]
    groups += [[place for place in places if search.levers[place].kind not in out] for out in _RULED_OUT]
    found = sorted(filter(None, map(search.least_of, groups)), key=search.weight)
    for spared in list(found[0]) if found else ():  # a way around each part of the best
        if other := search.least_of([place for place in places if place != spared]):
            bisect.insort(found, other, key=search.weight)
    changes: dict[frozenset[tuple[str, object]], Change] = {}
    for pulled in found:
        trial = trials.run(search.keys(pulled))
        costs = tuple(search.levers[place].cost for place in sorted(pulled))
        changes.setdefault(frozenset(trial.keys.items()), Change(trial, costs))
    return tuple(changes.values())[:MAX_CHANGES]


@dataclass(frozen=True)
class _Search:
    trials: Trials
    levers: list[Lever]

    def keys(self, pulled: Pulled) -> Keys:
        settings = (self.levers[place].settings[pulled[place]] for place in sorted(pulled))
        return {key: value for setting in settings for key, value in setting.items()}

    def weight(self, pulled: Pulled) -> float:
        return sum(
            self.levers[place].weight + setting * self.levers[place].weight_a_setting
            for place, setting in pulled.items()
        )

    def least_of(self, places: list[int]) -> Pulled | None:
        """Pulls levers fully, cheapest first, until the job fits. Then eases each, dearest first."""
        pulled: Pulled = {}
        for place in places * 2:  # a lever that did harm at first may help beside the others
            further = {**pulled, place: len(self.levers[place].settings) - 1}
            if self._need(further) <= self._need(pulled):  # accumulation, for one, can cost memory
                pulled = further
            if self._fits(pulled):
                for each in sorted(pulled, reverse=True):
                    pulled = self._eased(pulled, each)
                return pulled
        return None

    def _eased(self, pulled: Pulled, place: int) -> Pulled:
        others = {each: setting for each, setting in pulled.items() if each != place}
        if self._fits(others):
            return others
        mildest = bisect.bisect_left(
            range(pulled[place]), True, key=lambda setting: self._fits({**others, place: setting})
        )
        return {**others, place: mildest}

    def _fits(self, pulled: Pulled) -> bool:
        return self.trials.fits(self.keys(pulled))

    def _need(self, pulled: Pulled) -> float:
        peak = self.trials.run(self.keys(pulled)).peak
        return peak.device_high_bytes if peak else float("inf")
