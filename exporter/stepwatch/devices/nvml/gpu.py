"""One GPU's sampling pass."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pynvml

from stepwatch.devices.nvml import gpm
from stepwatch.devices.nvml.driver import slowdown_fields, version_of
from stepwatch.devices.nvml.link_errors import LinkErrors
from stepwatch.devices.nvml.links import Links
from stepwatch.devices.nvml.mig import mig_slices
from stepwatch.devices.nvml.processes import process_query
from stepwatch.devices.nvml.query import GpuLost, Query, field_value, text
from stepwatch.devices.reading import GpuIdentity, GpuReading
from stepwatch.devices.units import NVLINK, RawSample, to_reading

# Energy takes 2.4 ms and the throttle counters 1.5 ms, so they take turns with what changes seldom.
SLOW_EVERY_PASSES = 5
MIG_EVERY_SECONDS = 30
LONG_INTERVAL_SECONDS = 2  # passes this far apart read everything

CLOCKS = {"sm": pynvml.NVML_CLOCK_SM, "memory": pynvml.NVML_CLOCK_MEM}
# By reason: the fields that count its nanoseconds in any driver, then its policy for GetViolationStatus.
# Ids are written out because they are the driver's, and older bindings lack their names.
THROTTLE_COUNTERS: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    "power_cap": ((74,), (0,)),
    "thermal": ((75,), (1,)),
    "hardware_thermal": ((), ()),
    "power_brake": ((), ()),
}
ECC_COUNTERS = {"corrected": (0, 3), "uncorrected": (1, 4)}  # error type and field
POWER_FIELDS = (185, 186)
POWER_LIMIT_FIELD = 190
ENERGY_FIELD = 83
REMAPPED_ROW_FIELDS = (142, 143, 144, 145)
RECOVERY_ACTION_FIELD = 230
MEMORY_TEMPERATURE_FIELD = 82
PCIE_REPLAY_FIELD = 94


class GpuSampler:
    """Needs `pynvml.nvmlInit()` first. Any method may raise GpuLost or DriverGone, hang, or crash."""

    def __init__(self, index: int, on_identity: Callable[[GpuIdentity], None] = lambda _: None) -> None:
        self.handle = Query(lambda: pynvml.nvmlDeviceGetHandleByIndex(index)).read()
        uuid = None if self.handle is None else Query(partial(text, self._call("GetUUID"))).read()
        if not uuid:
            raise GpuLost("NVML does not identify it")
        self.identity = GpuIdentity(uuid, index)
        on_identity(self.identity)
        self._declare_queries()
        self._declare_driver_queries()
        self.check()
        self._describe()
        on_identity(self.identity)
        self._links = Links(self.handle)
        self._link_errors = LinkErrors(self.handle)
        self._gpm = gpm.Gpm(self.handle)
        self._gpm.read()
        self._passes = 0
        self._sampled_at = time.monotonic()

    def check(self) -> None:
        """Raises unless the GPU answers. A lost one may say only "unknown error", but to everything."""
        vital = (self._utilization, self._memory, self._temperature, self._power)
        answers = [query.read() for query in vital]
        if all(answer is None for answer in answers) and any(query.failed for query in vital):
            raise GpuLost("every reading fails")
        self._vitals: list[Any] = answers

    def sample(self, rejected: Counter[str]) -> GpuReading:
        """One pass. Implausible values are counted in `rejected`."""
        self.check()
        self._describe()
        utilization, memory, celsius, milliwatts = self._vitals
        activity = self._gpm.read()
        dram_percent = activity.get(gpm.DRAM)
        # An empty answer from a working GPM is a passing gap, which must not swap in another measure.
        if dram_percent is None and utilization and (activity or not self._gpm.available):
            dram_percent = utilization.memory
        now = time.monotonic()
        overdue = now - self._sampled_at >= LONG_INTERVAL_SECONDS
        energy_due, errors_due, throttle_due, processes_due, rest_due = (
            overdue or turn == self._passes % SLOW_EVERY_PASSES for turn in range(SLOW_EVERY_PASSES)
        )
        self._passes, self._sampled_at = self._passes + 1, now
        link_rates = self._links.read(activity)
        raw = RawSample(
            utilization_percent=utilization.gpu if utilization else None,
            sm_percent=activity.get(gpm.SM),
            tensor_percent=activity.get(gpm.TENSOR),
            dram_percent=dram_percent,
            engine_percent=activity.get(gpm.ENGINE),
            memory_busy_percent=utilization.memory if utilization else None,
            encoder_percent=self._encoder.read(rest_due),
            decoder_percent=self._decoder.read(rest_due),
            memory_used_and_total=(memory.used, memory.total) if memory else None,
            memory_reserved=getattr(memory, "reserved", None),
            memory_celsius=self._memory_temperature.read(rest_due),
            pcie_replays=self._pcie_replays.read(rest_due),
            pcie_link={key: query.read(rest_due) for key, query in self._pcie_link.items()},
            nvlinks_up=self._links.nvlinks_up,
            celsius=celsius,
            milliwatts=milliwatts,
            limit_milliwatts=self._power_limit.read(rest_due),
            millijoules=self._energy.read(energy_due),
            megahertz={name: query.read() for name, query in self._clocks.items()},
            max_megahertz={"sm": self._max_clock.read(refresh=False)},
            throttle_mask=self._throttle_mask.read(),
            throttle_nanoseconds={
                reason: query.read(throttle_due) for reason, query in self._throttle_time.items()
            },
            bytes_per_second=link_rates,
            nvlink_errors=self._link_errors.read(NVLINK[0] in link_rates, errors_due),
            ecc_errors={kind: query.read(errors_due) for kind, query in self._ecc.items()},
            remapped_rows=self._remapped_rows.read(errors_due),
            recovery_action=self._recovery_action.read(errors_due),
            process_bytes=self._processes.read(processes_due) or {},
        )
        return to_reading(self.identity, raw, rejected, source="nvml")

    def close(self) -> None:
        self._gpm.close()

    def _call(self, name: str, *arguments: object) -> Callable[[], Any]:
        """Looks the function up when it is called, where the guard sees a binding that lacks it."""
        name = f"nvmlDevice{name}"
        return lambda: getattr(pynvml, name)(self.handle, *arguments)

    def _field(self, field_id: int) -> Callable[[], Any]:
        return partial(field_value, self.handle, field_id)

    def _violation_time(self, policy: int) -> Callable[[], Any]:
        return lambda: pynvml.nvmlDeviceGetViolationStatus(self.handle, policy).violationTime

    def _describe(self) -> None:
        """What cannot change is asked for only until it is known."""
        details: dict[str, Any] = {name: query.read(refresh=False) for name, query in self._details.items()}
        details["mig_slices"] = self._mig_slices.read() or ()
        if any(getattr(self.identity, name) != value for name, value in details.items()):
            driver, self.identity = self.identity.driver, replace(self.identity, **details)
            if self.identity.driver != driver:
                self._declare_driver_queries()

    def _declare_queries(self) -> None:
        call, field, handle = self._call, self._field, self.handle
        self._details: dict[str, Query[Any]] = {
            "model": Query(partial(text, call("GetName"))),
            "driver": Query(partial(text, pynvml.nvmlSystemGetDriverVersion)),
            "pci_bus_id": Query(partial(text, lambda: pynvml.nvmlDeviceGetPciInfo(handle).busId)),
            "minor_number": Query(call("GetMinorNumber")),
        }
        self._utilization = Query(call("GetUtilizationRates"))
        self._memory = Query(
            lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2), call("GetMemoryInfo")
        )
        self._encoder = Query(lambda: pynvml.nvmlDeviceGetEncoderUtilization(handle)[0])
        self._decoder = Query(lambda: pynvml.nvmlDeviceGetDecoderUtilization(handle)[0])
        self._memory_temperature = Query(field(MEMORY_TEMPERATURE_FIELD))
        self._pcie_replays = Query(call("GetPcieReplayCounter"), field(PCIE_REPLAY_FIELD))
        self._pcie_link = {
            "lanes": Query(call("GetCurrPcieLinkWidth")),
            "most_lanes": Query(call("GetMaxPcieLinkWidth")),
            "generation": Query(call("GetCurrPcieLinkGeneration")),
        }
        self._mig_slices = Query(partial(mig_slices, handle), every_seconds=MIG_EVERY_SECONDS)
        sensor = pynvml.NVML_TEMPERATURE_GPU
        self._temperature = Query(call("GetTemperatureV", sensor), call("GetTemperature", sensor))
        self._power = Query(call("GetPowerUsage"), *map(field, POWER_FIELDS))
        self._power_limit = Query(
            call("GetEnforcedPowerLimit"), field(POWER_LIMIT_FIELD), call("GetPowerManagementLimit")
        )
        self._energy = Query(call("GetTotalEnergyConsumption"), field(ENERGY_FIELD))
        self._clocks = {name: Query(call("GetClockInfo", clock)) for name, clock in CLOCKS.items()}
        self._max_clock = Query(call("GetMaxClockInfo", CLOCKS["sm"]))
        self._throttle_mask = Query(
            call("GetCurrentClocksEventReasons"), call("GetCurrentClocksThrottleReasons")
        )
        self._ecc = {
            kind: Query(call("GetTotalEccErrors", error_type, pynvml.NVML_VOLATILE_ECC), field(field_id))
            for kind, (error_type, field_id) in ECC_COUNTERS.items()
        }
        self._remapped_rows = Query(
            call("GetRemappedRows"), lambda: tuple(field_value(handle, row) for row in REMAPPED_ROW_FIELDS)
        )
        self._recovery_action = Query(field(RECOVERY_ACTION_FIELD))

    def _declare_driver_queries(self) -> None:
        """Declared again once the driver's version is known."""
        version = version_of(self.identity.driver)
        newest = slowdown_fields(version)
        self._throttle_time = {
            reason: Query(
                *([self._field(newest[reason])] if reason in newest else []),
                *map(self._field, fields),
                *map(self._violation_time, policies),
            )
            for reason, (fields, policies) in THROTTLE_COUNTERS.items()
        }
        self._processes = process_query(self.handle, version)
