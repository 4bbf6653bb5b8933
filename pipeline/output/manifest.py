"""`_manifest.json`: what an output folder was made from, and so whether a run may add to it."""

from __future__ import annotations

import base64
import json
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from pipeline.corpus.files import InputFile, reading
from pipeline.settings.base import flag
from tars_model.errors import InputError, first_line, listing
from tars_model.fingerprints import fingerprint_file

FORMAT_VERSION = 1
START_AGAIN = "Use another --output, or --overwrite to score everything again."


class ModelRecord(BaseModel):
    name: str
    kind: str
    fingerprint: str
    revision: str | None = None
    registered_name: str | None = None
    version: int | None = None

    def __str__(self) -> str:
        return f"{self.name} (version {self.version})" if self.version else f"{self.name} ({self.fingerprint[:8]})"


class InputRecord(BaseModel):
    name: str
    size: int
    modified_ns: int
    rows: int
    fingerprint: str

    @classmethod
    def of(cls, file: InputFile) -> InputRecord:
        with reading(file.path):
            content = fingerprint_file(file.path)
        return cls(name=file.name, size=file.size, modified_ns=file.modified_ns, rows=file.rows, fingerprint=content)

    def describes(self, file: InputFile) -> bool:
        if (self.size, self.rows) != (file.size, file.rows):
            return False
        return self.modified_ns == file.modified_ns or self.fingerprint == InputRecord.of(file).fingerprint


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    model: ModelRecord
    shortlist_model: ModelRecord | None
    catalog_fingerprint: str
    settings_fingerprint: str
    settings: dict[str, Any]
    # Each device and dtype that has written parts. They differ by rounding only, so they may be mixed.
    runtimes: list[dict[str, str]] = []
    # The id and kept columns, as a serialised Arrow schema.
    carried_schema: str
    # A part is named after its file's place in this list, so files are only ever appended.
    inputs: list[InputRecord] = []
    catalog: list[dict[str, Any]]

    @classmethod
    def read(cls, path: Path) -> Manifest:
        try:
            stored = json.loads(path.read_text(encoding="utf-8"))
            if stored["format_version"] <= FORMAT_VERSION:
                return cls.model_validate(stored)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is damaged ({first_line(error)}). {START_AGAIN}") from error
        raise InputError(f"{path} has format version {stored['format_version']}. Upgrade tars-pipeline to use it.")

    @property
    def carried(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self.carried_schema)))

    def changes(self, new: Manifest) -> list[str]:
        """What would make the new run's rows differ from these."""
        found = []
        for role, before, now in [
            ("model", self.model, new.model),
            ("shortlist model", self.shortlist_model, new.shortlist_model),
        ]:
            if before and now and before.fingerprint != now.fingerprint:
                found.append(f"the {role} was {before} and is now {now}")
        if self.catalog_fingerprint != new.catalog_fingerprint:
            found.append(f"the label catalog changed ({_catalog_changes(self.catalog, new.catalog)})")
        return found + [
            f"{flag(name)} was {self.settings.get(name)!r} and is now {value!r}"
            for name, value in new.settings.items()
            if self.settings.get(name) != value
        ]


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def _catalog_changes(before: list[dict[str, Any]], now: list[dict[str, Any]]) -> str:
    old, new = ({label["id"]: label for label in labels} for labels in (before, now))
    kinds = {
        "added": [id_ for id_ in new if id_ not in old],
        "removed": [id_ for id_ in old if id_ not in new],
        "edited": [id_ for id_ in new if id_ in old and old[id_] != new[id_]],
    }
    return "; ".join(f"{kind} {listing(ids, 5)}" for kind, ids in kinds.items() if ids)
