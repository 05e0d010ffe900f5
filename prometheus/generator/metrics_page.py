"""Prints the metrics page of the manual. `make docs` runs it."""

from stepwatch.daemon.metrics.exposition import SCOPES

_INTRODUCTION = """\
<!-- Generated from the declarations in exporter/stepwatch/daemon/metrics by `make docs`. -->
# Metrics

`/metrics` serves Prometheus text, or OpenMetrics when the `Accept` header asks for it.

- Units are base units, and ratios run from 0 to 1.
- What is unknown is absent, never 0 or NaN.
- GPU gauges are the latest sample. Rank gauges cover the last `window_seconds`; with no step in
  the window, the memory gauges show the highest figures of the attempt.
- A rank's counters run on through reconnects and restarts. Its series go `forget_after_seconds`
  after it ends.
- `gpu` is the GPU's UUID, except in the [DCGM series](#with-dcgm_compatible), where it is the index.
- `stage` is a rank's pipeline stage. It is left out with no pipeline, and for a rank that has not said.
- No label is named `job`, `instance`, `pod` or `namespace`: Prometheus sets those.
- The daemon's own CPU, memory and open files are the usual process series, under `stepwatch_process_`.
"""


def reference() -> str:
    lines = [_INTRODUCTION]
    for scope in SCOPES:
        lines.append(f"## {scope.title}\n")
        if scope.labels:
            lines.append(f"Every series has {_quoted(scope.labels)}.\n")
        lines.append("| metric | type | more labels | meaning |\n|---|---|---|---|")
        lines.extend(
            f"| `{scope.prefix}{family.name}` | {family.kind} | {_quoted(family.labels)} | {family.help} |"
            for family in scope.families
        )
        lines.append("")
    return "\n".join(lines)


def _quoted(labels: tuple[str, ...]) -> str:
    return ", ".join(f"`{label}`" for label in labels)


if __name__ == "__main__":
    print(reference(), end="")
