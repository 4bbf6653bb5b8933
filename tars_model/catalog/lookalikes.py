"""Finds labels that differ to a person but not to a model, such as two emoji that its vocabulary lacks."""

import logging
from collections.abc import Hashable, Sequence

from tars_model.catalog.labels import Catalog
from tars_model.errors import listing

MOST_GROUPS_NAMED = 10
log = logging.getLogger("tars")


def warn_of_lookalikes(model: str, catalog: Catalog, readings: Sequence[Hashable]) -> None:
    """Warn of labels that the model reads as the same. `readings` has what it sees of each label."""
    ids_by_reading: dict[Hashable, list[str]] = {}
    for id_, reading in zip(catalog.ids, readings, strict=True):
        ids_by_reading.setdefault(reading, []).append(id_)
    groups = [ids for ids in ids_by_reading.values() if len(ids) > 1]
    if not groups:
        return
    named = "; ".join(listing(ids, 5) for ids in groups[:MOST_GROUPS_NAMED])
    more = f"; and {len(groups) - MOST_GROUPS_NAMED:,} more such groups" if len(groups) > MOST_GROUPS_NAMED else ""
    log.warning(
        "%s reads these labels as the same, so they get equal scores on every text: %s%s. "
        "Give each a name of its own, in words.",
        model,
        named,
        more,
    )
