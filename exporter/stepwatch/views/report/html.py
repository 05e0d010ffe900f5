"""A report as one HTML file, which has no script and loads nothing."""

from stepwatch.status.report import Report
from stepwatch.version import __version__
from stepwatch.views import markup
from stepwatch.views.report import attempts, axes, charts, trials, wording
from stepwatch.views.report import comparison as comparing
from stepwatch.views.report.comparison import Comparison
from stepwatch.views.report.heat_map import heat_map
from stepwatch.views.report.masking import masked


def render(report: Report, comparison: Comparison | None = None) -> str:
    report, comparison = masked(report), masked(comparison)
    style = markup.style("report.css")
    templates = markup.templates(
        attempts=attempts,
        axes=axes,
        charts=charts,
        comparing=comparing,
        heat_map=heat_map,
        trials=trials,
        wording=wording,
    )
    return templates.get_template("report.html").render(
        report=report,
        comparison=comparison,
        histories={history.job: history for history in report.history},
        run_axis=axes.TimeAxis(report.run.started, report.run.duration_seconds, report.run.attempts),
        style=style,
        policy=f"default-src 'none'; style-src {markup.policy_hash(style)}; img-src data:",
        version=__version__,
    )
