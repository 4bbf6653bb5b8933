"""What each step of learning from a corpus adds, with the encoder untrained, on the texts of a training split."""

from argparse import Namespace
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq

from benchmarks.adapting import OUT_OF_SCOPE, in_scope, made_uneven, true_labels
from benchmarks.common import add_dtype, load_test, parser, print_table
from pipeline.commands.adapt.check import LABELS_OFFERED, usual_questions
from tars_model import Classifier
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL
from tars_model.training import adaptation
from tars_model.training.coverage import typical_of_clusters

# With how many texts, and whether their labels are made uneven.
CORPORA = [("dbpedia14", 2000, False), ("banking77", 7700, False), ("clinc150", 7500, False), ("dbpedia14", 4000, True)]
# Each step, and the constants that turn it off.
WITHOUT = {
    "all steps": {},
    "no rounds of moving the centres": {"ROUNDS": 0},
    "no smoothing over neighbours": {"NEIGHBOURS": 0},
    "no vote of the neighbours": {"NEIGHBOURS_VOTE": 0},
    "no holding to shares": {"BALANCING_STEPS": 0},
    "equal shares always": {"NEARLY_EVEN": 100, "CLEARLY_UNEVEN": 101, "MANY_LABELS": 0},
}


def accuracies(given: Namespace, dataset: str, rows: int, is_uneven: bool) -> dict[str, float]:
    catalog = load_test(given.data, dataset)[1].without([OUT_OF_SCOPE])
    table = in_scope(pq.read_table(given.data / dataset / "train.parquet"), catalog)[:rows]
    table = made_uneven(table, catalog) if is_uneven else table
    true = np.array(true_labels(table, catalog))[:, 0]
    encoder = Classifier.load(DEFAULT_DUAL_MODEL, dtype=given.dtype)
    vectors = encoder.embed(table["text"])
    names = encoder.encode_catalog(catalog).labels
    closeness = adaptation.centred(vectors) @ adaptation.centred(names).T

    asked = typical_of_clusters(vectors, usual_questions(catalog), seed=0)
    offered = np.array(catalog.ids)[np.argsort(-closeness[asked])[:, :LABELS_OFFERED]]
    scores = Classifier.load(dtype=given.dtype).score(table["text"].take(asked), catalog, candidates=offered)
    odds = np.nan_to_num(scores.values / (1 - scores.values).clip(1e-7))
    evidence = adaptation.teacher_evidence(asked, odds / odds.sum(1, keepdims=True))

    def inferred(constants: dict[str, int], known: adaptation.Evidence) -> np.ndarray:
        with patch.multiple(adaptation, **constants) if constants else nullcontext():  # type: ignore[call-overload]
            neighbours = adaptation.neighbour_mean(adaptation.centred(vectors), len(catalog))
            return adaptation.infer_labels(vectors, names, neighbours, known)

    chances = {"names alone": vectors @ names.T, "names, centred": closeness}
    chances |= {step: inferred(constants, evidence) for step, constants in WITHOUT.items()}
    chances["no teacher"] = inferred({}, adaptation.Evidence(*(column[:0] for column in evidence)))
    return {step: float(np.mean(own.argmax(1) == true)) for step, own in chances.items()}


def main() -> None:
    arguments = parser(__doc__)
    add_dtype(arguments)
    given = arguments.parse_args()
    columns = [accuracies(given, *corpus) for corpus in CORPORA]
    headings = [f"{dataset}, uneven" if is_uneven else dataset for dataset, _, is_uneven in CORPORA]
    print_table(["Method", *headings], ([step, *(f"{100 * own[step]:.1f}" for own in columns)] for step in columns[0]))


if __name__ == "__main__":
    main()
