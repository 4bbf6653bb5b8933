"""The fast tokeniser against `tokenizers`."""

import string

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from tars_model import Classifier
from tars_model.tokens.tokeniser import FEWEST_FAST_TEXTS
from tars_model.tokens.wordpiece import FastWordPiece

LETTERS = string.ascii_letters + string.digits + "éßıσς"
PIECES = ["[UNK]", "goal", "##al", "ø", *string.punctuation, "中", *LETTERS, *(f"##{letter}" for letter in LETTERS)]


@pytest.fixture(scope="module", params=[True, False], ids=["uncased", "cased"])
def tokenisers(request):
    plain = Tokenizer(models.WordPiece({piece: id_ for id_, piece in enumerate(PIECES)}, unk_token="[UNK]"))
    plain.normalizer = normalizers.BertNormalizer(lowercase=request.param)
    plain.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return plain, FastWordPiece(plain)


@settings(deadline=None, max_examples=500)
@given(st.text("goalGOAL [].,'中文éÉßİΣσø\t\n\x0b\xa0\xad\u0301\u200b😀7"))
@example("a" * 101)
@example("a" * 60 + "\xad" + "a" * 60)
@example("[UNK] aø")
@example("b " + "a" * 101)
def test_a_text_that_it_takes_gets_the_same_ids(tokenisers, text):
    plain, fast = tokenisers
    if fast.can_encode(pa.array(["😀", "goal", text]).cast(pa.large_string())[1:])[1]:
        assert fast.encode([text]).flat().tolist() == plain.encode(text).ids


def test_it_takes_ordinary_text(tokenisers):
    texts = pa.array(["Goal, café.\n中", "goal 😀"])
    assert tokenisers[1].knows_ascii
    assert tokenisers[1].can_encode(texts).tolist() == [True, False]


@pytest.mark.parametrize("windows", [1, 64])
def test_a_mixed_batch_keeps_its_order_and_its_cuts(dual_model, windows):
    tokeniser = Classifier.load(dual_model).tokeniser
    texts = ["a b", "goal 😀 [SEP]", "", "a " * 100, "a " * 5000, "moon"] * FEWEST_FAST_TEXTS
    found = tokeniser.encode_array(pa.array(texts, pa.large_string()), windows)
    assert found.as_tuples()[-6:] == tokeniser.encode(texts[:6], windows).as_tuples()
