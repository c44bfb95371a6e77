"""A finished report, as a page, as figures and as JSON."""

import html
import json
import math
import os
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from missdiff import wording
from missdiff._version import __version__
from missdiff.errors import MissDiffError, import_extra
from missdiff.evaluation.report.contents import Contents
from missdiff.evaluation.report.imputed import MOST_COPIES_SHOWN
from missdiff.evaluation.report.margins import MOST_PAIRED_COLUMNS
from missdiff.evaluation.report.synthetic_verdict import METRIC_NAMES
from missdiff.evaluation.report.verdict import reach_verdict
from missdiff.io.atomic import atomic_path
from missdiff.wording import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Report:
    """What `missdiff.report` returns. It holds numbers and no row, and shows itself in a notebook.

    Attributes:
        verdict: Its `headline`, its `status`, and the `findings` that it rests on.
        contents: The numbers, as `to_json` has them.
    """

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.verdict = reach_verdict(contents)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a .html file, or the numbers to a .json file."""
        self.check_path(path)
        with atomic_path(path) as scratch:
            text = json.dumps(self.to_json(), indent=1) if _is_json(path) else self.to_html()
            scratch.write_text(text, encoding="utf-8")

    @staticmethod
    def check_path(path: str | os.PathLike[str]) -> None:
        """Refuse now what `save` would refuse after the work: another format, or a page without its packages."""
        if Path(path).suffix.lower() in (".html", ".htm"):
            _require_extra()
        elif not _is_json(path):
            raise MissDiffError(f"Cannot write a report to {path}. End the name with .html, or .json for the numbers.")

    def to_json(self) -> dict[str, Any]:
        """The verdict and every number, as plain dictionaries and lists. A figure that is undefined is None."""
        text = json.dumps({"verdict": asdict(self.verdict)} | asdict(self.contents))
        return dict(json.loads(text, parse_constant=lambda _: None))

    def to_html(self) -> str:
        """One page that needs no other file, no network and no script."""
        return self._page

    @cached_property
    def figures(self) -> dict[str, "Figure"]:
        """The Matplotlib figures, by name. Changing one does not change the page."""
        _require_extra()
        from missdiff.evaluation.report import canvas, charts

        return {name: canvas.add_heading(draw(), name) for name, draw in charts.plan_charts(self.contents).items()}

    @cached_property
    def _page(self) -> str:
        _require_extra()
        import jinja2

        from missdiff.evaluation.report import canvas, charts

        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("missdiff.evaluation.report"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"percent": wording.percent, "counted": counted, "names": wording.names}
        environment.filters |= {"thousands": "{:,}".format, "figure": _figure, "worst_first": charts.worst_first}
        return environment.get_template("page.html").render(
            vars(self.contents),
            verdict=self.verdict,
            pictures={name: canvas.data_address(draw()) for name, draw in charts.plan_charts(self.contents).items()},
            metric_names=METRIC_NAMES,
            statuses={finding.topic: finding.status for finding in self.verdict.findings},
            most_charts=charts.MOST_COLUMN_CHARTS,
            most_copies=MOST_COPIES_SHOWN,
            most_paired=MOST_PAIRED_COLUMNS,
            version=__version__,
        )

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        # Without the base, a link within the page would load the notebook's address into that frame.
        page = html.escape(self._page.replace("<head>", '<head><base href="about:srcdoc">', 1))
        style = "width: 100%; height: 48rem; border: 0"
        return f'<iframe sandbox title="missdiff report" style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return str(self.verdict)


def _figure(number: float) -> str:
    """Four significant digits, or a whole number.

    >>> [_figure(number) for number in (0.01, 123.4, 12345.6, math.nan)]
    ['0.01000', '123.4', '12,346', '–']
    """
    return "–" if math.isnan(number) else f"{number:,.0f}" if 999.95 <= abs(number) < 1e9 else f"{number:#.4g}"


def _is_json(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".json"


def _require_extra() -> None:
    import_extra("jinja2", "report")
    import_extra("matplotlib", "report")
