"""Draw charts as images that a page holds within itself. No text of the user's goes into one."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

BLUE = "#2a6fb0"
GREY = "#b4bcc6"
ORANGE = "#c75b12"
# They stay apart for readers who are colour-blind.
LINE_COLOURS = [BLUE, ORANGE, "#009e73", "#cc79a7", "#e6b400", "#1c2430"]
MOST_TICKS = 5
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tars",  # the same results give the same page
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def _axes(size: tuple[float, float] = (6.4, 2.8)) -> Any:
    return Figure(figsize=size, layout="constrained").subplots()


def _embedded(figure: Figure) -> str:
    if figure.axes[0].get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper left", ncols=3)
    figure.savefig(image := io.BytesIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


@rc_context(_STYLE)
def best_scores_chart(histogram: np.ndarray, before: np.ndarray | None) -> str:
    """Draw the histogram of the documents' best scores.

    It has a row for documents without a label and one for those with. `before` is an earlier output's, which is scaled
    to the same total.
    """
    without, labelled = histogram
    edges = np.linspace(0, 1, histogram.shape[1] + 1)
    axes = _axes()
    bars = {"x": edges[:-1], "width": edges[1], "align": "edge", "edgecolor": "white"}
    axes.bar(height=labelled, color=BLUE, label="got a label", **bars)
    if without.any():
        axes.bar(height=without, bottom=labelled, color=GREY, label="got none", **bars)
    if before is not None and before.any():
        axes.stairs(before.sum(0) * histogram.sum() / before.sum(), edges, color=ORANGE, lw=2, label="before, scaled")
    axes.set(xlim=(0, 1), ylim=(0, None), xlabel="A document's best score", ylabel="Documents")
    axes.yaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=StrMethodFormatter("{x:,.0f}"))
    return _embedded(axes.figure)


@rc_context(_STYLE)
def precision_chart(coverage: np.ndarray, precision: np.ndarray, now: tuple[float, float] | None) -> str:
    """Draw precision against coverage. `now` is the point that the present thresholds give."""
    axes = _axes()
    axes.plot(coverage, precision, color=BLUE, label="with one threshold for all labels", clip_on=False)
    if now:
        axes.plot(*now, "o", color=ORANGE, label="as decided here", clip_on=False)
    axes.set(xlim=(0, 1), ylim=(None, 1), xlabel="Coverage: documents that get a label", ylabel="Precision")
    axes.grid(alpha=0.25)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return _embedded(axes.figure)


@rc_context(_STYLE)
def trend_chart(periods: Sequence[str], lines: Sequence[Sequence[float]], grades: int = 0) -> str:
    """Draw shares over some periods, or else the mean of a scale that has so many `grades`."""
    axes = _axes((5.2, 2.3))
    for line, colour in zip(lines, LINE_COLOURS, strict=False):
        axes.plot(line, color=colour, marker="o", markersize=3, clip_on=False)
    ticks = range(0, len(periods), -(-len(periods) // MOST_TICKS))
    axes.set_xticks(ticks, [periods[tick] for tick in ticks])
    axes.grid(axis="y", alpha=0.25)
    if grades:
        axes.set(ylim=(1, max(2, grades)))
    else:
        axes.set(ylim=(0, None))
        axes.yaxis.set(major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=lambda y, _: f"{100 * y:g}%")
    return _embedded(axes.figure)
