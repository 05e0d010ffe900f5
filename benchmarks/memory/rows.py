"""The measured jobs, each beside its prediction."""

import csv
from dataclasses import dataclass
from pathlib import Path

from stepwatch.jobspec import JOB_KEYS, job_from_mapping
from stepwatch.model.memory import predict
from stepwatch.model.peak import Peak

FOLDER = Path(__file__).parent
HELD_OUT = ("mistral-7b", "qwen3-1.7b")
MEASURED_PYTORCH = "2.11"
H100_BYTES = 85_520_809_984


@dataclass(frozen=True)
class Row:
    cells: dict[str, str]
    peak: Peak

    @property
    def is_held_out(self) -> bool:
        return Path(self.cells["model"]).stem in HELD_OUT

    @property
    def measured(self) -> int:
        return int(self.cells["peak_allocated_bytes"])

    @property
    def error(self) -> float:
        return abs(self.peak.allocated_bytes / self.measured - 1)

    def phase_error(self, phase: str) -> float:
        return abs(self.peak.phase_bytes[phase] / int(self.cells[f"{phase}_peak_bytes"]) - 1)

    @property
    def range_holds(self) -> bool:
        return (
            self.peak.device_low_bytes <= int(self.cells["nvml_process_bytes"]) <= self.peak.device_high_bytes
        )


def job_keys(cells: dict[str, str]) -> dict[str, str]:
    return {
        key: value for key, value in cells.items() if value and key in JOB_KEYS and "parameters" not in key
    }


def load(name: str = "measured.csv") -> list[Row]:
    rows = []
    with (FOLDER / name).open() as file:
        for cells in csv.DictReader(file):
            keys = {**job_keys(cells), "pytorch_version": MEASURED_PYTORCH}
            peak = predict(job_from_mapping(keys, FOLDER).resolve()).peak
            assert peak is not None, cells["name"]
            rows.append(Row(cells, peak))
    return rows
