"""A job in lockstep on a `Node`, in simulated time, examined once a second as the daemon does."""

from dataclasses import replace

from stepwatch.devices.reading import DeviceSnapshot, GpuIdentity, GpuReading
from stepwatch.model import GpuTelemetrySample
from stepwatch.views.causes import told
from tests.support.daemon import hello, step
from tests.support.node import Node

USUAL = {"data": 0.01, "forward": 0.15, "backward": 0.3, "optimizer": 0.02, "communication": 0.02}
GB = 1e9


def h200(number):
    """Healthy and at full load, so at its power cap."""
    return GpuReading(
        GpuIdentity(f"GPU-{number}", number, "NVIDIA H200"),
        up=True,
        telemetry=GpuTelemetrySample(utilization=0.99),
        memory_total_bytes=int(150 * GB),
        power_watts=690,
        clock_hertz={"sm": 1.7e9},
        max_clock_hertz={"sm": 1.98e9},
        throttle_reasons=frozenset({"power_cap"}),
    )


def on_ranks(*ranks, **phases):
    """Those ranks' phases take that many seconds; with no rank given, every rank's."""
    return lambda rank, _: phases if not ranks or rank in ranks else {}


class Simulation:
    def __init__(self, ranks=2, here=None, description=None, has_gpus=True, stages=None, **config):
        """`here` lists the ranks that this node sees, and `stages` gives each rank's pipeline stage."""
        self.places = {rank: {"pipeline": stage} for rank, stage in enumerate(stages or ())}
        self.node, self.size, self.description = Node(**config), ranks, description
        self.node.devices = DeviceSnapshot(nvml_up=True, gpus=tuple(map(h200, range(ranks))))
        self.here = list(here or range(ranks))
        self.has_gpus = has_gpus
        self.steps = 0
        self.moments = []  # the findings after each change
        self._examined_at = self.node.now
        self.launch("first")

    def launch(self, attempt, **keys):
        keys |= {"world_size": self.size, "attempt": attempt, "description": self.description}
        self.links = {
            rank: self.node.connect(
                hello(
                    "job",
                    rank,
                    gpu=f"GPU-{rank}" if self.has_gpus else None,
                    coordinates=self.places.get(rank),
                    **keys,
                )
            )
            for rank in self.here
        }

    def end(self, *ranks, **bye):
        """With no rank given, every rank says that goodbye."""
        for rank in ranks or self.here:
            self.links[rank].send({"type": "bye", **bye}).close()
        return self

    def set_gpu(self, number, **values):
        gpus = list(self.node.devices.gpus)
        gpus[number] = replace(gpus[number], **values)
        self.node.devices = replace(self.node.devices, gpus=tuple(gpus))

    def train(self, seconds, phases=lambda *_: {}, keys=lambda *_: {}):
        """`phases` and `keys` take a rank and a step number, and change that rank's record."""
        until = self.node.now + seconds
        while self.node.now < until:
            self.steps += 1
            own = [{**USUAL, **phases(rank, self.steps)} for rank in range(self.size)]
            length = max(sum(each.values()) for each in own)
            self.wait(length)
            for rank, link in self.links.items():
                own[rank]["communication"] += length - sum(own[rank].values())
                record = step(length, step=self.steps, tokens=4096, phases=own[rank])
                link.send({**record, **keys(rank, self.steps)})
        return self

    def wait(self, seconds, heartbeats=None):
        """`heartbeats` maps a rank to what it says each second."""
        until = self.node.now + seconds
        while self._examined_at + 1 <= until:
            self.node.now = self._examined_at = self._examined_at + 1
            for rank, keys in (heartbeats or {}).items():
                self.links[rank].send({"type": "heartbeat", **keys})
            self.node.examine()
            if self.found != (self.moments[-1] if self.moments else set()):
                self.moments.append(self.found)
        self.node.now = until
        return self

    @property
    def findings(self):
        return {(each.cause, rank): each for _, rank, each in self.node.engine.findings() if each.is_active}

    @property
    def found(self):
        return set(self.findings)

    def on_every_rank(self, cause):
        return {(cause, rank) for rank in self.here}

    def evidence(self, cause, rank):
        return told(self.findings[cause, rank]).evidence

    def value(self, name, rank=0, **labels):
        return self.node.scrape().value(name, rank=rank, **labels)
