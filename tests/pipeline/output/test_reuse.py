"""Reuse through real parts, with no Ray: whatever was stored, the result must be that of a fresh run."""

import json

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import pipeline
from pipeline.output.manifest import Manifest, encode_schema
from pipeline.output.parts import Footer, encode_part, output_rows, part_name
from pipeline.output.reuse import StoredScoreReader, reusable_recipes
from pipeline.output.units import Unit
from pipeline.settings.scoring import ScoreSettings
from pipeline.storage.path import StoragePath
from tars_model.classifiers.tagger import Tagger
from tests.tiny import WORDS, assert_same_rows, toy_rows

TEXTS = pa.array([None, "goal " * 99, *toy_rows(18)["text"]])
CARRIED = pa.table({"id": [7] * len(TEXTS)})
MANY = [f"{first} {second}" for first in WORDS for second in WORDS][:301]


@pytest.fixture(scope="module")
def run(tmp_path_factory, nli_model, dual_model):
    """Gives the rows and the pairs computed, after an earlier run with other settings if there is one."""
    part, loaded = StoragePath.of(tmp_path_factory.mktemp("parts")) / part_name(Unit(0, 0, len(TEXTS))), {}

    def score(now, earlier=None, start=0):
        models = {"model": nli_model, "shortlist_model": now.get("shortlist") and dual_model}
        chosen = ScoreSettings.gather(inputs="a", output="b", **models | now)
        scorer = chosen.scorer()
        classifier = loaded.setdefault((chosen.model, chosen.shortlist), scorer.classifier("cpu", threads=1))
        tagger = Tagger(classifier, classifier.encode_catalog(scorer.catalog), scorer.rule)
        recipe = scorer.recipe(chosen.row_options("id"))
        recipe.carried_schema = encode_schema(CARRIED.schema)
        reusable = None
        if earlier:
            reader = StoredScoreReader(
                reusable_recipes(Manifest(**dict(recipe), earlier=[earlier]), None), recipe, tagger.decider
            )
            reusable = reader.read(Unit(0, start, len(TEXTS)), "c", [part])
        [chunk] = tagger.tag(TEXTS[start:], chosen.layout, reusable)
        piece = output_rows(CARRIED[start:], chunk)
        footer = Footer(recipe=recipe.fingerprint, content="c", input="a")
        part.write(encode_part(recipe.output_schema, [piece], footer)[0])
        return piece, recipe

    def both(before, now, start=0):
        reused, _ = score(now, score(before)[1], start)
        fresh, _ = score(now, start=start)
        assert_same_rows(reused.table, fresh.table)
        return reused.tally.pairs

    return both


@st.composite
def runs(draw):
    words = draw(st.lists(st.sampled_from(WORDS[:9]), min_size=1, unique=True))
    has_tasks, prefix = draw(st.booleans()), draw(st.sampled_from(["", "renamed "]))
    labels = [
        {"id": prefix + word, "name": word, "threshold": draw(st.sampled_from([None, None, 0.2, 0.8]))}
        | ({"task": draw(st.sampled_from("ab"))} if has_tasks else {})
        for word in words
    ]
    return {
        "labels": labels,
        "multi_label": draw(st.booleans()),
        "threshold": draw(st.sampled_from([None, 0, 0.3, 0.7])),
        "top_k": draw(st.sampled_from([None, 1, 3])),
        "shortlist": draw(st.sampled_from([None, None, 2, 4])),
        "layout": draw(st.sampled_from(["documents", "pairs"])),
    }


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(runs(), runs(), st.sampled_from([0, 5]))
@example({"labels": WORDS[:9], "top_k": 2}, {"labels": WORDS[3:9], "top_k": 2}, 0)
def test_reuse_equals_a_fresh_run(run, before, now, start):
    run(before, now, start)


@pytest.mark.parametrize(
    ("before", "change", "pairs_each"),
    [
        ({"labels": WORDS[:14]}, {"labels": WORDS[:15]}, 1),
        ({"labels": MANY[:300]}, {"labels": MANY}, 1),
        ({"labels": MANY[:300], "layout": "pairs"}, {"labels": MANY[::-1], "layout": "documents"}, 1),
        ({"labels": {"a": "goal", "b": "soup"}}, {"labels": {"c": "goal", "b": "moon"}}, 1),
        ({"labels": WORDS[:14]}, {"labels": WORDS[2:9]}, 0),
        ({"labels": MANY}, {"threshold": 0.6}, 0),
        ({"labels": WORDS, "multi_label": True}, {"threshold": 0.1}, 0),
        ({"labels": WORDS, "shortlist": 4, "top_k": 2}, {"threshold": 0.6}, 0),
        ({"labels": WORDS, "shortlist": 2}, {"shortlist": 4}, 2),
    ],
)
def test_only_what_is_stored_cannot_decide_is_computed(run, before, change, pairs_each):
    assert run(before, before | change) == pairs_each * (len(TEXTS) - 1)


def test_a_file_that_is_now_read_as_other_rows_is_scored_afresh(tmp_path, dual_model):
    def pairs(output, **options):
        return pipeline.score(toy_rows(5), "a,b", tmp_path / output, model=dual_model, track=False, **options).pairs

    assert pairs("old") == 10
    assert pairs("same", reuse=tmp_path / "old") == 0
    manifest = json.loads((tmp_path / "old/_manifest.json").read_text())
    manifest["inputs"][0]["rows"] += 1
    (tmp_path / "old/_manifest.json").write_text(json.dumps(manifest))
    assert pairs("other", reuse=tmp_path / "old") == 10


def test_a_dual_model_reuses_too(run, dual_model):
    before = {"labels": WORDS[:5], "model": dual_model}
    assert [run(before, before | change) for change in ({"threshold": 0.9}, {"labels": WORDS[:6]})] == [0, 19]
