"""A report that a notebook shows inline."""

import html as markup
import os
from dataclasses import dataclass

from stepwatch.report.build import report_of
from stepwatch.report.lookup import find_other, find_run
from stepwatch.runs.format import FOLDER_VARIABLE
from stepwatch.status.report import Report
from stepwatch.views.report import comparison, html, text


@dataclass(repr=False)
class Shown:
    report: Report
    changes: comparison.Comparison | None

    @classmethod
    def of(cls, run: str | None, against: str | None) -> "Shown":
        report = report_of(find_run(run or os.environ.get(FOLDER_VARIABLE)))
        other = against and report_of(find_other(against, report.run))
        return cls(report, comparison.compare(report, other) if other else None)

    def __repr__(self) -> str:
        return text.summary(self.report)

    def _repr_html_(self) -> str:
        """In a frame, which keeps its style from the notebook's."""
        page = markup.escape(html.render(self.report, self.changes))
        look = "width:100%;height:720px;border:0;resize:vertical"
        return f'<iframe title="stepwatch report" sandbox style="{look}" srcdoc="{page}"></iframe>'
