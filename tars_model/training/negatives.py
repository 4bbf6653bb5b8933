"""Sample hard negatives: false labels that are like the true one teach the most."""

import numpy as np

from tars_model.tokens.sequences import TokenLists

TEMPERATURE = 0.4


class SimilarLabels:
    """A unit vector for each label, by which similar labels are drawn more often."""

    def __init__(self, vectors: np.ndarray) -> None:
        # Centring removes what all labels share, such as the words of the template.
        centred = vectors - vectors.mean(axis=0)
        self.vectors = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-9)

    @classmethod
    def by_tokens(cls, labels: TokenLists, token_vectors: np.ndarray) -> "SimilarLabels":
        """Take each label's vector to be the mean of its tokens' vectors."""
        spans = zip(labels.starts, labels.lengths, strict=True)
        return cls(np.stack([token_vectors[labels.ids[at : at + n]].sum(axis=0) / max(1, n) for at, n in spans]))

    def draw(self, true: np.ndarray, false: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
        """Draw up to `count` of `false` without replacement, favouring those that are like a true label."""
        if count >= len(false):
            return false
        closeness = (self.vectors[false] @ self.vectors[true].T).max(axis=1) if len(true) else 0
        # The largest of logits plus Gumbel noise are a sample from their softmax.
        return false[np.argsort(-(closeness / TEMPERATURE + generator.gumbel(size=len(false))))[:count]]
