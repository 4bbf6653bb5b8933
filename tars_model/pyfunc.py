"""The loader that `mlflow.pyfunc.load_model` calls. Registered models name this module, so it must keep its name."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tars_model import Catalog, Classifier, InputError, Label
from tars_model.cache import CacheError, use_temporary_cache
from tars_model.checkpoints.card import CATALOG_FILE
from tars_model.checkpoints.foreign import read_json
from tars_model.decisions.decider import result_schema
from tars_model.errors import listing
from tars_model.texts import TEXT_COLUMN


class TarsPyfunc:
    """A model folder as MLflow serves it, with the catalog that it was trained on."""

    def __init__(self, folder: Path) -> None:
        self.classifier = Classifier.load(folder)
        self.trained = Catalog.from_records(read_json(folder / CATALOG_FILE))
        try:
            self.classifier.warm_up()
        except CacheError:  # a server's home is often read-only
            use_temporary_cache()
            self.classifier.warm_up()
        # A copy shares the loaded network, and spares concurrent requests a setting that changes.
        self.raw_classifier = copy(self.classifier)
        self.raw_classifier.raw_text = True

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Return a row of results for each text. In `labels`, a trained id keeps its wording, and any other is new."""
        params = params or {}
        catalog = self._catalog([str(id_) for id_ in params.get("labels", ())])
        texts = _texts_of(model_input)
        classifier = self.raw_classifier if params.get("raw_text") else self.classifier
        rows = classifier.predict(
            [_as_text(value) for value in texts],
            catalog,
            template=params.get("template") or None,
            multi_label=bool(params.get("multi_label")),
            force_label=bool(params.get("force_label")),
        )
        # In pandas' usual types a missing value is NaN, which MLflow would send as it is, though JSON has none.
        schema = result_schema(self.trained)
        lacking = dict.fromkeys(schema.names)  # the labels that were asked for may leave out a task
        rows = [lacking | {"path": row["labels"][:1]} | row for row in rows]  # roots alone are no tree, with no path
        frame = pd.DataFrame(rows, columns=schema.names, index=texts.index, dtype=object)
        return frame.astype({field.name: "Float64" for field in schema if field.type == "float32"})

    def _catalog(self, ids: list[str]) -> Catalog:
        """Return the catalog of these ids, with their ancestors in a tree, or the trained catalog if there are none."""
        trained = self.trained
        if not ids:
            return trained
        # The label that stated its task's type may not be among these.
        types = {label.task: label.task_type for label in trained if label.task_type}
        known = {label.id: replace(label, task_type=types.get(label.task)) for label in trained}
        positions = trained.with_ancestors(trained.positions[id_] for id_ in ids if id_ in known)
        implied = [trained.ids[position] for position in positions if trained.ids[position] not in ids]
        grades = {trained.ids[position]: position for members in trained.scales.values() for position in members}
        in_order = sorted([*ids, *implied], key=lambda id_: grades.get(id_, len(trained)))
        return Catalog(known.get(id_) or Label(id_) for id_ in in_order)


def _texts_of(request: Any) -> pd.Series:
    if isinstance(request, Mapping):
        request = {name: np.atleast_1d(np.asarray(values, object)) for name, values in request.items()}
    elif isinstance(request, str) or getattr(request, "ndim", None) == 0:
        request = [request]
    frame = pd.DataFrame(request)
    names = list(frame.columns)
    if not len(frame):
        return pd.Series([], dtype=object)
    if len(names) > 1 and names.count(TEXT_COLUMN) != 1:
        raise InputError(
            f"The request has the columns {listing(names)}, so it is not clear which holds the text. "
            f"Name one of them {TEXT_COLUMN!r}, or send it alone."
        )
    # Under an older signature, MLflow turns {"text": [...]} into a single cell that holds the list.
    return frame[names[0] if len(names) == 1 else TEXT_COLUMN].explode()


def _as_text(value: Any) -> Any:
    """Undo what MLflow does to a text: it wraps values in arrays, and reads digits in CSV as numbers."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item()
    return str(value) if isinstance(value, Number) and not pd.isna(value) else value


def _load_pyfunc(data_path: str) -> TarsPyfunc:
    return TarsPyfunc(Path(data_path))
