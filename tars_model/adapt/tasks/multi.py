"""A task in which a text has any number of the labels."""

import numpy as np
from scipy.special import expit, logit

from tars_model.adapt.embedding import Embedding
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.regression import kernel_ridge, softmax_regression
from tars_model.adapt.tasks.base import Features, Fitted, Inferred, Known, Task, fit_logits

SCORE_RANGE = (1e-3, 0.999)
PROBABILITY_RANGE = (2e-3, 0.99)
# With fewer true labels among the examples, the weights of the signs cannot be learnt from them.
FEWEST_TRUE_LABELS = 20
LOGIT_PENALTY = 0.2
THRESHOLD_RANGE = (0.05, 0.5)


class MultiTask(Task):
    """A task in which each label holds or does not by itself. One logistic model weighs the signs for all labels."""

    is_exclusive = False
    follows_clusters = False

    def offered(self, embedding: Embedding, must_teach: bool, recipe: Recipe) -> np.ndarray:
        """Return the labels to whose names each text is unusually near."""
        return self.choices[np.argsort(-self._name_signs(embedding)[0], kind="stable")[:, : recipe.most_offered]]

    def infer(self, embedding: Embedding, known: Known, recipe: Recipe) -> Inferred:
        """Learn from the teacher's answers where the names support them, and then from the examples."""
        prior_NC = self._prior(embedding, known, recipe)
        if not len(known.example_rows_K):
            return Inferred(prior_NC)
        used = np.random.default_rng(recipe.seed).permutation(len(known.true_KC))[: recipe.most_kernel_rows]
        rows_K = known.example_rows_K[used]
        true_KC = known.true_KC[used]
        errors_NC = _spread(embedding, rows_K, true_KC - prior_NC[rows_K])
        # A corrected row has some label wrong, though perhaps not all.
        is_fair = bool(((prior_NC[rows_K] >= 0.5) == true_KC).all(1).any() and true_KC.sum() >= FEWEST_TRUE_LABELS)
        if is_fair:
            signs = [_spread(embedding, rows_K, true_KC) + true_KC.mean(0), errors_NC, prior_NC, _logit(prior_NC)]
            probabilities_NC = _weighed([*signs, *self._name_signs(embedding)], rows_K, true_KC)
        else:
            probabilities_NC = (prior_NC + errors_NC / 2).clip(0, 1)
        # Not 0 and 1, whose logits would outweigh all others in the student's fit.
        own_KC = probabilities_NC[known.example_rows_K]
        probabilities_NC[known.example_rows_K] = np.where(known.true_KC, own_KC.clip(0.9), own_KC.clip(0, 0.05))
        return Inferred(probabilities_NC, None, is_fair)

    def _prior(self, embedding: Embedding, known: Known, recipe: Recipe) -> np.ndarray:
        """Return the probabilities before any example corrects them."""
        name_signs = self._name_signs(embedding)
        nearness_NC = recipe.multi_by_nearness * name_signs[0] + recipe.multi_bias
        if not len(known.answer_rows_A):
            return expit(nearness_NC + recipe.multi_bias)
        rows_A = known.answer_rows_A[: recipe.most_kernel_rows]
        scores_AC = np.nan_to_num(known.scores_AC[: len(rows_A)])
        # A teacher that gives only yes or no has no degrees for the names to tip.
        targets_AC = scores_AC
        if not np.isin(scores_AC, [0, 1]).all():
            logits_AC = logit(scores_AC.clip(*SCORE_RANGE))
            leads_AC = logits_AC - logits_AC.max(1, keepdims=True)
            targets_AC = expit(
                recipe.multi_by_logit * logits_AC + recipe.multi_by_lead * leads_AC + nearness_NC[rows_A]
            )
        spread_NC = _spread(embedding, rows_A, targets_AC) + targets_AC.mean(0)
        return _weighed([spread_NC, *name_signs], rows_A, targets_AC)

    def _name_signs(self, embedding: Embedding) -> list[np.ndarray]:
        """Return each text's cosine with each name, in deviations and as it is, and the words that they share."""
        cosines_NC = embedding.centred_ND @ embedding.centred_names(self.choices).T
        deviations_NC = (cosines_NC - cosines_NC.mean(0)) / cosines_NC.std(0).clip(1e-6)
        return [deviations_NC, cosines_NC, (embedding.words_NU @ embedding.name_words_CU[self.choices].T).toarray()]

    def fit(self, features: Features, inferred: Inferred, recipe: Recipe) -> Fitted:
        """Fit each label's logit, and give it the threshold with the best expected F1."""
        probabilities_NC = inferred.probabilities_NC
        if self.catch_all is not None:
            place = int(np.searchsorted(self.labels, self.catch_all))
            probabilities_NC = np.insert(probabilities_NC, place, (1 - probabilities_NC).prod(1), axis=1)
        weights = fit_logits(features, _logit(probabilities_NC), LOGIT_PENALTY)
        scores_NC = expit(weights.logits(features))
        own_C = np.array([_threshold_for_f1(*pair) for pair in zip(scores_NC.T, probabilities_NC.T, strict=True)])
        # Halfway to the threshold of all labels together, since a rare label's own rests on a few texts.
        thresholds_C = (own_C + _threshold_for_f1(scores_NC.ravel(), probabilities_NC.ravel())) / 2
        return Fitted(weights, thresholds_C.clip(*THRESHOLD_RANGE).round(2))


def _logit(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.clip(*PROBABILITY_RANGE))


def _spread(embedding: Embedding, rows_K: np.ndarray, targets_KC: np.ndarray) -> np.ndarray:
    """Return a ridge regression's centred predictions from vectors and words, each known row's from the others."""
    kernel_NK = embedding.centred_ND @ embedding.centred_ND[rows_K].T + embedding.word_kernel(rows_K)
    return kernel_ridge(kernel_NK, rows_K, targets_KC - targets_KC.mean(0), 1, leaves_out=True)


def _weighed(signs: list[np.ndarray], rows_K: np.ndarray, targets_KC: np.ndarray) -> np.ndarray:
    """Return the probabilities of a logistic model that weighs the signs alike for every label."""
    scales = [max(sign.std(), 1e-6) for sign in signs]
    known_RS = np.column_stack([sign[rows_K].ravel() / scale for sign, scale in zip(signs, scales, strict=True)])
    targets_R2 = np.column_stack([targets_KC.ravel(), 1 - targets_KC.ravel()])
    weights_S2, bias_2 = softmax_regression(known_RS.astype(np.float32), targets_R2.astype(np.float32), 2)
    weights_S = (weights_S2[:, 0] - weights_S2[:, 1]) / scales
    logits_NC = sum(weight * sign for weight, sign in zip(weights_S, signs, strict=True)) + bias_2[0] - bias_2[1]
    return expit(logits_NC).astype(np.float32)


def _threshold_for_f1(scores_N: np.ndarray, probabilities_N: np.ndarray) -> float:
    """Return the threshold on the scores with the best expected F1, if labels hold with these probabilities."""
    highest_first = np.argsort(-scores_N)
    found_N = probabilities_N[highest_first].cumsum(dtype=float)
    return float(scores_N[highest_first[np.argmax(found_N / (np.arange(1, len(found_N) + 1) + found_N[-1]))]])
