"""Ridge, kernel and softmax regression with soft targets, each for all labels at once."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import log_softmax

RIDGE_STEPS = 30
MOST_SOFTMAX_STEPS = 60
FEWEST_SOFTMAX_STEPS = 8
# Softmax regression takes fewer steps where texts × labels × steps would pass this.
SOFTMAX_BUDGET = 1 << 26
# A dimension that hardly varies is not stretched all the way, since rounding is much of it.
DEVIATION_SHRINKAGE = 0.3


class Standardiser(NamedTuple):
    """A standardiser centres vectors, evens out their dimensions, and gives them a mean length of 1."""

    mean_D: np.ndarray
    scale_D: np.ndarray

    @classmethod
    def of(cls, vectors_ND: np.ndarray) -> "Standardiser":
        """Return the standardiser for vectors like these."""
        deviations_D = vectors_ND.std(0).clip(1e-9)
        scale_D = 1 / (deviations_D + DEVIATION_SHRINKAGE * deviations_D.mean())
        return cls(vectors_ND.mean(0), scale_D / np.linalg.norm(deviations_D * scale_D))

    def __call__(self, vectors_ND: np.ndarray) -> np.ndarray:
        return (vectors_ND - self.mean_D) * self.scale_D


def standardised(vectors_ND: np.ndarray) -> np.ndarray:
    """Return the vectors as their own standardiser gives them."""
    return Standardiser.of(vectors_ND)(vectors_ND)


def ridge(features_NF: Any, targets_NC: np.ndarray, penalty: float, weights_N: np.ndarray | None = None) -> np.ndarray:
    """Return the weights of a ridge regression with no intercept, on dense or sparse features."""
    weights_N1 = np.float32(1) if weights_N is None else weights_N[:, None].astype(np.float32)
    shape = features_NF.shape[1], targets_NC.shape[1]

    def normal_product(flat: np.ndarray) -> np.ndarray:
        return (features_NF.T @ (weights_N1 * (features_NF @ flat.reshape(shape)))).ravel() + penalty * flat

    moments = (features_NF.T @ (weights_N1 * targets_NC.astype(np.float32))).ravel()
    operator = LinearOperator((moments.size, moments.size), normal_product, dtype=np.float32)
    return cg(operator, moments, rtol=1e-3, maxiter=RIDGE_STEPS)[0].reshape(shape)


def kernel_ridge(
    kernel_NK: np.ndarray, rows_K: np.ndarray, targets_KC: np.ndarray, noise: float, leaves_out: bool = False
) -> np.ndarray:
    """Spread the targets of some rows over all. With `leaves_out`, each of those rows is predicted from the others."""
    inverse_KK = np.linalg.inv(kernel_NK[rows_K].astype(float) + noise * np.eye(len(rows_K)))
    duals_KC = inverse_KK @ targets_KC
    predictions_NC = kernel_NK @ duals_KC.astype(np.float32)
    if leaves_out:
        predictions_NC[rows_K] = targets_KC - duals_KC / np.diag(inverse_KK)[:, None]
    return predictions_NC


def softmax_regression(
    features_NF: np.ndarray,
    targets_NC: np.ndarray,
    penalty: float,
    weights_N: np.ndarray | None = None,
    prior_FC: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and the biases of a multinomial logistic regression. The penalty pulls toward the prior."""
    weights_N1 = np.float32(1) if weights_N is None else weights_N[:, None].astype(np.float32)
    shape = features_NF.shape[1] + 1, targets_NC.shape[1]
    start_FC = np.zeros((shape[0] - 1, shape[1]), np.float32) if prior_FC is None else prior_FC

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        moved = flat.astype(np.float32).reshape(shape)
        logs_NC = log_softmax(features_NF @ (start_FC + moved[:-1]) + moved[-1], axis=1)
        errors_NC = weights_N1 * (np.exp(logs_NC) - targets_NC)
        loss = penalty / 2 * np.sum(moved[:-1] ** 2) - np.sum(weights_N1 * targets_NC * logs_NC, dtype=float)
        gradient = np.vstack([features_NF.T @ errors_NC + penalty * moved[:-1], errors_NC.sum(0)])
        return float(loss), gradient.ravel().astype(float)

    steps = int(np.clip(SOFTMAX_BUDGET // targets_NC.size, FEWEST_SOFTMAX_STEPS, MOST_SOFTMAX_STEPS))
    options = {"maxiter": steps, "maxcor": 5}
    found = minimize(loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options)
    moved = found.x.astype(np.float32).reshape(shape)
    return start_FC + moved[:-1], moved[-1]
