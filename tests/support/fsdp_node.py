"""One node of a large FSDP job in simulated time, with all that NVML and the PyTorch client can report."""

import json
import random
from collections import Counter

from stepwatch.devices.reading import DeviceSnapshot, GpuIdentity
from stepwatch.devices.units import NVLINK, PCIE, RawSample, to_reading
from tests.support.daemon import hello, step
from tests.support.node import Node
from tests.support.programs import ROOT

JOB = "llama-pretrain"
GB = 1e9
SEQUENCE = 8192
DESCRIPTION = {
    "model_config": json.loads((ROOT / "examples/models/llama-8b.json").read_text()),
    "framework": "fsdp2",
    "precision": "bf16-mixed",
    "micro_batch_size": 1,
    "sequence_length": SEQUENCE,
    "activation_checkpointing": True,
}
STEP_SECONDS = 5
PHASES = {"data": 0.05, "forward": 1.1, "backward": 2.4, "optimizer": 0.1, "gc": 0.01}
# Calls, bytes and seconds. The last four are what torch.distributed.checkpoint and a barrier add.
EACH_STEP = {
    "all_gather": (260, 128 * GB, 0.8),
    "reduce_scatter": (33, 32 * GB, 0.3),
    "all_reduce": (2, 8, 0.01),
}
EACH_SAVE = {
    "gather": (4, 4e6, 0.05),
    "scatter": (2, 2e6, 0.05),
    "broadcast": (2, 2e3, 0.01),
    "barrier": (1, 0, 0.01),
}


def uuid_of(rank):
    return f"GPU-11111111-2222-3333-4444-{rank:012d}"


class FsdpNode(Node):
    """Every measured value is noisy, so that it compresses no better than a real one should."""

    def __init__(self, ranks, world_size, stages=1, **config):
        super().__init__(**config)
        self.steps, self.groups, self._issued = 0, ["0"], 0
        self._world_size, self._random = world_size, random.Random(ranks[0])
        self._millijoules = dict.fromkeys(ranks, 1e9)
        keys = {"world_size": world_size, "description": DESCRIPTION, "namespace": "research"}
        if stages > 1:  # this node holds the last
            keys["description"] = {**DESCRIPTION, "pipeline_parallel": stages}
            keys["coordinates"] = {"pipeline": stages - 1}
        self.links = {
            rank: self.connect(hello(JOB, rank, gpu=uuid_of(rank), pod=f"{JOB}-{rank // 8}", **keys))
            for rank in ranks
        }

    def train_a_step(self, late=None, saves=False, leaked=0, length=STEP_SECONDS):
        """`late` maps a rank to the seconds by which its backward pass is longer."""
        self.steps += 1
        pauses = {"checkpoint": 0.4, "evaluation": 0.1} if saves else {}
        operations = {**EACH_STEP, **(EACH_SAVE if saves else {})}
        self.now += length
        self._issued += sum(calls for calls, _, _ in operations.values())
        groups = [{"group": group, "issued": self._issued} for group in self.groups]
        for rank, link in self.links.items():
            phases = {phase: self._about(seconds) for phase, seconds in {**PHASES, **pauses}.items()}
            phases["backward"] += (late or {}).get(rank, 0)
            phases["communication"] = max(0.0, length - self._about(0.03) - sum(phases.values()))
            heartbeat = {"type": "heartbeat", "phase": "backward", "waiting": False, "groups": groups}
            heartbeat["host"] = {"memory_bytes": round(self._about(6e9))}
            link.send(self._record(length, phases, operations, leaked), heartbeat)
        self.devices = DeviceSnapshot(nvml_up=True, gpus=tuple(map(self._read_gpu, self.links)))

    def _about(self, value, spread=0.01):
        return value * self._random.gauss(1, spread)

    def _record(self, length, phases, operations, leaked):
        collectives = [
            {"op": op, "count": calls, "bytes": size, "seconds": self._about(seconds)}
            | {"group_size": self._world_size}
            for op, (calls, size, seconds) in operations.items()
        ]
        memory = {
            "allocated": 2 * GB + leaked,
            "peak_allocated": 18 * GB + leaked,
            "setup_peak": 16 * GB,
            "reserved": 21 * GB + leaked,
        }
        return step(
            length,
            step=self.steps,
            tokens=4 * SEQUENCE,
            samples=4,
            skipped=0,
            phases=phases,
            collectives=collectives,
            memory={**memory, "retries": 0, "out_of_memory": 0},
        )

    def _read_gpu(self, rank):
        milliwatts = round(self._about(690_000))
        self._millijoules[rank] += milliwatts * STEP_SECONDS
        raw = RawSample(
            utilization_percent=self._random.choice((98, 99, 100)),
            sm_percent=self._about(90),
            tensor_percent=self._about(45),
            dram_percent=self._about(35),
            memory_used_and_total=(int(23 * GB), int(150 * GB)),
            celsius=round(self._about(56, 0.02)),
            milliwatts=milliwatts,
            limit_milliwatts=700_000,
            millijoules=self._millijoules[rank],
            megahertz={"sm": 15 * round(self._about(122, 0.02)), "memory": 3201},
            max_megahertz={"sm": 1980},
            throttle_mask=0x4,
            throttle_nanoseconds={
                "power_cap": (self.now + self._random.random()) * 1e9,
                **dict.fromkeys(("thermal", "hardware_thermal", "power_brake"), 0),
            },
            bytes_per_second={link: self._about(20 * GB, 0.1) for link in (*PCIE, *NVLINK)},
            pcie_link={"lanes": 16, "most_lanes": 16, "generation": 5},
            nvlink_errors={"crc": 0, "replay": 0, "recovery": 0},
            ecc_errors={"corrected": 0, "uncorrected": 0},
            remapped_rows=(0, 0, 0, 0),
            recovery_action=0,
            process_bytes={4000 + rank % 8: 23 * GB},
        )
        identity = GpuIdentity(uuid_of(rank), rank % 8, "NVIDIA H200", "580.178.04")
        return to_reading(identity, raw, Counter(), "nvml")
