"""The model that `score --adapt` and `tag(adapt=True)` learn on their way, and find again."""

from dataclasses import replace
from typing import Any

from pipeline.commands.adapt.cache import own_entries
from pipeline.commands.adapt.sample import read_examples
from pipeline.models.folder import RECORD_FILE, ModelFolder
from pipeline.models.language_model import PREFIX
from pipeline.models.model import Model
from pipeline.models.scorer import Scorer
from pipeline.settings.scoring import ScoreSettings, TagSettings
from pipeline.settings.training import NO_TEACHER, AdaptSettings
from pipeline.storage.errors import cleaning_up
from pipeline.storage.path import StoragePath
from tars_model import Catalog
from tars_model.fingerprints import fingerprint_json

# The settings that say where and how a run works, and not what it should learn. A threshold can change for nothing.
# What the catalog and the examples say is hashed in place of where they are.
_NOT_IN_THE_KEY = {
    *("inputs", "output", "overwrite", "storage", "vectors", "device", "dtype", "workers", "runner", "threshold"),
    *("labels", "examples", "label_column", "none_label", "encoding"),
}
_MODEL_SETTINGS = ("teacher", "encoder", "shortlist_model")
# Format 1 of the output folder named its model after these settings, defaults included.
_FORMAT_1_SETTINGS = {
    *("encoder", "template", "multi_label", "tree", "text_column", "shortlist", "shortlist_model"),
    *("long_text", "max_length", "text_prompt", "label_prompt"),
}


def learning_settings(settings: ScoreSettings | TagSettings, models: StoragePath, **own: Any) -> AdaptSettings:
    """Return the settings of the run that learns. Their output is the folder that holds the kept models."""
    return AdaptSettings.sharing(settings, teacher=settings.model, output=models, **own)


def taught_content(learning: AdaptSettings, catalog: Catalog) -> list[object]:
    """Return what the catalog and the examples say, in a form that does not depend on their order."""
    labels = sorted((label.id, label.name, label.task, label.description, label.parent) for label in catalog)
    examples = [(each.text, sorted(catalog.ids[at] for at in each.labels)) for each in read_examples(learning, catalog)]
    return [labels, sorted(examples)]


def model_name(learning: AdaptSettings, content: list[object]) -> str:
    """Return the hash of all that the user asked for. Defaults are no part of it, and models count by their content."""
    request = {
        name: value
        for name, value in learning
        if name not in _NOT_IN_THE_KEY and value != AdaptSettings.model_fields[name].default
    }
    for name in request.keys() & _MODEL_SETTINGS:
        if request[name] != NO_TEACHER and not request[name].startswith(PREFIX):
            request[name] = Model.resolve(request[name]).checkpoint.fingerprint
    return fingerprint_json([request, *content])[:16]


def format_1_model_name(learning: AdaptSettings, content: list[object]) -> str:
    """Return the name that the same command's model has in an output of format 1."""
    settings = {name: getattr(learning, name) for name in _FORMAT_1_SETTINGS}
    return fingerprint_json([learning.teacher, settings, *content])[:16]


def adapted_scorer(settings: ScoreSettings | TagSettings, model: str, catalog: Catalog) -> Scorer:
    """Return the scorer for an adapted model. The template and the shortlist are the teacher's, and do not apply."""
    options = settings.scorer_options(model, settings.scores_kept)
    return Scorer.resolve(replace(options, template=None, shortlist=None), catalog)


def delete_other_models(kept: StoragePath) -> None:
    """Delete the models that earlier runs kept beside this one, unless someone has put a file of their own in one."""
    with cleaning_up(kept.parent):
        for entry in own_entries(kept.parent):
            folder = entry.location
            if not entry.is_folder or folder == kept:
                continue
            ours = set(ModelFolder(folder).record().get("files", []))
            files = [inner.location for inner in folder.entries(recursive=True) if not inner.is_folder]
            names = [file.path.removeprefix(f"{folder.path}/") for file in files]
            # An older record names a subfolder in place of its files.
            if all(ours & {name, name.partition("/")[0]} for name in names):
                # The record goes last, so that a run which is stopped here can be finished.
                for name in sorted(names, key=RECORD_FILE.__eq__):
                    (folder / name).delete()
                folder.delete_folder()
