"""The loader that `mlflow.pyfunc.load_model` calls. Registered models name this module, so it must keep its name."""

from pathlib import Path
from typing import Any

import pandas as pd

from tars_model import Catalog, Classifier, Label
from tars_model.checkpoints.card import CATALOG_FILE
from tars_model.decisions import RESULT_SCHEMA


class TarsPyfunc:
    def __init__(self, folder: Path) -> None:
        self.classifier = Classifier.load(folder)
        self.trained = Catalog.load(folder / CATALOG_FILE)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """An id that the model was trained with keeps its wording; any other is a new label."""
        params, known = params or {}, {label.id: label for label in self.trained}
        ids = [str(id_) for id_ in params.get("labels", ())]
        catalog = Catalog(known.get(id_) or Label(id_) for id_ in ids) if ids else self.trained
        # MLflow turns {"text": [...]} into a single cell that holds the list.
        texts = pd.DataFrame(model_input).iloc[:, 0].explode()
        rows = self.classifier.predict(
            texts.tolist(),
            catalog,
            template=params.get("template") or None,
            multi_label=bool(params.get("multi_label")),
        )
        return pd.DataFrame(rows, columns=RESULT_SCHEMA.names, index=texts.index)


def _load_pyfunc(data_path: str) -> TarsPyfunc:
    return TarsPyfunc(Path(data_path))
