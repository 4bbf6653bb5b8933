"""Draw the groups of `tars discover` as a map of circles, on a page that lists each group's phrases and texts."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pipeline.reports.page import render_template

WIDTH = 1100
# The map is higher for many groups, so that their names stay legible.
LEAST_HEIGHT = 520
HEIGHT_PER_GROUP = 7
# The share of the map that the circles cover.
COVERED = 0.5
SMALLEST_RADIUS = 16
GAP = 4
SEPARATING_ROUNDS = 300
CHARACTERS_IN_A_LINE = 15
# A letter is about this wide, as a share of the font's size.
LETTER_WIDTH = 0.58


@dataclass(frozen=True)
class NamedGroup:
    """A group as its row of the sheet has it."""

    group: int
    label: str
    name: str
    status: str
    share: float
    phrases: list[str]
    texts: list[str]


class Circle(NamedTuple):
    """A group's place on the map, and its caption."""

    group: NamedGroup
    x: float
    y: float
    radius: float
    lines: list[str]
    font_size: float


def render_map(title: str, result: Mapping[str, Any], centroids: Sequence[np.ndarray]) -> str:
    """Return the page's HTML. `result` has the fields of the command's result, and `centroids` one for each group."""
    groups = result["groups"]
    size_2 = np.array([WIDTH, max(LEAST_HEIGHT, HEIGHT_PER_GROUP * len(groups))])
    radii_K = np.sqrt(COVERED * size_2.prod() * np.array([group.share for group in groups]) / np.pi)
    radii_K = (radii_K * min(1, 0.35 * size_2.min() / radii_K.max())).clip(SMALLEST_RADIUS)
    places_K2 = _separated(_projected(np.stack(centroids)) * size_2, radii_K, size_2)
    circles = [_circle(*each) for each in zip(groups, places_K2.tolist(), radii_K.tolist(), strict=True)]
    return render_template("map.html.jinja", title=title, result=result, circles=circles, size=size_2.tolist())


def _projected(centroids_KD: np.ndarray) -> np.ndarray:
    """Return a point in the unit square for each centroid, by t-SNE, so that alike groups are neighbours."""
    from sklearn.manifold import TSNE  # it takes a while to import

    perplexity = min(8, (len(centroids_KD) - 1) / 2)
    points_K2 = np.random.default_rng(0).normal(0, 1e-4, (len(centroids_KD), 2))
    if perplexity >= 1:
        points_K2 = TSNE(perplexity=perplexity, init=points_K2, method="exact").fit_transform(centroids_KD)
    # Ranks spread the points over the whole map, and no outlier squeezes the others into a corner.
    return (points_K2.argsort(0).argsort(0) + 0.5) / len(points_K2)


def _separated(places_K2: np.ndarray, radii_K: np.ndarray, size_2: np.ndarray) -> np.ndarray:
    """Push the circles apart until none overlaps another or the map's edge."""
    margins_K1 = radii_K[:, None] + GAP
    for _ in range(SEPARATING_ROUNDS):
        offsets_KK2 = places_K2[:, None] - places_K2
        distances_KK = np.linalg.norm(offsets_KK2, axis=2).clip(1e-6)
        overlaps_KK = (margins_K1 + radii_K - distances_KK).clip(0)
        pushes_K2 = (offsets_KK2 * (overlaps_KK / distances_KK / 2)[:, :, None]).sum(1)
        places_K2 = (places_K2 + pushes_K2).clip(margins_K1, size_2 - margins_K1)
    return places_K2


def _circle(group: NamedGroup, place: list[float], radius: float) -> Circle:
    caption = group.phrases[0] if group.phrases else group.name
    lines = textwrap.wrap(caption, CHARACTERS_IN_A_LINE, max_lines=3, placeholder="…") or [str(group.group)]
    font_size = min(18, 1.75 * radius / (LETTER_WIDTH * max(map(len, lines))), 1.2 * radius / len(lines))
    return Circle(group, round(place[0], 1), round(place[1], 1), round(radius, 1), lines, round(font_size, 1))
