"""Draw charts as images that a page holds within itself. No text of the user's goes into one."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

BLUE = "#2a6fb0"
GREY = "#b4bcc6"
ORANGE = "#c75b12"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tars",  # the same results give the same page
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def _axes() -> Any:
    return Figure(figsize=(6.4, 2.8), layout="constrained").subplots()


def _embedded(figure: Figure) -> str:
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
