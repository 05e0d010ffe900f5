"""How a job's ranks divide its work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mesh:
    """The size of each axis. Experts are spread over the ranks of the other axes, so they add none."""

    data: int = 1
    tensor: int = 1
    pipeline: int = 1
    context: int = 1
    expert: int = 1

    @property
    def ranks_a_token(self) -> int:
        """Those that hold one copy of the model between them. Context ranks each have their own tokens."""
        return self.tensor * self.pipeline

    @property
    def ranks_a_sample(self) -> int:
        return self.ranks_a_token * self.context

    @property
    def is_split(self) -> bool:
        """Whether the job has any parallelism but data parallelism."""
        return self.ranks_a_sample * self.expert > 1


def layers_a_stage(layers: int, stages: int) -> list[int]:
    """Layers left over go to the middle, as the ends also hold the embedding and the head."""
    each, left_over = divmod(layers, stages)
    return [each + (stages - 1 - left_over <= stage < stages - 1) for stage in range(stages)]


def indivisible(*rules: tuple[str, int, int, str]) -> str | None:
    """Each rule is a key, its size, and the count and name of the things that it divides."""
    for key, size, count, things in rules:
        if count % size:
            return f"this layout cannot run: {key} {size} does not divide the {count} {things}"
    return None
