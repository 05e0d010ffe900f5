"""What a plan must say of the recipe that it came from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Unread:
    """A key of the recipe that the figures leave out."""

    key: str
    line: int | None
    reason: str
    withholds_verdict: bool = False
    settled_by: str | None = None  # the job key whose flag takes its place


@dataclass(frozen=True)
class RecipeNotes:
    trainer: str
    file: str
    unread: tuple[Unread, ...]
    assumptions: tuple[str, ...]
    defaulted: frozenset[str]  # the job keys that have the trainer's default

    @property
    def blocker(self) -> str | None:
        keys = list(dict.fromkeys(each.key for each in self.unread if each.withholds_verdict))
        if not keys:
            return None
        return f"the recipe's {', '.join(keys[:10])} cannot be planned; `stepwatch rehearse` measures the job"
