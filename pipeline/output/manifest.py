"""The manifest records what an output folder was made from, which decides whether a run may add to it."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from pipeline.messages import flag
from pipeline.output.parts import Tally, part_name
from pipeline.output.units import Unit
from pipeline.storage.path import StoragePath
from tars_model import Catalog
from tars_model.decisions.layouts import layout_schema
from tars_model.errors import InputError, first_line, listing
from tars_model.fingerprints import fingerprint_json
from tars_model.tables.text_files import suffix_of

# Version 2 has the status `unreadable` and the settings `raw_text` and `model_rule`, which version 1 would misread.
FORMAT_VERSION = 2
MODELS_FOLDER = "_models"
START_AGAIN = "Use another --output, or --overwrite to score everything again."
# What a manifest means by leaving a setting out. Format version 1 read every text as it was stored, and labelled each.
UNSTATED_SETTINGS: dict[str, Any] = {"raw_text": True, "force_label": True}
# These settings are no flags. They follow from the model, the catalog and the other settings.
_DERIVED_SETTINGS = ("marks_unreadable", "model_rule")


class ModelRecord(BaseModel):
    """The identity of a model that scored, and where it came from."""

    name: str
    kind: str
    fingerprint: str
    revision: str | None = None
    registered_name: str | None = None
    version: int | None = None
    # The name of its downloaded copy under TARS_HOME.
    cache_entry: str | None = None
    # Settings such as max_length, where they differ from the model's own. They are part of its fingerprint.
    overrides: dict[str, str | int] | None = None

    @property
    def was_adapted(self) -> bool:
        """Whether `score --adapt` learnt the model, and keeps it in an output."""
        return f"/{MODELS_FOLDER}/" in self.name

    def __str__(self) -> str:
        which = f"version {self.version}" if self.version else self.fingerprint[:8]
        changes = "".join(f", with {flag(name)} {value!r}" for name, value in (self.overrides or {}).items())
        return f"{self.name} ({which}{changes})"


class InputRecord(BaseModel):
    """An input as the output last saw it."""

    # The number in the names of the file's parts.
    number: int
    name: str
    # Where it was last seen. In any other place, the file is known by its content alone.
    location: str = ""
    size: int
    modified_ns: int
    rows: int
    # A hash of the content, which is empty until some of the file is to be scored.
    fingerprint: str = ""
    # The file is gone, and the user has said that its rows stay.
    kept: bool = False
    # Why it was skipped partway through. It is not tried again until it changes.
    problem: str | None = None
    # The id of the Delta or Iceberg table that it is a file of.
    table: str = ""


class Snapshot(BaseModel):
    """The state of a Delta or Iceberg table that a run read."""

    table: str
    # The table's own id, since another table may have the same name.
    id: str
    # The path or name by which the table can be given as an input again.
    reference: str
    # Delta's version, Iceberg's snapshot id or a Hub dataset's commit. None for an Iceberg table that never had rows.
    version: int | str | None


class ScoringRecipe(BaseModel):
    """A recipe is everything that decides a part's rows, beside its documents."""

    model: ModelRecord
    shortlist_model: ModelRecord | None
    catalog_fingerprint: str
    settings_fingerprint: str
    settings: dict[str, Any]
    # The id and kept columns, as a serialised Arrow schema.
    carried_schema: str = ""
    catalog: list[dict[str, Any]]

    @property
    def fingerprint(self) -> str:
        """Return a hash of the recipe, which each part's footer records."""
        models = [model and model.fingerprint for model in (self.model, self.shortlist_model)]
        return fingerprint_json([*models, self.catalog_fingerprint, self.settings_fingerprint, self.carried_schema])

    @property
    def carried(self) -> pa.Schema:
        """Return the schema of the id and the kept columns."""
        return _decode_schema(self.carried_schema)

    @property
    def output_schema(self) -> pa.Schema:
        """Return the schema of the parts."""
        return pa.schema([*self.carried, *layout_schema(self.settings["layout"], Catalog.from_records(self.catalog))])

    def changes(self, new: ScoringRecipe) -> list[str]:
        """Describe each change that would make the new run's rows differ from these."""
        found = _model_change("model", self.model, new.model)
        found += _model_change("shortlist model", self.shortlist_model, new.shortlist_model)
        if self.catalog_fingerprint != new.catalog_fingerprint:
            found.append(f"the label catalog changed ({_catalog_changes(self.catalog, new.catalog)})")
        flags = [name for name in new.settings | self.settings if name not in _DERIVED_SETTINGS]
        found += self._setting_changes(new, *flags)
        return found or self._setting_changes(new, *_DERIVED_SETTINGS)

    def obstacles_to_reuse(self, new: ScoringRecipe) -> list[str]:
        """Describe each change that would give the same wording another score on the same document."""
        settings = self._setting_changes(new, "text_column", "long_text", "encoding", "dtype", "raw_text")
        return _model_change("model", self.model, new.model) + settings

    def _setting_changes(self, new: ScoringRecipe, *names: str) -> list[str]:
        before = UNSTATED_SETTINGS | self.settings
        now = UNSTATED_SETTINGS | new.settings
        return [
            f"{flag(name)} was {before.get(name)!r} and is now {now.get(name)!r}"
            for name in names
            if before.get(name) != now.get(name)
        ]


class Summary(BaseModel):
    """The counts of a finished output, which spare a later run the reading of every part."""

    # A hash of the parts' names, sizes and times. It is empty where some parts are of an earlier recipe.
    parts_fingerprint: str
    tally: Tally


class Manifest(ScoringRecipe):
    """The content of `_manifest.json`: the recipe, the inputs, and the state of the last run."""

    format_version: int = FORMAT_VERSION
    # A run began and has not come to its end.
    running: bool = False
    summary: Summary | None = None
    # Each device and dtype that has written parts. They differ by rounding only, so they may be mixed.
    runtimes: list[dict[str, str]] = []
    inputs: list[InputRecord] = []
    snapshots: list[Snapshot] = []
    # How the inputs spell the id column, where the settings spell it otherwise.
    id_spelling: str | None = None
    # The recipes of parts that are not yet up to date.
    earlier: list[ScoringRecipe] = []

    @classmethod
    def read(cls, path: StoragePath) -> Manifest:
        """Read a manifest of this format version or an earlier one."""
        text = path.read()
        try:
            stored = json.loads(text)
            if stored["format_version"] <= FORMAT_VERSION:
                return cls.model_validate(stored)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is damaged ({first_line(error)}). {START_AGAIN}") from error
        raise InputError(f"{path} has format version {stored['format_version']}. Upgrade tars-pipeline to use it.")

    @property
    def reads_text_by_line(self) -> bool | None:
        """Return whether each line of a `.txt` file is a document here, or None if there is no such file."""
        texts = [record for record in self.inputs if suffix_of(record.name) == ".txt"]
        if not texts:
            return None
        # A file that is read whole is one row, and has an id.
        lacks_ids = len(texts) == len(self.inputs) and self.settings["id_column"] is None
        return lacks_ids or any(record.rows != 1 for record in texts)

    @property
    def recipes(self) -> dict[str, ScoringRecipe]:
        """Return the current recipe and the earlier ones, by fingerprint."""
        own = ScoringRecipe(**{name: getattr(self, name) for name in ScoringRecipe.model_fields})
        return {recipe.fingerprint: recipe for recipe in [*self.earlier, own]}


def check_no_overlap(parts: Iterable[Unit], output: object) -> None:
    """Refuse an output in which two parts hold the same row."""
    for before, after in pairwise(sorted(parts)):
        if before.file == after.file and after.start < before.stop:
            raise InputError(f"{output} has rows twice, in {part_name(before)} and the next. {START_AGAIN}")


def encode_schema(schema: pa.Schema) -> str:
    """Return a schema as the text that a manifest stores."""
    return base64.b64encode(schema.serialize()).decode()


@lru_cache(8)
def _decode_schema(encoded: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))


def _model_change(role: str, before: ModelRecord | None, now: ModelRecord | None) -> list[str]:
    differs = before and now and before.fingerprint != now.fingerprint
    return [f"the {role} was {before} and is now {now}"] if differs else []


def _catalog_changes(before: list[dict[str, Any]], now: list[dict[str, Any]]) -> str:
    old, new = ({label["id"]: label for label in labels} for labels in (before, now))
    kinds = {
        "added": [id_ for id_ in new if id_ not in old],
        "removed": [id_ for id_ in old if id_ not in new],
        "edited": [id_ for id_ in new if id_ in old and old[id_] != new[id_]],
    }
    return "; ".join(f"{kind} {listing(ids, 5)}" for kind, ids in kinds.items() if ids)
