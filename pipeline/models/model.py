"""Resolve a model's name to a checkpoint on this machine. An alias or a Hub branch is resolved once, here."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from pipeline.models.copies import download_model
from pipeline.output.manifest import ModelRecord
from pipeline.storage.path import StoragePath, is_uri
from tars_model import Classifier, InputError
from tars_model.cache import cache_root
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.classifiers.kinds import kind_of
from tars_model.classifiers.overrides import ModelOverrides

REGISTRY_SCHEME = "models:/"


@dataclass(frozen=True)
class Model:
    """A checkpoint, with its kind and its place in the registry if it came from there."""

    checkpoint: Checkpoint
    # A field, so that unpickling it imports the kind's module on a worker.
    kind: type[Classifier] = field(init=False)
    registered_name: str | None = None
    version: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", kind_of(self.checkpoint))

    @classmethod
    def resolve(cls, reference: str) -> Model:
        """Find or download the model that a path, a URI, a Hub name or a `models:/` reference names."""
        if reference.startswith(REGISTRY_SCHEME):
            from pipeline.tracking.registry import fetch_version

            name, version, folder = fetch_version(reference)
            return cls(replace(Checkpoint.open(folder), name=reference), name, version)
        if is_uri(reference):
            location = StoragePath.of(reference)
            return cls(replace(Checkpoint.open(download_model(location)), name=str(location)))
        return cls(Checkpoint.open(reference.removeprefix("file://")))

    @classmethod
    def as_recorded(cls, record: ModelRecord, reference: str) -> Model:
        """Return the model that `reference` named when it was recorded. A cached copy needs no registry."""
        if record.name != (str(StoragePath.of(reference)) if is_uri(reference) else reference):
            return cls.resolve(reference)
        if record.cache_entry and (folder := cache_root() / record.cache_entry).is_dir():
            checkpoint = Checkpoint.open(folder)
        elif record.version:
            checkpoint = cls.resolve(f"{REGISTRY_SCHEME}{record.registered_name}/{record.version}").checkpoint
        else:
            pinned = f"{reference.split('@')[0]}@{record.revision}" if record.revision else reference
            checkpoint = cls.resolve(pinned).checkpoint
        return cls(replace(checkpoint, name=record.name), record.registered_name, record.version)

    def with_overrides(self, overrides: ModelOverrides) -> Model:
        """Return this model with the user's settings, such as prompts, in place of its own."""
        return replace(self, checkpoint=overrides.open(self.checkpoint))

    def require_embeddings(self, option: str) -> Model:
        """Return this model if it gives vectors, and otherwise raise an error that names the flag `option`."""
        if not self.kind.embeds_texts:
            raise InputError(
                f"{self.checkpoint.name} gives no vector for a text. Give {option} a sentence-transformers model, "
                "or one that was trained with --architecture dual."
            )
        return self

    @property
    def pinned(self) -> dict[str, Any]:
        """Return a reference that finds this very model again, from any folder and after an alias has moved."""
        checkpoint = self.checkpoint
        if self.version:
            reference = f"{REGISTRY_SCHEME}{self.registered_name}/{self.version}"
        elif checkpoint.revision:
            reference = f"{checkpoint.name.split('@')[0]}@{checkpoint.revision}"
        else:
            reference = checkpoint.name if is_uri(checkpoint.name) else str(checkpoint.folder)
        return {"reference": reference, "fingerprint": checkpoint.fingerprint, "overrides": checkpoint.overrides}

    @property
    def record(self) -> ModelRecord:
        """Return the description of this model that an output's manifest keeps."""
        checkpoint = self.checkpoint
        return ModelRecord(
            name=checkpoint.name,
            kind=checkpoint.card.kind,
            fingerprint=checkpoint.fingerprint,
            revision=checkpoint.revision,
            registered_name=self.registered_name,
            version=self.version,
            cache_entry=checkpoint.folder.name if checkpoint.folder.parent == cache_root() else None,
            overrides=checkpoint.overrides or None,
        )
