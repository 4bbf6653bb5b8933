"""The paper's datasets, from the Hub or from a folder."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from tars_model import Catalog

TITLES = {
    "amazon_full": "Amazon",
    "yelp_full": "Yelp",
    "dbpedia14": "DBpedia",
    "agnews": "AG News",
    "trec6": "TREC-6",
    "trec50": "TREC-50",
}


def _sentiment(star: str) -> str:
    return ["very negative", "negative", "neutral", "positive", "very positive"][int(star[0]) - 1] + " sentiment"


def _topic(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.replace("Sci/Tech", "science technology")).lower()


def _question(subject: str) -> str:
    return f"question about {subject}"


class HubSource(NamedTuple):
    name: str
    text: str
    label: str
    # The column that a label's wording is made from.
    described_by: str
    wording: Callable[[str], str]


_AMAZON = "yassiracharki/Amazon_Reviews_for_Sentiment_Analysis_fine_grained_5_classes"
HUB = {
    "amazon_full": HubSource(_AMAZON, "review_text", "class_index", "class_index", _sentiment),
    "yelp_full": HubSource("Yelp/yelp_review_full", "text", "label", "label", _sentiment),
    "dbpedia14": HubSource("fancyzhx/dbpedia_14", "content", "label", "label", _topic),
    "agnews": HubSource("fancyzhx/ag_news", "text", "label", "label", _topic),
    "trec6": HubSource("SetFit/TREC-QC", "text", "label_coarse_original", "label_coarse_text", _question),
    "trec50": HubSource("SetFit/TREC-QC", "text", "label_original", "label_text", _question),
}


@dataclass(frozen=True)
class Split:
    """One column of a `datasets.Dataset`, and each row's position in the catalog."""

    column: Any
    labels: np.ndarray

    def texts(self, rows: Sequence[int] | np.ndarray) -> list[str]:
        return [text or "" for text in self.column[[int(row) for row in rows]]]


class Corpus(NamedTuple):
    catalog: Catalog
    train: Split
    test: Split


@cache
def load_corpus(name: str, data: Path | None) -> Corpus:
    from datasets import Dataset

    if data is None:
        return from_hub(HUB[name])
    splits = [Dataset(pq.read_table(data / name / f"{split}.parquet")) for split in ("train", "test")]
    return _corpus(Catalog.load(data / name / "labels.csv"), splits, "text", "label")


def from_hub(source: HubSource) -> Corpus:
    from datasets import load_dataset

    train, test = load_dataset(source.name, split=["train", "test"])
    subjects = dict(zip(_strings(train, source.label), _strings(train, source.described_by), strict=True))
    catalog = Catalog.load({id_: source.wording(subject) for id_, subject in sorted(subjects.items())})
    return _corpus(catalog, [train, test], source.text, source.label)


def _corpus(catalog: Catalog, splits: list[Any], text: str, label: str) -> Corpus:
    positions = ([catalog.positions[id_] for id_ in _strings(split, label)] for split in splits)
    return Corpus(catalog, *(Split(split[text], np.array(own)) for split, own in zip(splits, positions, strict=True)))


def _strings(dataset: Any, column: str) -> list[str]:
    names = getattr(dataset.features[column], "names", None)
    return [names[value] if names else str(value) for value in dataset.data[column].to_pylist()]
