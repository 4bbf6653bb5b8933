import numpy as np
import pytest
import torch

import pipeline
from tars_model import Classifier, InputError
from tars_model.networks.attention import finish_layer
from tars_model.networks.split import CORRECTION_SCALE
from tests.tiny import LABELS, toy_rows


@pytest.fixture(scope="module")
def trained(tmp_path_factory, dual_model):
    output = tmp_path_factory.mktemp("split") / "model"
    options = {"model": dual_model, "architecture": "split", "register": "split"}
    return pipeline.finetune(toy_rows(60), LABELS, output, **options)


def test_it_trains_registers_and_scores_like_any_other(trained):
    assert trained.architecture == "split"
    assert pipeline.evaluate(toy_rows(60, seed=1), LABELS, model="models:/split/1").accuracy > 0.9


def test_a_score_depends_on_its_label_and_text_alone(trained):
    classifier = Classifier.load(trained.output)
    together = np.asarray(classifier.score(["goal", "the new soup is about bread today"], [*LABELS, "new moon today"]))
    np.testing.assert_allclose(classifier.score(["goal"], ["food"]), together[:1, 1:2], atol=1e-5)


@torch.no_grad()
def test_the_top_layer_equals_attention_over_label_and_text_joined(trained):
    network = Classifier.load(trained.output).engine.network
    label, text = torch.tensor([[2, 5, 6, 3]]), torch.tensor([[2, 20, 9, 31, 3]])
    inputs = [(ids, 0 * ids, torch.ones_like(ids), torch.zeros(1)) for ids in (label, text)]
    found = network.read_against(network.summarise_labels(*inputs[0]), *inputs[1])[0, -1]

    joined = torch.cat([network.model(ids, output_hidden_states=True).hidden_states[-2] for ids in (label, text)], 1)
    top = network.model.encoder.layer[-1]
    states = finish_layer(top, top.attention.self(joined)[0], joined)
    expected = CORRECTION_SCALE * network.correction(states[0, 0])[0]
    assert abs(expected) > 1e-3
    assert found.item() == pytest.approx(expected.item(), abs=1e-5)


def test_an_encoder_of_another_family_is_refused(nli_model, tmp_path):
    with pytest.raises(InputError, match="needs a BERT or RoBERTa"):
        pipeline.finetune(toy_rows(9), LABELS, tmp_path / "model", model=nli_model, architecture="split")
