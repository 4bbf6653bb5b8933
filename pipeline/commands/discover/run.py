"""`tars discover`: sort a sample of the corpus into named groups, and write their sheet and their map."""

from __future__ import annotations

import time
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

from pipeline.commands.discover.grouping import Grouping, group_sample, prepare_embedder
from pipeline.commands.discover.naming import name_groups
from pipeline.commands.discover.sheet import check_labels_fit, encode_sheet, users_columns
from pipeline.inputs.catalogs import catalog_file
from pipeline.inputs.sources import name_inputs
from pipeline.models.language_model import PREFIX, LanguageModel
from pipeline.reports.group_map import NamedGroup, render_map
from pipeline.results import Result
from pipeline.settings.discovery import DiscoverSettings
from pipeline.storage.errors import reading_from
from pipeline.storage.recognition import GROUPS_SHEET
from pipeline.storage.result_files import check_result_file, write_result_file
from tars_model import InputError
from tars_model.adapt.group_labels import main_labels
from tars_model.catalog.sheet import KNOWN, NEW, NONE, TYPICAL_TEXTS, label_key

if TYPE_CHECKING:
    import pandas as pd

# A group that fits no label is worth one of its own if this share of its texts' neighbours is in it.
LEAST_COHERENCE = 0.5
# An encoder reads less than this, and so does a person.
MOST_TEXT_CHARACTERS = 2000


@dataclass(frozen=True, kw_only=True)
class DiscoverResult(Result):
    """The result of `tars discover`: the groups as the sheet has them, and the files that were written."""

    output: str
    report: str | None
    documents: int
    # How many distinct texts were sorted.
    sample: int
    groups: list[NamedGroup]
    # The labels that a group could have had, and none has.
    without_group: list[str]
    seconds: float

    def _by_label(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(map(asdict, self.groups)).set_index("group")

    def to_pandas(self) -> pd.DataFrame:
        """Return a row for each group."""
        return self._by_label()


def run_discovery(settings: DiscoverSettings) -> DiscoverResult:
    """Find and name the groups, and write them."""
    return discover_groups(settings)[0]


def discover_groups(settings: DiscoverSettings) -> tuple[DiscoverResult, Grouping]:
    """Run the command, and also return which texts are in each of the result's groups."""
    began = time.monotonic()
    _check_files(settings)
    namer = LanguageModel(settings.teacher.removeprefix(PREFIX), False) if settings.teacher.startswith(PREFIX) else None
    embedder = prepare_embedder(settings)
    check_labels_fit(embedder.lesson.catalog, settings)
    theirs = users_columns(settings)

    grouping = _in_sheet_order(group_sample(settings, embedder))
    groups = _described(grouping, name_groups(grouping, embedder, namer))
    embedder.cache.trim()
    catalog = grouping.catalog
    possible = [catalog.ids[position] for position in main_labels(catalog)] if catalog else []
    result = DiscoverResult(
        output=str(settings.output),
        report=str(settings.report) if settings.report else None,
        documents=embedder.lesson.documents,
        sample=len(grouping.texts),
        groups=groups,
        without_group=[id_ for id_ in possible if all(group.label != id_ for group in groups)],
        seconds=0,
    )
    _check_files(settings)  # someone may have saved a sheet there meanwhile
    write_result_file(settings.output, encode_sheet(groups, catalog, theirs, settings.output.name))
    if settings.report:
        centroids = [group.centroid_D for group in grouping.groups]
        title = f"Groups in {name_inputs(settings.inputs)}"
        write_result_file(settings.report, render_map(title, vars(result), centroids).encode())
    return replace(result, seconds=round(time.monotonic() - began, 3)), grouping


def _check_files(settings: DiscoverSettings) -> None:
    """Refuse a place for the sheet or the map where they would replace someone's work."""
    check_result_file(settings.output, GROUPS_SHEET, filter(None, [catalog_file(settings.labels)]))
    with reading_from(settings.output):
        entry = settings.output.entry()
    if entry and entry.size and not settings.overwrite:
        raise InputError(
            f"{settings.output} exists, and may hold someone's corrections. Name another --output, "
            "or replace it with --overwrite."
        )
    if settings.report:
        check_result_file(settings.report, "report")


def _in_sheet_order(grouping: Grouping) -> Grouping:
    """Put each label's groups together, in the catalog's order, and then the others. Larger ones come first."""
    positions = grouping.catalog.positions if grouping.catalog else {}

    def place(at: int) -> tuple[int, bool, float]:
        if label := grouping.labels[at]:
            return positions[label.id], False, -grouping.shares[at]
        return len(positions), grouping.groups[at].coherence < LEAST_COHERENCE, -grouping.shares[at]

    order = sorted(range(len(grouping.groups)), key=place)
    return replace(
        grouping,
        groups=[grouping.groups[at] for at in order],
        labels=[grouping.labels[at] for at in order],
        shares=[grouping.shares[at] for at in order],
    )


def _described(grouping: Grouping, phrases_of_groups: list[list[str]]) -> list[NamedGroup]:
    # `none` would deny the other tasks' labels too, or be a label itself. An empty label teaches nothing.
    catalog = grouping.catalog
    can_teach_none = not catalog or (len(catalog.tasks) == 1 and NONE not in map(label_key, catalog.ids))
    described = []
    for at, (group, label, phrases) in enumerate(zip(grouping.groups, grouping.labels, phrases_of_groups, strict=True)):
        name = phrases[0] if phrases else ""
        if label:
            status, id_ = KNOWN, label.id
        elif group.coherence >= LEAST_COHERENCE:
            status, id_ = NEW, name.replace(" ", "_")
        else:
            status, id_ = NONE, NONE if can_teach_none else ""
        if label and label.has_own_name:
            name = label.name
            # A name that is also the first phrase would be read as the group's, and not as the label's.
            phrases = [phrase for phrase in phrases if label_key(phrase) != label_key(name)]
        texts = [grouping.texts[row].strip()[:MOST_TEXT_CHARACTERS] for row in group.rows[:TYPICAL_TEXTS]]
        described.append(NamedGroup(at + 1, id_, name, status, grouping.shares[at], phrases, texts))
    return described
