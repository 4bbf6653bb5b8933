"""The texts and the labels' names as one encoder sees them, and how alike the texts are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from tars_model.adapt.graph import centred, unit

# How alike two texts are is a mix of how alike their neighbourhoods, their own vectors and their words are.
KERNEL_MIX = (0.5, 0.5, 0.3)


@dataclass(frozen=True)
class Embedding:
    """An embedding has a vector and a TF-IDF for each text and each label's name, and the texts' neighbour graph."""

    vectors_ND: np.ndarray
    names_CD: np.ndarray
    graph_NN: csr_array
    words_NU: csr_array
    name_words_CU: csr_array

    @classmethod
    def empty(cls) -> "Embedding":
        """Return the embedding of no texts."""
        no_vectors = np.zeros((0, 0), np.float32)
        return cls(no_vectors, no_vectors, csr_array((0, 0)), csr_array((0, 0)), csr_array((0, 0)))

    @cached_property
    def centred_ND(self) -> np.ndarray:
        """Return the texts' centred unit vectors."""
        return centred(self.vectors_ND)

    @cached_property
    def smoothed_ND(self) -> np.ndarray:
        """Return a unit vector for each text's neighbourhood."""
        return unit(self.graph_NN @ self.centred_ND)

    def centred_names(self, labels: np.ndarray) -> np.ndarray:
        """Return some labels' centred names. A lone name has no others to differ from, so it is set against texts."""
        if len(labels) > 1:
            return centred(self.names_CD[labels])
        return unit(self.names_CD[labels] - self.vectors_ND.mean(0))

    def nearness(self, labels: np.ndarray) -> np.ndarray:
        """Return how near each text and its neighbours are to each of these labels' names."""
        return self.graph_NN @ (self.centred_ND @ self.centred_names(labels).T)

    def neighbourhood_kernel(self, rows_K: np.ndarray) -> np.ndarray:
        """Return how alike each text's neighbourhood is to that of each of these rows."""
        return (self.smoothed_ND @ self.smoothed_ND[rows_K].T).clip(0) ** 2

    def word_kernel(self, rows_K: np.ndarray) -> np.ndarray:
        """Return how alike each text's words are to those of each of these rows."""
        return (self.words_NU @ self.words_NU[rows_K].T).toarray()

    def kernel(self, rows_K: np.ndarray) -> np.ndarray:
        """Return how alike each text is to each of these rows, by all three measures."""
        own_NK = (self.centred_ND @ self.centred_ND[rows_K].T).clip(0) ** 2
        by_neighbours, by_vector, by_words = KERNEL_MIX
        return (
            by_neighbours * self.neighbourhood_kernel(rows_K) + by_vector * own_NK + by_words * self.word_kernel(rows_K)
        )
