"""The model that `score --adapt` and `tag(adapt=True)` learn on their way, and find again."""

from dataclasses import replace
from typing import Any

from pipeline.commands.adapt.sample import read_examples
from pipeline.models.scorer import Scorer
from pipeline.settings.scoring import ScoreSettings, TagSettings
from pipeline.settings.training import AdaptSettings
from pipeline.storage.path import StoragePath
from tars_model import Catalog
from tars_model.fingerprints import fingerprint_json

# Those that decide what is learnt, and those that only the learning needs as well.
_DECISIVE = {
    *("encoder", "template", "multi_label", "tree", "text_column", "shortlist", "shortlist_model"),
    *("long_text", "max_length", "text_prompt", "label_prompt"),
}
_SHARED = {"labels", "examples", "label_column", "none_label", "encoding", "threshold"}
_OF_THE_RUN = {"device", "dtype", "workers", "runner"}


def learning_settings(
    settings: ScoreSettings | TagSettings, catalog: Catalog, models: StoragePath, **own: Any
) -> AdaptSettings:
    """Its output is a folder in `models` that is named after what the user said."""
    shared = {name: getattr(settings, name) for name in _DECISIVE | _SHARED | _OF_THE_RUN}
    learning = AdaptSettings.model_construct(**shared, **own, teacher=settings.model)
    labels = sorted((label.id, label.name, label.task, label.description, label.parent) for label in catalog)
    examples = sorted(
        (each.text, sorted(catalog.ids[at] for at in each.labels)) for each in read_examples(learning, catalog)
    )
    key = fingerprint_json([settings.model, {name: shared[name] for name in _DECISIVE}, labels, examples])
    return learning.model_copy(update={"output": models / key[:16]})


def adapted_scorer(settings: ScoreSettings | TagSettings, model: str, catalog: Catalog) -> Scorer:
    """The template and the shortlist are the teacher's."""
    options = settings.scorer_options(model, settings.scores_kept)
    return Scorer.resolve(replace(options, template=None, shortlist=None), catalog)
