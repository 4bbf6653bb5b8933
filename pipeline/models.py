"""From a model reference to a checkpoint on this machine. An alias or a Hub branch is resolved once, here."""

from dataclasses import dataclass, replace

from pipeline.output.manifest import ModelRecord
from tars_model.checkpoints.checkpoint import Checkpoint

REGISTRY_SCHEME = "models:/"


@dataclass(frozen=True)
class Model:
    checkpoint: Checkpoint
    registered_name: str | None = None
    version: int | None = None

    @classmethod
    def resolve(cls, reference: str) -> "Model":
        if not reference.startswith(REGISTRY_SCHEME):
            return cls(Checkpoint.open(reference))
        from pipeline.tracking.registry import fetch_version

        name, version, folder = fetch_version(reference)
        return cls(replace(Checkpoint.open(folder), name=reference), name, version)

    @property
    def record(self) -> ModelRecord:
        checkpoint = self.checkpoint
        return ModelRecord(
            name=checkpoint.name,
            kind=checkpoint.card.kind,
            fingerprint=checkpoint.fingerprint,
            revision=checkpoint.revision,
            registered_name=self.registered_name,
            version=self.version,
        )
