"""How far our scores are from the Transformers pipeline's, and how far half precision moves them."""

import numpy as np

from benchmarks.common import BART, ask_pipeline, load_test, parser, print_table, zero_shot_pipeline
from tars_model import Catalog, Classifier
from tars_model.checkpoints.checkpoint import DEFAULT_PAIR_MODEL

MODELS = (DEFAULT_PAIR_MODEL, "cross-encoder/nli-MiniLM2-L6-H768", BART)


def differences(model: str, texts: list[str], catalog: Catalog) -> list[object]:
    ours = Classifier.load(model, device="cpu")
    scores = np.asarray(ours.score(texts, catalog))
    peer = ask_pipeline(
        zero_shot_pipeline(ours.checkpoint.folder, device="cpu"), texts, catalog, ours.checkpoint.card.template
    )
    return [model, type(ours.engine).__name__, f"{np.abs(scores - peer).max():.1e}"]


def main() -> None:
    table, catalog = load_test(parser(__doc__).parse_args().data, "agnews", 50)
    texts = table["text"].to_pylist()
    # The last text is longer than any of the models can read.
    probes = [*texts[:15], " ".join(texts)]
    print_table(["Model", "Engine", "Largest difference"], (differences(model, probes, catalog) for model in MODELS))
    full, half = (np.asarray(Classifier.load(dtype=dtype).score(texts, catalog)) for dtype in ("float32", "float16"))
    moved = np.abs(full - half)
    changed = (full.argmax(1) != half.argmax(1)).sum()
    print(
        f"\nHalf precision: mean {moved.mean():.1e}, most {moved.max():.1e}, {changed} of {len(texts)} labels changed"
    )


if __name__ == "__main__":
    main()
