"""Builds and steers the C stand-in for libnvidia-ml.so.1. Needs cc, and not pytest."""

import ctypes
import json
import mmap
import os
import subprocess
from pathlib import Path

SOURCE = Path(__file__).with_name("nvml_standin")
RECORDED = json.loads((SOURCE / "h200.json").read_text())  # a latency of null was not recorded
LIMITS = {"MAX_GPUS": 16, "MAX_PROCESSES": 16, "MAX_XIDS": 256}

NOT_SUPPORTED, NO_PERMISSION, NO_DRIVER, NEEDS_RESET, VERSION_MISMATCH, UNKNOWN = 3, 4, 9, 16, 18, 999

# By driver: the id of the first slowdown counter, and whether the `_v3` process struct has a fifth member.
QUIRKS = {
    driver: {"FIRST_SLOWDOWN_FIELD": field, "WIDE_PROCESSES": int(is_wide)}
    for driver, field, is_wide in (
        ("535.54.03", 0, True),
        ("535.161.08", 0, False),
        ("570.172.08", 0, False),
        ("575.57.08", 251, False),
        ("580.65.06", 251, False),
        ("580.82.07", 269, False),
        (RECORDED["driver"], 269, False),
    )
}

# In NVML's units. The recorded ones start at the H200's answers, `gpm` at 1, NVLink at its fourth
# generation and the rest at 0.
GPU_VALUES = (
    *RECORDED["values"],
    *("thermal_ns", "hardware_thermal_ns", "power_brake_ns", "ecc_corrected", "ecc_uncorrected"),
    *("rows_correctable", "rows_uncorrectable", "remap_pending", "remap_failed", "recovery_action"),
    *("nvlinks", "nvlink_transmit_mib", "nvlink_receive_mib", "minor_number", "process_count"),
    *("nvlink_generation", "nvlink_crc", "nvlink_replay", "nvlink_recovery"),  # errors on each link
    *("engine_percent", "encoder_percent", "decoder_percent", "pcie_replays"),
    *("pcie_lanes", "pcie_most_lanes", "pcie_generation"),
    *("gpm", "mig", "unified_memory"),
    *("lost", "hang", "crash"),  # switches
    *("error", "fail_once"),  # NVML error codes
)
NODE_VALUES = (
    *("gpu_count", "latencies", "driver_error", "init_hangs", "events_hang"),
    *("inits", "shutdowns", "hangs", "xid_count"),  # counts
)


class _Gpu(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_double) for name in GPU_VALUES),
        *((name, ctypes.c_double * LIMITS["MAX_PROCESSES"]) for name in ("pids", "process_bytes")),
        *((name, ctypes.c_char * 96) for name in ("uuid", "name", "fault_in")),
    )


class _Node(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_double) for name in NODE_VALUES),
        *((name, ctypes.c_double * LIMITS["MAX_XIDS"]) for name in ("xid_gpus", "xids")),
        ("gpus", _Gpu * LIMITS["MAX_GPUS"]),
    )


class StandIn:
    """Changes reach running processes at once. `node` holds NODE_VALUES, to read and to assign."""

    def __init__(self, folder, gpus=2, latencies=False, without=(), driver=RECORDED["driver"]):
        """`without` names C functions to leave out of the library."""
        self.folder = Path(folder).resolve() / "nvml"
        self.folder.mkdir(parents=True)
        with (self.folder / "state").open("w+b") as state:
            state.truncate(ctypes.sizeof(_Node))
            self.node = _Node.from_buffer(mmap.mmap(state.fileno(), 0))
        self.node.gpu_count, self.node.latencies = gpus, latencies
        for gpu in range(LIMITS["MAX_GPUS"]):
            self.set(gpu, **RECORDED["values"], name=RECORDED["name"], uuid=self.uuid(gpu))
            self.set(gpu, gpm=True, minor_number=gpu, nvlink_generation=4)
            self.set(gpu, pcie_lanes=16, pcie_most_lanes=16, pcie_generation=5)
        self._build(without, driver)
        search = filter(None, [str(self.folder), os.environ.get("LD_LIBRARY_PATH")])
        self.env = {"LD_LIBRARY_PATH": os.pathsep.join(search)}

    def uuid(self, gpu):
        return f"GPU-11111111-2222-3333-4444-{gpu:012d}"

    def set(self, gpu, **values):
        """Takes GPU_VALUES, `name`, `uuid`, `processes` (pid to bytes, or such pairs) and `fault_in`.

        `fault_in` confines the GPU's faults to the functions whose names contain it.
        """
        state = self.node.gpus[gpu]
        for key, value in values.items():
            if key == "processes":
                pairs = list(value.items() if isinstance(value, dict) else value)
                for slot, (pid, held) in enumerate(pairs):
                    state.pids[slot], state.process_bytes[slot] = pid, held
                state.process_count = len(pairs)
            elif key in ("name", "uuid", "fault_in"):
                setattr(state, key, value.encode() if isinstance(value, str) else value)
            elif key in GPU_VALUES:
                setattr(state, key, value)
            else:
                raise TypeError(f"the stand-in has no value {key!r}; it has {', '.join(GPU_VALUES)}")

    def xid(self, gpu, number):
        slot = int(self.node.xid_count) % LIMITS["MAX_XIDS"]
        self.node.xid_gpus[slot], self.node.xids[slot] = gpu, number
        self.node.xid_count += 1

    def _build(self, without, driver):
        macros = {
            **LIMITS,
            "STATE_PATH": json.dumps(str(self.folder / "state"), ensure_ascii=False),
            "DRIVER": json.dumps(driver),
            **QUIRKS[driver],
            "GPU_VALUES": f"double {', '.join(GPU_VALUES)};",
            "NODE_VALUES": f"volatile double {', '.join(NODE_VALUES)};",
            **{f"LATENCY_{name}": time or 0 for name, time in RECORDED["call_microseconds"].items()},
            **{f"FIELD_LATENCY_{field}": time for field, time in RECORDED["field_microseconds"].items()},
            **{f"FIELD_TYPE_{field}": kind for field, kind in RECORDED["field_types"].items()},
        }
        header = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        (self.folder / "generated.h").write_text(header)
        hidden = "".join(f"{name}; " for name in without)
        (self.folder / "exports").write_text(f"{{ global: nvml*; local: {hidden}*; }};")
        flags = ["-shared", "-fPIC", "-pthread", "-I.", "-Wl,--version-script=exports"]
        subprocess.run(
            ["cc", *flags, SOURCE / "nvml.c", "-o", "libnvidia-ml.so.1"], cwd=self.folder, check=True
        )
