"""A report as one HTML file, which has no script and loads nothing."""

from stepwatch.report import axes, charts, wording
from stepwatch.report import comparison as comparing
from stepwatch.report.comparison import Comparison
from stepwatch.report.document import Report
from stepwatch.report.heat_map import heat_map
from stepwatch.report.masking import masked
from stepwatch.status import markup
from stepwatch.version import __version__

_PACKAGE = "stepwatch.report"


def render(report: Report, comparison: Comparison | None = None) -> str:
    report, comparison = masked(report), masked(comparison)
    style = markup.style(_PACKAGE, "report.css")
    templates = markup.templates(
        _PACKAGE, axes=axes, charts=charts, comparing=comparing, heat_map=heat_map, wording=wording
    )
    return templates.get_template("report.html").render(
        report=report,
        comparison=comparison,
        histories={history.job: history for history in report.history},
        axis=axes.TimeAxis(report.run.started, report.run.duration_seconds),
        style=style,
        policy=f"default-src 'none'; style-src {markup.policy_hash(style)}; img-src data:",
        version=__version__,
    )
