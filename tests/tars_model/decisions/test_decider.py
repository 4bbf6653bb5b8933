import numpy as np
import pyarrow as pa
import pytest

from pipeline.output.parts import output_rows
from tars_model import Catalog, DecisionRule, Label, Scores, Status
from tars_model.classifiers.tagger import decide_chunk
from tars_model.decisions.decider import Decider


def scores_of(catalog, rows, positions=None):
    values = np.array(rows, np.float32)
    return Scores(catalog, values, np.where(np.isnan(values[:, 0]), Status.EMPTY, Status.OK).astype(np.int8), positions)


def decide(catalog, rows, **rule):
    return Decider(catalog, DecisionRule(**rule)).decide(scores_of(catalog, rows)).to_pylist()


def test_a_tie_goes_to_the_smaller_id_whatever_the_order():
    assert decide(Catalog(["b", "c", "a"]), [[0.5, 0.5, 0.5]], top_k=1)[0]["scores"] == [{"label": "a", "score": 0.5}]


def test_a_winner_that_misses_its_threshold_leaves_no_label():
    [row] = decide(Catalog([Label("a", threshold=0.9), "b"]), [[0.8, 0.7]])
    assert (row["label"], row["score"], row["labels"], len(row["scores"])) == (None, None, [], 2)


def test_a_score_at_its_threshold_passes():
    assert decide(Catalog([Label("a", threshold=0.7), "b"]), [[0.7, 0.5]], multi_label=True)[0]["labels"] == ["a", "b"]


def test_an_unscored_text_keeps_its_row():
    rows = decide(Catalog(["a"]), [[np.nan], [0.25]])
    assert rows[0] == {"label": None, "score": None, "labels": [], "scores": [], "status": "empty"}
    assert rows[1]["score"] == 0.25


@pytest.mark.parametrize(("labels", "kept"), [(200, 200), (201, 20)])
def test_a_large_catalog_keeps_twenty_scores_and_every_label_that_passed(labels, kept):
    few, all_ = decide(
        Catalog(map(str, range(labels))), [[0.9] + [0.1] * (labels - 1), [0.9] * labels], multi_label=True
    )
    assert (len(few["scores"]), len(few["labels"])) == (kept, 1)
    assert (len(all_["scores"]), len(all_["labels"])) == (labels, labels)


@pytest.mark.parametrize("multi_label", [False, True])
def test_vectorised_decisions_match_a_plain_sort_behind_a_shortlist(multi_label):
    generator = np.random.default_rng(0)
    catalog = Catalog(map(str, generator.permutation(30)))
    positions = np.stack([generator.permutation(30)[:8] for _ in range(50)])
    scores = scores_of(catalog, generator.integers(0, 5, (50, 8)) / 4, positions)
    rows = Decider(catalog, DecisionRule(multi_label=multi_label, top_k=3)).decide(scores).to_pylist()
    for row, values, places in zip(rows, scores.values, positions, strict=True):
        ranked = sorted((-value, catalog.ids[location]) for value, location in zip(values, places, strict=True))
        kept = ranked[: max(3, len(row["labels"]))]
        assert row["scores"] == [{"label": id_, "score": -value} for value, id_ in kept]
        assert row["labels"] == ([id_ for value, id_ in ranked if -value >= 0.5] if multi_label else [ranked[0][1]])


def test_the_pairs_layout_loses_no_document_and_no_chosen_label():
    catalog = Catalog(["a", "b", "c"])
    scores = scores_of(catalog, [[0.5, 0.75, 0.25], [np.nan] * 3, [0.25, 0, 0]])
    rows, table = Decider(catalog, DecisionRule(multi_label=True, top_k=1)).decide_pairs(scores)
    assert rows.tolist() == [0, 0, 1, 2]
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        ("b", 0.75, True, "ok"),
        ("a", 0.5, True, "ok"),
        (None, None, False, "empty"),
        ("a", 0.25, False, "ok"),
    ]


@pytest.mark.parametrize("layout", ["documents", "pairs"])
def test_scored_documents_that_get_no_label_are_counted(layout):
    scores = scores_of(Catalog(["a", "b"]), [[0.9, 0.8], [0.1, 0.2], [np.nan] * 2, [0.3, 0.1]])
    decider = Decider(scores.catalog, DecisionRule(multi_label=True))
    assert output_rows(pa.table({"id": range(4)}), decide_chunk(decider, scores, layout)).tally.unlabelled == 2


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_chosen_labels_score_is_kept_even_below_the_best(multi_label):
    catalog = Catalog([*(Label(f"t{n:03}", task="topic") for n in range(1000)), Label("rude", "rude", 0.1, "tone")])
    values = [*np.linspace(0.4, 0.3, 1000), 0.25]
    [empty, row] = decide(catalog, [[np.nan] * 1001, values], multi_label=multi_label)
    assert (empty["scores"], row["label_tone"], len(row["scores"])) == ([], "rude", 21)
    assert row["scores"][-1] == {"label": "rude", "score": 0.25}
