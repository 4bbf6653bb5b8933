"""Register models in MLflow, fetch their versions, and move their aliases."""

from __future__ import annotations

import json
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.messages import without_password
from pipeline.tracking.store import ignoring, mlflow_client, tracking_uri
from tars_model.cache import cached_folder
from tars_model.checkpoints.card import CARD_FILE
from tars_model.errors import InputError, listing
from tars_model.fingerprints import fingerprint_json

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

MOST_REMEMBERED_HOLDERS = 200
_REFERENCE = re.compile(r"models:/(?P<name>[^/@]+)(@(?P<alias>[\w-]+)|/(?P<version>\d+))")


def register_run(client: MlflowClient, name: str, run_id: str, artifact: str) -> int:
    """Register a run's model and return its version, which is the same if it is registered again."""
    for known in client.search_model_versions(f"run_id = '{run_id}'"):
        if known.name == name:
            return int(known.version)
    with ignoring("RESOURCE_ALREADY_EXISTS"):
        client.create_registered_model(name)
    source = f"{client.get_run(run_id).info.artifact_uri}/{artifact}"
    return int(client.create_model_version(name, source, run_id).version)


def find_model(client: MlflowClient, name: str) -> RegisteredModel:
    """Return the registered model, or raise an error that lists the models that exist."""
    with ignoring("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
        return client.get_registered_model(name)
    known = listing(model.name for model in client.search_registered_models(max_results=50)) or "none"
    raise InputError(
        f"No model {name!r} is registered at {without_password(tracking_uri())} (its models: {known}). "
        "Check the name and MLFLOW_TRACKING_URI, or make one with `tars finetune --register`."
    )


def find_version(client: MlflowClient, name: str, number: int) -> ModelVersion | None:
    """Return a version of a registered model, or None if it does not exist."""
    with ignoring("RESOURCE_DOES_NOT_EXIST"):
        return client.get_model_version(name, str(number))
    return None


def source_tags(client: MlflowClient, name: str, number: int) -> dict[str, str]:
    """Return the tags of the run that made a version, or none if that run is gone."""
    version = find_version(client, name, number)
    if version and version.run_id:
        with ignoring("RESOURCE_DOES_NOT_EXIST"):
            return client.get_run(version.run_id).data.tags
    return {}


def holder_of(client: MlflowClient, name: str, alias: str) -> int | None:
    """Return the version that an alias points to, if any."""
    holder = find_model(client, name).aliases.get(alias)
    return None if holder is None else int(holder)


def fetch_version(reference: str) -> tuple[str, int, Path]:
    """Download `models:/NAME@ALIAS` or `models:/NAME/VERSION`, and return its name, version and cached folder."""
    match = _REFERENCE.fullmatch(reference)
    if match is None:
        raise InputError(f"{reference} names no version. Write models:/NAME@ALIAS or models:/NAME/VERSION.")
    name = match["name"]
    with mlflow_client() as client:
        model = find_model(client, name)
        number = match["version"] or model.aliases.get(match["alias"])
        if number is None:
            raise InputError(
                f"The model {name!r} has no alias {match['alias']!r} "
                f"(its aliases: {listing(model.aliases) or 'none'}). "
                f"Give one with `tars promote`, or use models:/{name}/VERSION."
            )
        found = find_version(client, name, int(number))
        if found is None:
            latest = max((int(known.version) for known in model.latest_versions or []), default="none")
            raise InputError(f"The model {name!r} has no version {number}. Its latest is {latest}.")

        def download(folder: Path) -> None:
            from mlflow.artifacts import download_artifacts

            with tempfile.TemporaryDirectory(dir=folder) as whole:
                source = client.get_model_version_download_uri(name, str(number))
                download_artifacts(source, dst_path=whole, tracking_uri=tracking_uri())
                card = next(Path(whole).rglob(CARD_FILE), None)
                if card is None:
                    raise InputError(f"{reference} is not a tars model. Register one with `tars finetune --register`.")
                for entry in card.parent.iterdir():
                    entry.rename(folder / entry.name)

        key = fingerprint_json([tracking_uri(), name, found.source, found.creation_timestamp])
        return name, int(number), cached_folder(f"model-{key}", download)


def past_holders(client: MlflowClient, name: str, alias: str) -> list[int]:
    """Return the versions that have held an alias, oldest first. MLflow has no such history, so a tag keeps it."""
    return json.loads(find_model(client, name).tags.get(_history_tag(alias), "[]"))


def move_alias(client: MlflowClient, name: str, alias: str, version: int, before: list[int]) -> None:
    """Point an alias at a version, and record `before` as the holders that a rollback returns to."""
    before = before[-MOST_REMEMBERED_HOLDERS:]
    stored = past_holders(client, name, alias)
    if len(before) >= len(stored):  # stored before the move, so that a kill cannot lose the previous holder
        client.set_registered_model_tag(name, _history_tag(alias), json.dumps(before))
    client.set_registered_model_alias(name, alias, str(version))
    client.set_registered_model_tag(name, _history_tag(alias), json.dumps([*before, version]))


def _history_tag(alias: str) -> str:
    return f"tars.holders.{alias}"
