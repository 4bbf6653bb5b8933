"""A task in which a text has one label, or none. Inside it, a last column stands for none."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.sparse import vstack
from scipy.special import softmax

from tars_model.adapt.embedding import Embedding
from tars_model.adapt.graph import centred, neighbour_graph, unit
from tars_model.adapt.openness import none_probabilities
from tars_model.adapt.propagation import Evidence, example_evidence, propagate, teacher_evidence, unevenness, whitening
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.regression import kernel_ridge, ridge, softmax_regression, standardised
from tars_model.adapt.tasks.base import (
    IMPOSSIBLE,
    Features,
    Fitted,
    Inferred,
    Known,
    Task,
    Weights,
    leave_one_out_error,
    odds_shares,
)

# With fewer, the examples' own accuracy is mostly chance.
FEWEST_TO_CALIBRATE = 40
THRESHOLDS = np.arange(0, 0.51, 0.01)


class ExclusiveTask(Task):
    """A task in which a text has at most one of the labels."""

    def check(self, embedding: Embedding, known: Known, recipe: Recipe) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the labels that the corpus alone suggests, and the teacher's, on the texts that it does not refuse."""
        if len(self.choices) == 1:
            return None
        alone = replace(known, answer_rows_A=known.answer_rows_A[:0], scores_AC=known.scores_AC[:0])
        ours_NC = self._propagated(embedding, alone.without_examples(), replace(recipe, whitening_shrinkage=None))
        best_A1 = np.nan_to_num(known.scores_AC).max(1, keepdims=True)
        return ours_NC[known.answer_rows_A], odds_shares(known.scores_AC) * best_A1

    def teacher_loss(self, vectors_AD: np.ndarray, known: Known) -> float:
        """Return the error in predicting the teacher's shares."""
        return leave_one_out_error(vectors_AD, odds_shares(known.scores_AC))

    def infer(self, embedding: Embedding, known: Known, recipe: Recipe) -> Inferred:
        """Infer the labels from the names, the corpus and the teacher, and then add what the examples say."""
        if not len(known.example_rows_K):
            prior_NC = self._prior(embedding, known, recipe)
            return Inferred(prior_NC[:, :-1], _expected_accuracy(prior_NC, known))

        rows_K = known.example_rows_K
        true_KC = np.column_stack([known.true_KC, 1 - known.true_KC.sum(1).clip(0, 1)])
        true_KC /= true_KC.sum(1, keepdims=True)
        unaided_NC = self._prior(known.untrained, known.without_examples(), recipe)
        is_fair = _is_fair_sample(unaided_NC, true_KC, known, recipe)

        expected = _expected_accuracy(unaided_NC, known)
        prior_NC = self._prior(embedding, known, recipe)
        if is_fair:
            corrected_NC = _with_fair_sample(prior_NC, embedding, rows_K, true_KC, recipe)
            if len(rows_K) >= FEWEST_TO_CALIBRATE:
                left_out_NC = _with_fair_sample(unaided_NC, known.untrained, rows_K, true_KC, recipe, leaves_out=True)
                expected = float(np.mean(left_out_NC[rows_K].argmax(1) == true_KC.argmax(1)))
        else:
            # The better the prior is, the more of its errors are accidents that the texts around them do not share.
            odds = expected / (1.01 - expected) if expected else 1
            noise = max(recipe.least_correction_noise, recipe.correction_noise_by_odds * odds)
            corrected_NC = _normalised(prior_NC + _spread_errors(prior_NC, embedding, rows_K, true_KC, noise, recipe))
        corrected_NC[rows_K] = true_KC
        return Inferred(corrected_NC[:, :-1], expected, is_fair)

    def _prior(self, embedding: Embedding, known: Known, recipe: Recipe) -> np.ndarray:
        """Return the probabilities before any example corrects them, with that of none."""
        if len(self.choices) == 1:
            shares_NC = np.ones((len(embedding.vectors_ND), 1), np.float32)
        elif known.trusts_corpus:
            shares_NC = self._propagated(embedding, known, recipe)
        else:
            shares_NC = _taught(embedding, known, recipe)
        none_N = np.zeros(len(shares_NC), np.float32)
        if recipe.learns_none and known.teacher_refuses and len(known.answer_rows_A):
            answers = known.answer_rows_A, np.nan_to_num(known.scores_AC).max(1)
            has_catch_all = self.catch_all is not None
            guesses_N = shares_NC.argmax(1)
            none_N = none_probabilities(known.untrained, self.choices, guesses_N, *answers, has_catch_all, recipe)
        return np.column_stack([shares_NC * (1 - none_N[:, None]), none_N])

    def _propagated(self, embedding: Embedding, known: Known, recipe: Recipe) -> np.ndarray:
        """Propagate the labels from their names, the examples and the teacher's answers."""
        shares_AC = odds_shares(known.scores_AC)
        has_label_A = shares_AC.any(1)
        has_label_K = known.true_KC.any(1)
        answers = teacher_evidence(known.answer_rows_A[has_label_A], shares_AC[has_label_A], recipe)
        examples = example_evidence(known.example_rows_K[has_label_K], known.true_KC[has_label_K], recipe)
        evidence = Evidence(*map(np.concatenate, zip(answers, examples, strict=True)))
        names_CD = embedding.names_CD[self.choices]
        shares_NC = propagate(embedding.vectors_ND, names_CD, embedding.graph_NN, evidence, recipe)
        has_few_labels = len(self.choices) <= recipe.many_labels
        is_uneven = unevenness(shares_NC.mean(0)) >= recipe.clearly_uneven
        if has_few_labels and is_uneven and has_label_A.any():
            # Rare labels take the outskirts of a common one's cluster. The teacher's answers win those back.
            taught_NC = _spread_answers(embedding, answers.rows_K, shares_AC[has_label_A], recipe)
            shares_NC = embedding.graph_NN @ (shares_NC + taught_NC) / 2
        elif has_few_labels and not is_uneven and recipe.whitening_shrinkage:
            matrix_DD = whitening(embedding.centred_ND, shares_NC, recipe.whitening_shrinkage)
            texts_ND = unit(embedding.centred_ND @ matrix_DD)
            graph_NN = (embedding.graph_NN + neighbour_graph(texts_ND, len(self.choices), recipe.neighbours)) / 2
            sharper = replace(recipe, sharpness=recipe.whitened_sharpness)
            shares_NC = propagate(texts_ND, unit(centred(names_CD) @ matrix_DD), graph_NN, evidence, sharper)
        return _overruled(shares_NC, known, recipe)

    def fit(self, features: Features, inferred: Inferred, recipe: Recipe) -> Fitted:
        """Fit a softmax to the vectors, add a word model among few labels, and calibrate the sum."""
        own_NC = inferred.probabilities_NC
        targets_NC = np.column_stack([own_NC, (1 - own_NC.sum(1)).clip(0)])
        # Where a label has few texts, its name must carry it.
        sums_CD = targets_NC[:, :-1].T @ features.vectors_ND + centred(features.names_CD[self.choices])
        prior_DC = np.pad(recipe.sharpness / 2 * unit(sums_CD).T, [(0, 0), (0, 1)])
        if len(self.choices) <= recipe.many_labels:
            prior_DC[:] = 0
        vectors_DC, bias_C = softmax_regression(
            features.vectors_ND, targets_NC, recipe.head_penalty, features.weights_N, prior_DC
        )
        words_UC = np.zeros((features.words_NU.shape[1], len(bias_C)), np.float32)
        if len(self.choices) <= recipe.many_labels:
            words_UC = recipe.word_weight * _word_model(features, targets_NC, recipe)
        weights = Weights(vectors_DC, words_UC, bias_C)

        logits_NC = weights.logits(features)
        is_held_out_N = features.weights_N == 0
        scale = 1.0
        if inferred.expected_accuracy and is_held_out_N.any():
            scale = _scale_to_confidence(logits_NC[is_held_out_N], inferred.expected_accuracy)
        if self.catch_all is None:
            against_none = Weights(*(scale * (part[..., :-1] - part[..., -1:]) for part in weights))
            return Fitted(against_none, np.full(len(self.labels), _best_threshold(softmax(scale * logits_NC, 1))))
        columns = np.argsort(np.append(self.choices, self.catch_all))
        vectors_DC, words_UC, bias_C = (scale * part[..., columns] for part in weights)
        return Fitted(Weights(vectors_DC, words_UC, bias_C + IMPOSSIBLE), np.zeros(len(self.labels)))


def _taught(embedding: Embedding, known: Known, recipe: Recipe) -> np.ndarray:
    """Learn from the teacher's answers alone, for labels that do not follow the corpus's clusters."""
    shares_AC = odds_shares(known.scores_AC)
    rows_A = known.answer_rows_A[shares_AC.any(1)]
    shares_AC = shares_AC[shares_AC.any(1)]
    # A teacher prefers some wordings whatever the text. Its scores show that less than its choices do.
    scores_AC = np.nan_to_num(known.scores_AC)
    wanted_C = (scores_AC / scores_AC.sum(1, keepdims=True).clip(1e-9)).mean(0)
    shares_AC = shares_AC * wanted_C / shares_AC.mean(0).clip(1e-9)
    shares_AC /= shares_AC.sum(1, keepdims=True)
    return _spread_answers(embedding, rows_A, shares_AC, recipe)


def _spread_answers(embedding: Embedding, rows_A: np.ndarray, shares_AC: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Return each text's probabilities, from a regression of the teacher's answers on vectors and words."""
    vectors_ND = standardised(embedding.vectors_ND)
    vectors_DC, bias_C = softmax_regression(vectors_ND[rows_A], shares_AC, recipe.head_penalty)
    words_UC = ridge(embedding.words_NU[rows_A], shares_AC - shares_AC.mean(0), recipe.word_penalty)
    return softmax(vectors_ND @ vectors_DC + bias_C + recipe.word_weight / 2 * (embedding.words_NU @ words_UC), 1)


def _overruled(shares_NC: np.ndarray, known: Known, recipe: Recipe) -> np.ndarray:
    """Take the texts from each label that the teacher refuses for another. Such a label may not occur at all."""
    guesses_A = shares_NC[known.answer_rows_A].argmax(1)
    accepted_AC = odds_shares(known.scores_AC) * np.nan_to_num(known.scores_AC).max(1, keepdims=True)
    shares_NC = shares_NC.copy()
    for label in np.flatnonzero(np.bincount(guesses_A) >= recipe.fewest_to_overrule):
        accepted_C = accepted_AC[guesses_A == label].mean(0)
        if accepted_C.max() > max(0.5, recipe.overruling_ratio * accepted_C[label]):
            moved_N = shares_NC[:, label].copy()
            shares_NC[:, label] = 0
            shares_NC += np.outer(moved_N, accepted_C / accepted_C.sum())
    return shares_NC


def _is_fair_sample(unaided_NC: np.ndarray, true_KC: np.ndarray, known: Known, recipe: Recipe) -> bool:
    """Tell whether the examples can speak for the corpus, and are not only its hard cases or a few of its labels."""
    agreement = np.mean(unaided_NC[known.example_rows_K].argmax(1) == true_KC.argmax(1))
    is_checked = known.trusts_corpus and len(known.answer_rows_A)
    shares_C = unaided_NC[:, :-1].sum(0)
    has_most_labels = shares_C[known.true_KC.any(0)].sum() >= recipe.fair_coverage * shares_C.sum()
    return bool(
        has_most_labels and agreement >= (recipe.fair_agreement if is_checked else recipe.fair_agreement_otherwise)
    )


def _spread_errors(
    prior_NC: np.ndarray,
    embedding: Embedding,
    rows_K: np.ndarray,
    true_KC: np.ndarray,
    noise: float,
    recipe: Recipe,
    shared: float = 0,
    leaves_out: bool = False,
) -> np.ndarray:
    """Spread the prior's errors on the examples to the texts like them. All texts are alike by `shared`."""
    used = np.random.default_rng(recipe.seed).permutation(len(rows_K))[: recipe.most_kernel_rows]
    rows_K = rows_K[used]
    return kernel_ridge(embedding.kernel(rows_K) + shared, rows_K, true_KC[used] - prior_NC[rows_K], noise, leaves_out)


def _with_fair_sample(
    prior_NC: np.ndarray,
    embedding: Embedding,
    rows_K: np.ndarray,
    true_KC: np.ndarray,
    recipe: Recipe,
    leaves_out: bool = False,
) -> np.ndarray:
    """Return the probabilities after a fair sample, which weakens the prior and has a say in each label's share."""
    prior_NC = recipe.prior_weight * prior_NC + (1 - recipe.prior_weight) * prior_NC.mean(0)
    errors_NC = _spread_errors(prior_NC, embedding, rows_K, true_KC, recipe.example_noise, recipe, 0.02, leaves_out)
    return _normalised((prior_NC + errors_NC).clip(0) ** 2)


def _normalised(sums_NC: np.ndarray) -> np.ndarray:
    sums_NC = sums_NC.clip(1e-8)
    return (sums_NC / sums_NC.sum(1, keepdims=True)).astype(np.float32)


def _expected_accuracy(probabilities_NC: np.ndarray, known: Known) -> float | None:
    """Estimate the accuracy with no true labels. It lies between full marks and the agreement with the teacher."""
    if not len(known.answer_rows_A):
        return None
    scores_AC = np.nan_to_num(known.scores_AC)
    best_A1 = scores_AC.max(1, keepdims=True) if known.teacher_refuses else np.ones((len(scores_AC), 1))
    teachers_AC = np.column_stack([odds_shares(scores_AC) * best_A1, 1 - best_A1])
    guesses_A = probabilities_NC[known.answer_rows_A].argmax(1)
    agreement = float(teachers_AC[np.arange(len(guesses_A)), guesses_A].mean())
    return (1 + 2 * agreement) / 3 if known.trusts_corpus else agreement


def _word_model(features: Features, targets_NC: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Teach a ridge regression on TF-IDF the targets, and then also its own answers for the further texts."""
    mean_C = targets_NC.mean(0)
    words_UC = ridge(features.words_NU, targets_NC - mean_C, recipe.word_penalty, features.weights_N)
    if not features.further_FU.shape[0]:
        return words_UC
    guessed_FC = softmax(recipe.word_sharpness * (features.further_FU @ words_UC + mean_C), 1)
    weights = np.append(features.weights_N, np.ones(len(guessed_FC)))
    words = vstack([features.words_NU, features.further_FU], format="csr")
    return ridge(words, np.vstack([targets_NC, guessed_FC]) - mean_C, recipe.word_penalty, weights)


def _scale_to_confidence(logits_NC: np.ndarray, accuracy: float) -> float:
    """Return the inverse temperature at which the best probability is, on average, the accuracy."""

    def excess(scale: float) -> float:
        return float(softmax(scale * logits_NC, 1).max(1).mean() - accuracy)

    lowest, highest = 0.1, 3
    if excess(lowest) >= 0:
        return lowest
    return highest if excess(highest) <= 0 else brentq(excess, lowest, highest, xtol=1e-3)


def _best_threshold(probabilities_NC: np.ndarray) -> float:
    """Return the lowest threshold with the most expected right answers, where a text below it gets no label."""
    best_N = probabilities_NC[:, :-1].max(1)
    expected = [np.where(best_N >= threshold, best_N, probabilities_NC[:, -1]).sum() for threshold in THRESHOLDS]
    return round(float(THRESHOLDS[np.argmax(expected)]), 2)
