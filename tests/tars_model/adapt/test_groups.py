"""Groups, their phrases and their typical texts, on vectors and words whose topics are known."""

from collections import Counter

import numpy as np
import pytest

from tars_model.adapt.groups import find_groups, most_typical, usual_group_count
from tars_model.adapt.leftovers import largest_leftovers
from tars_model.adapt.phrases import Phrases
from tests.tiny import TOPICS, toy_rows

SIZES = [300, 120, 60, 30]


def uneven_clusters():
    generator = np.random.default_rng(0)
    true = generator.permutation(np.repeat(np.arange(len(SIZES)), SIZES))
    vectors = np.eye(24)[true] + generator.normal(0, 0.12, (len(true), 24))
    return [str(row) for row in range(len(true))], vectors.astype(np.float32), true


def test_uneven_clusters_come_back_whole_and_each_gives_a_typical_text():
    texts, vectors, true = uneven_clusters()
    groups = find_groups(texts, vectors, 4)
    assert [Counter(true[group.rows]) for group in groups] == [{label: size} for label, size in enumerate(SIZES)]
    assert min(group.coherence for group in groups) > 0.9
    assert true[most_typical(texts, vectors, 4)].tolist() == [0, 1, 2, 3]
    assert len(set(most_typical(texts, vectors, 505))) == 505


def test_groups_split_along_labels_that_cut_across_topics():
    texts, vectors, _ = uneven_clusters()
    tones = np.arange(len(texts)) % 2
    groups = find_groups(texts, vectors, 8, np.eye(2)[tones])
    assert all(len(set(tones[group.rows[:5]])) == 1 for group in groups)


def test_words_alone_find_the_topics_and_repeats_count_in_a_share():
    rows = toy_rows(45)
    counts = {text: 8 if label == "food" else 1 for text, label in zip(rows["text"], rows["label"], strict=True)}
    counts |= {"soup": 1, "moon": 1, "goal": 1}
    largest, *_ = largest_leftovers(counts, None, 0.5)
    assert largest.phrases[0].split()[0] in TOPICS["food"]
    assert largest.share == pytest.approx(0.4, abs=0.05)


def test_texts_that_embed_alike_and_share_no_word_make_one_group():
    texts = [f"{row}!" for row in range(20)]
    for vectors in (None, np.ones((20, 4), np.float32)):
        [group] = find_groups(texts, vectors, 5)
        assert (len(group.rows), group.phrases) == (20, [])


@pytest.mark.parametrize(
    ("own", "phrase"),
    [
        (["I can't book a restaurant http://t.co/a", "Book the restaurant http://t.co/b"], "book restaurant"),
        (["我想退款", "请退款吧"], "退款"),
        (["मुझे रिफंड दो", "रिफंड कब"], "रिफंड"),
    ],
)
def test_a_telling_phrase_is_whole_words_in_any_script(own, phrase):
    assert Phrases([*own, "something else", "other things"]).telling(np.arange(2), 3) == [phrase]


def test_the_usual_number_of_groups_follows_the_labels_and_a_tiny_corpus():
    assert [usual_group_count(labels, 9000) for labels in (0, 28, 58, 112, 5000)] == [40, 42, 87, 168, 500]
    assert usual_group_count(3, 24) == 3
