"""The two sizes at which the experiments run."""

from dataclasses import dataclass

from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL

BERT_BASE = "google-bert/bert-base-uncased"


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """None means all rows, or the choice that `tars finetune` would make."""

    # What TARS and both baselines start from, and what the dual model does.
    encoder: str
    dual_encoder: str
    max_length: int
    shots: tuple[int, ...]
    new_class_shots: tuple[int, ...]
    seeds: int
    # For TREC-6 → TREC-50.
    trec_seeds: int
    source_rows: int | None
    # TREC's questions are so short that all of them cost less than a sample of the others.
    trec_source_rows: int | None
    test_rows: int | None
    retention_rows: int | None
    retention_test_rows: int | None
    batch_size: int | None
    # By architecture.
    source_epochs: dict[str, int]
    few_shot_epochs: int | None
    # Whether the best epoch is chosen on held-out rows.
    holds_out: bool


FULL = Protocol(
    encoder=BERT_BASE,
    dual_encoder=BERT_BASE,
    max_length=512,
    shots=(0, 1, 2, 4, 8, 10, 100),
    new_class_shots=(0, 1, 2, 4, 8, 10, 100),
    seeds=5,
    trec_seeds=5,
    source_rows=None,
    trec_source_rows=None,
    test_rows=None,
    retention_rows=None,
    retention_test_rows=None,
    batch_size=16,
    source_epochs={"pair": 20, "softmax": 20, "dual": 20},
    few_shot_epochs=20,
    holds_out=True,
)
SMALL = Protocol(
    encoder="cross-encoder/ms-marco-MiniLM-L6-v2",
    dual_encoder=DEFAULT_DUAL_MODEL,
    max_length=64,
    shots=(0, 2, 8),
    new_class_shots=(0, 1, 2),
    seeds=1,
    trec_seeds=3,
    source_rows=2000,
    trec_source_rows=None,
    test_rows=500,
    retention_rows=300,
    retention_test_rows=100,
    batch_size=None,
    source_epochs={"pair": 1, "softmax": 2, "dual": 1},
    few_shot_epochs=None,
    holds_out=False,
)
PROTOCOLS = {"small": SMALL, "full": FULL}
