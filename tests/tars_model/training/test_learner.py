"""Training without Ray."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

from tars_model import Classifier, Label
from tars_model.training.examples import Example
from tars_model.training.fast_linear import use_onednn
from tars_model.training.learner import Learner
from tars_model.training.methods import PairTraining
from tars_model.training.negatives import SimilarLabels
from tars_model.training.pair import PairObjective
from tars_model.training.validation import answer, summarise
from tests.learners import EXAMPLES, learner_for, trained
from tests.tars_model.decisions.test_rule import MIXED
from tests.tiny import LABELS, tiny_model, toy_rows

TEXTS, UNSEEN = toy_rows(72)["text"], toy_rows(60, seed=1)["text"]
each_architecture = pytest.mark.parametrize("architecture", ["pair", "dual"])


def test_a_plain_encoder_gets_the_papers_head_and_all_of_it_is_trained(tmp_path, encoder):
    classifier = trained(tmp_path / "model", learner_for(encoder, "pair"))
    inputs = AutoTokenizer.from_pretrained(encoder)(["food"], ["soup bread"], return_tensors="pt")
    first_token = AutoModel.from_pretrained(tmp_path / "model")(**inputs).last_hidden_state[0, 0]
    head = load_file(tmp_path / "model/head.safetensors")
    true = (head["weight"] @ first_token + head["bias"]).softmax(0)[1].item()
    assert classifier.score(["soup bread"], ["food"]).values.item() == pytest.approx(true, abs=1e-5)
    before, after = (load_file(folder / "model.safetensors") for folder in (encoder, tmp_path / "model"))
    assert not [name for name in after if torch.equal(before[name], after[name])]
    assert {file.suffix for file in (tmp_path / "model").iterdir()} == {".json", ".safetensors"}


def test_a_few_rows_leave_a_taught_pair_model_part_of_its_old_weights(tmp_path, encoder):
    first = learner_for(encoder, "pair", steps=2)
    trained(tmp_path / "old", first)
    blending = learner_for(tmp_path / "old", "pair", steps=3)
    base, space = blending.objective.base, blending.objective.space
    trained(tmp_path / "blended", blending)
    trained(
        tmp_path / "new",
        Learner(PairObjective, base, space, replace(blending.hyperparameters, base_share=0), torch.device("cpu")),
    )
    old, new, blended = (load_file(tmp_path / name / "model.safetensors") for name in ("old", "new", "blended"))
    torch.testing.assert_close(blended, {name: 0.2 * old[name] + 0.8 * new[name] for name in old})
    assert first.hyperparameters.base_share == PairTraining().choose_hyperparameters(base, 5000, seed=0).base_share == 0


def test_training_carries_on_with_the_head_that_a_model_has(tmp_path, nli_model, encoder):
    trained(tmp_path / "earlier", learner_for(encoder, "pair", steps=2))
    for number, model in enumerate([nli_model, tmp_path / "earlier"]):
        barely = trained(tmp_path / str(number), learner_for(model, "pair", steps=1, learning_rate=1e-9))
        np.testing.assert_allclose(
            barely.score(TEXTS, LABELS), Classifier.load(model).score(TEXTS, LABELS, template="{}"), atol=1e-4
        )


@each_architecture
def test_a_trained_model_learns_and_scores_as_validation_saw(tmp_path, encoder, architecture):
    learner = learner_for(encoder, architecture, steps=150 if architecture == "pair" else 60)
    scores = np.asarray(trained(tmp_path / "model", learner, EXAMPLES[:36]).score(UNSEEN, LABELS), np.float64)
    truth = np.eye(3)[np.arange(60) % 3]
    assert ((scores >= 0.5) == truth).mean() > 0.9
    unseen = [Example(row, 0, text, [row % 3], [1.0]) for row, text in enumerate(UNSEEN)]
    seen = summarise(answer(learner.objective, [unseen], force_label=True), learner.objective.space)
    assert seen["accuracy"] == (scores.argmax(1) == truth.argmax(1)).mean()
    assert seen["loss"] == pytest.approx(-np.log(np.where(truth, scores, 1 - scores)).mean(), abs=1e-5)


@each_architecture
def test_a_restored_learner_takes_the_same_steps(tmp_path, encoder, architecture):
    unbroken, resumed = learner_for(encoder, architecture, negatives=1), learner_for(encoder, architecture, negatives=1)
    for step in range(4):
        unbroken.step(EXAMPLES[step::2], step)
    unbroken.save_state(tmp_path / "state")
    resumed.load_state(tmp_path / "state")
    assert [resumed.step(EXAMPLES, step) for step in (4, 5, 6)] == [unbroken.step(EXAMPLES, step) for step in (4, 5, 6)]


@each_architecture
@pytest.mark.parametrize(
    ("labels", "true", "multi_label"),
    [
        (["sport"], [[0]], False),
        (["sport", "food"], [[0], [1]], False),
        (LABELS, [[0]], False),
        (LABELS, [[], [0, 2]], True),
        (LABELS, [[]], True),
    ],
)
def test_odd_catalogs_and_rows_train(encoder, architecture, labels, true, multi_label):
    learner = learner_for(encoder, architecture, [labels], multi_label)
    examples = [Example(row, 0, TEXTS[row], own, [1.0] * len(own)) for row, own in enumerate(true)]
    losses = [learner.step(examples, step) for step in range(10)]
    assert losses[-1] < losses[0]


def test_negatives_stay_within_an_examples_dataset_and_task(encoder):
    tasked = [Label("goal", task="a"), Label("team", task="a"), Label("soup", task="b"), Label("moon", task="a")]
    objective = learner_for(encoder, "pair", [LABELS, tasked], negatives="all").objective
    pairs = objective.pairs_of(Example(0, 1, "text", [1], [1.0]), step=0)
    assert [objective.space.wordings[label] for label in pairs.labels] == ["team", "goal", "moon"]
    assert pairs.targets.tolist() == [1, 0, 0]


def test_a_grade_shares_its_target_with_its_neighbours_and_a_multi_task_is_always_judged(encoder):
    objective = learner_for(encoder, "pair", [MIXED], negatives="all").objective
    pairs = objective.pairs_of(Example(0, 0, "text", [MIXED.positions["low"]], [1.0]), step=0)
    targets = dict(zip((MIXED.ids[label] for label in pairs.labels), pairs.targets, strict=True))
    assert targets == pytest.approx({"low": 0.85, "medium": 0.15, "high": 0, "price": 0, "speed": 0})


def test_validation_gives_no_label_where_scoring_would_give_none(encoder):
    objective = learner_for(encoder, "pair").objective
    objective.network.linear.bias.data = torch.tensor([20.0, 0])
    assert not any(answer(objective, [EXAMPLES[:3]])["labels"].to_pylist())
    assert all(answer(objective, [EXAMPLES[:3]], force_label=True)["labels"].to_pylist())


def test_sampled_negatives_favour_similar_labels_without_excluding_any():
    similar, generator = SimilarLabels(np.array([[1, 0], [0.9, 0.3], [-1, 0.5], [-0.5, -1]])), np.random.default_rng(0)
    counts = Counter(similar.draw(np.array([0]), np.arange(1, 4), 1, generator).item() for _ in range(2000))
    assert counts[1] > 3 * max(counts[2], counts[3]) > 0


def test_a_dual_step_embeds_a_bounded_share_of_thousands_of_labels(encoder):
    learner = learner_for(encoder, "dual", [[*LABELS, *(f"x{number}" for number in range(3000))]])
    [micro_batch] = learner.objective.micro_batches(EXAMPLES, 0)
    assert len(micro_batch.candidates) == 3 + 256
    assert micro_batch.stands_for.sum() == pytest.approx(3003)
    assert np.isfinite(learner.step(EXAMPLES, 0))


def test_a_trained_dual_model_takes_a_new_label_and_may_keep_fewer_layers(tmp_path, dual_model):
    classifier = trained(tmp_path / "model", learner_for(dual_model, "dual", steps=60, layers=1), EXAMPLES[:36])
    assert json.loads((tmp_path / "model/config.json").read_text())["num_hidden_layers"] == 1
    wider = np.asarray(classifier.score(TEXTS, [*LABELS, "rocket orbit"]))
    np.testing.assert_allclose(wider[:, :3], classifier.score(TEXTS, LABELS), atol=1e-6)
    assert wider[2::3, 3].min() > wider[0::3, 3].max()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_onednn_layers_give_the_same_outputs_and_gradients():
    results = []
    for fast in (False, True):
        torch.manual_seed(0)
        layers, inputs = (
            torch.nn.Sequential(torch.nn.Linear(8, 5), torch.nn.Linear(5, 1, bias=False)),
            torch.randn(3, 4, 8),
        )
        if fast:
            use_onednn(layers)
        outputs = layers(inputs.requires_grad_()[:, 1:])
        outputs.square().sum().backward()
        results.append([outputs, inputs.grad, *(parameter.grad for parameter in layers.parameters())])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("model_type", ["bert", "roberta", "deberta-v2"])
@pytest.mark.parametrize(("architecture", "has_head"), [("pair", True), ("pair", False), ("dual", False)])
def test_the_packed_pass_gives_the_loss_and_gradients_of_the_stock_one(tmp_path, model_type, architecture, has_head):
    model, results = tiny_model(tmp_path / "model", model_type, **({} if has_head else {"classes": None})), []
    for packs in (False, True):
        objective = learner_for(model, architecture).objective.train()
        assert objective.network.packs
        objective.network.packs = packs
        loss = sum(objective(micro_batch) for micro_batch in objective.micro_batches(EXAMPLES[:12], step=0))
        loss.backward()
        results.append([loss, *(parameter.grad for parameter in objective.parameters())])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
