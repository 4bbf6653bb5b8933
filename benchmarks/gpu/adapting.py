"""Learning from a corpus and then tagging it, beside what the zero-shot pipeline needs for the same texts."""

from collections.abc import Iterator

from benchmarks.common import timed
from benchmarks.gpu.scoring import by_pipeline
from benchmarks.gpu.workload import CATALOG, Row, Workload
from tars_model import Classifier


def adapt(work: Workload) -> Iterator[Row]:
    """Yield the rates over the whole corpus, with learning and without it."""
    import mlflow  # noqa: F401  # if it is missing, that should show before the texts are made

    import pipeline

    texts = work.texts(work.size.corpus)
    models = {"teacher": work.pair_model, "encoder": work.dual_model}
    output = work.folder / "student"
    learning, learnt = timed(
        pipeline.adapt, {"text": texts}, CATALOG, output, **models, device=work.device, runner="local"
    )
    student = Classifier.load(learnt.output, device=work.device)
    scoring, _ = timed(student.score, texts, CATALOG)
    yield Row(f"tars, with {learning:.0f} s of learning from {len(texts):,} texts", len(texts) / (learning + scoring))
    yield Row(f"tars, its {learnt.kind} student alone", work.rate(len(texts), student.score, texts, CATALOG))
    yield max(by_pipeline(work), key=lambda row: row.texts_per_second)
