"""The look that all of a report's figures share. It is set on each, and not in Matplotlib's global settings."""

import base64
import io
import unicodedata
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.ticker import MaxNLocator

CARD, HALF = 3.4, 5.2
INK, FAINT, RULE = "#1f2933", "#5c6773", "#e3e7ec"
REAL, MADE, FILLED, ALERT = "#b6bec9", "#1d64d8", "#0b8a72", "#d9730d"
FONT_SIZE = 8.5
_INCHES_PER_LETTER = 0.068
_DOTS_PER_INCH = 168
_FALLBACK_FONTS = ("Noto Sans CJK JP", "PingFang SC", "Hiragino Sans", "Microsoft YaHei", "Arial Unicode MS")


@cache
def _fonts() -> list[str]:
    """Matplotlib's own font has no Chinese, Japanese or Korean."""
    installed = set(get_font_names())
    return ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)]


def plain(**style: Any) -> dict[str, Any]:
    """The properties of a text that is shown as it is typed: a $ starts no formula."""
    return {"parse_math": False, "usetex": False, "fontfamily": _fonts(), "fontsize": FONT_SIZE, "color": INK} | style


def shorten(text: str, most: int = 20) -> str:
    """One line of printable characters. The middle goes, since labels that share a start differ at the end."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def room_for(texts: Sequence[str]) -> float:
    """Inches for the longest of these labels. Measuring them would double the time to draw a figure."""
    return 0.18 + _INCHES_PER_LETTER * max((sum(map(_width, text)) for text in texts), default=0)


def _width(letter: str) -> float:
    return 1.7 if unicodedata.east_asian_width(letter) == "W" else 1.25 if letter.isupper() else 1


def new_axes(
    width: float, height: float, *, left: float, bottom: float, right: float = 0.15, columns: int = 1, **grid: Any
) -> tuple[Figure, list[Axes]]:
    """A figure with axes side by side. All lengths are in inches."""
    figure = Figure((width, height), facecolor="white")
    figure.set_layout_engine("none")
    margins = {"left": left / width, "right": 1 - right / width, "bottom": bottom / height}
    grid = margins | {"top": 1 - grid.pop("top", 0.1) / height} | grid
    all_axes = list(figure.subplots(1, columns, squeeze=False, gridspec_kw=grid)[0])
    for axes in all_axes:
        axes.set(facecolor="white", axisbelow=True)
        axes.spines[:].set_visible(False)
        axes.grid(False)
        axes.tick_params(length=0, labelsize=FONT_SIZE - 0.5, labelcolor=FAINT)
    return figure, all_axes


def label_axis(axis: Axis, positions: Sequence[float], labels: Sequence[str], **style: Any) -> None:
    axis.set_ticks(positions, labels, **plain(**style))


def percent_axis(axis: Axis, ticks: int = 4) -> None:
    axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axis.grid(True, color=RULE, linewidth=0.7)


def add_heading(figure: Figure, title: str) -> Figure:
    """Give a figure the title and the key that the page has as text, so that it can stand alone."""
    figure.set_figheight(figure.get_figheight() + 0.6)
    figure.set_layout_engine("constrained")
    figure.suptitle(shorten(title, 60), **plain(fontsize=10, fontweight="bold"))
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False, fontsize=7, labelcolor=INK)
    return figure


def data_address(figure: Figure) -> str:
    """The figure as a PNG inside a URL. Pixels can hold neither a script nor anything that is not seen."""
    png = io.BytesIO()
    with warnings.catch_warnings():
        # The page repeats each label as text, in the reader's fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(png, format="png", dpi=_DOTS_PER_INCH, facecolor="white", metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
