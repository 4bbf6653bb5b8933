"""BERTopic's side of `benchmarks.discovering`. It runs in an environment of its own, on the vectors it is given."""

import sys

import numpy as np
from bertopic import BERTopic
from umap import UMAP


def main(place: str, groups: int, seed: int) -> None:
    given = np.load(f"{place}.npz")
    texts = given["texts"].tolist()
    # These are BERTopic's own defaults, with a seed.
    reducer = UMAP(n_neighbors=15, n_components=5, min_dist=0.0, metric="cosine", random_state=seed)
    # Its outliers count as one of its topics.
    model = BERTopic(language=None, umap_model=reducer, nr_topics=groups + 1)
    topics, _ = model.fit_transform(texts, given["vectors"])
    if -1 in topics:
        topics = model.reduce_outliers(texts, topics, strategy="embeddings", embeddings=given["vectors"])
    np.save(f"{place}.npy", topics)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
