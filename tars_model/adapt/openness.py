"""Which texts fit no label.

The teacher's verdict, spread over the corpus, is the best sign. Alone it would empty a label whose name is awkward, so
it is weighed against the verdict on that label's core. The third sign needs no teacher: texts about something else are
hard to reach from the core in the neighbour graph. The weights were fitted on public corpora with labels hidden.
"""

import numpy as np
from scipy.special import expit, logit

from tars_model.adapt.embedding import Embedding
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.regression import kernel_ridge

# Below and above these, a teacher's score says nothing more.
SCORE_RANGE = (0.02, 0.999)
# A label's core is judged by this quantile of its texts.
CORE_QUANTILE = 0.85
LEAST_REACH = 0.02


def none_probabilities(
    embedding: Embedding,
    labels: np.ndarray,
    guesses_N: np.ndarray,
    rows_A: np.ndarray,
    best_scores_A: np.ndarray,
    has_catch_all: bool,
    recipe: Recipe,
) -> np.ndarray:
    """Return the probability that no label fits each text, given its likeliest label and the teacher's best scores."""
    verdicts_A1 = logit(best_scores_A.clip(*SCORE_RANGE))[:, None]
    deviations_A1 = verdicts_A1 - verdicts_A1.mean()
    kernel_NA = embedding.neighbourhood_kernel(rows_A)
    spread_N1 = kernel_ridge(kernel_NA, rows_A, deviations_A1, 1)
    verdicts_N = embedding.graph_NN @ spread_N1[:, 0] + verdicts_A1.mean()

    rows_N = np.arange(len(guesses_N))
    fit_N = _z_scores(verdicts_N) + _z_scores(embedding.nearness(labels)[rows_N, guesses_N])
    reach_NC = np.zeros((len(rows_N), len(labels)), np.float32)
    reach_NC[rows_N, guesses_N] = fit_N >= _label_quantiles(fit_N, guesses_N, 1 - recipe.core_share)
    for _ in range(recipe.reach_steps):
        reach_NC = embedding.graph_NN @ reach_NC
    reach_N = reach_NC[rows_N, guesses_N]
    reach_N = reach_N / _label_quantiles(reach_N, guesses_N, CORE_QUANTILE).clip(1e-9)

    logits_N = (
        recipe.none_bias
        + recipe.none_by_verdict * verdicts_N
        + recipe.none_by_core_verdict * _label_quantiles(verdicts_N, guesses_N, CORE_QUANTILE)
        + recipe.none_by_reach * np.log(reach_N + LEAST_REACH)
    )
    if has_catch_all:
        return expit(logits_N + recipe.none_by_catch_all).astype(np.float32)
    # Even a closed corpus has a few texts that the teacher refuses. With no more than those, only plain cases count.
    openness = np.interp(np.mean(logits_N > 0), [recipe.closed_share, recipe.open_share], [0, 1])
    # Refusals that do not follow the corpus's clusters come from the labels' wording.
    errors_A1 = deviations_A1 - kernel_ridge(kernel_NA[rows_A], np.arange(len(rows_A)), deviations_A1, 1, True)
    explained = 1 - np.mean(errors_A1**2) / max(deviations_A1.var(), 1e-6)
    openness *= np.interp(explained, [recipe.least_explained, recipe.well_explained], [0, 1])
    return expit(logits_N + (1 - openness) * recipe.none_if_closed).astype(np.float32)


def _z_scores(values_N: np.ndarray) -> np.ndarray:
    return (values_N - values_N.mean()) / max(values_N.std(), 1e-6)


def _label_quantiles(values_N: np.ndarray, guesses_N: np.ndarray, quantile: float) -> np.ndarray:
    """Return for each text a quantile of the values of the texts that share its guess."""
    guesses, places_N = np.unique(guesses_N, return_inverse=True)
    return np.array([np.quantile(values_N[guesses_N == guess], quantile) for guess in guesses])[places_N]
