"""Makes up inputs with which to trace a network and to check its export."""

import numpy as np

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.tokens.sequences import Batch, TokenLists
from tars_model.tokens.tokeniser import Tokeniser

LONGEST_PROBE = 1024
_PROBE_TEXT = "The quick review of 12 orders found that two parcels arrived late, and one was damaged. "


def probe_batches(checkpoint: Checkpoint, tokeniser: Tokeniser) -> list[Batch]:
    """Return the batch to trace, and then other shapes, since tracing can freeze a length or a branch."""
    longest = min(tokeniser.max_length, LONGEST_PROBE)
    shapes = [[9, 4], [1], [6, 6, 6], [3, 27, 14, 8, 20], [longest]]
    return [probe_batch(checkpoint, tokeniser, lengths) for lengths in shapes]


def probe_batch(checkpoint: Checkpoint, tokeniser: Tokeniser, lengths: list[int]) -> Batch:
    """Return a batch with a made-up text of each length."""
    words = np.resize(tokeniser.encode([_PROBE_TEXT]).flat(), min(tokeniser.max_length, LONGEST_PROBE))
    if tokeniser.pad_id is None:
        lengths = [max(lengths)] * len(lengths)
    texts = TokenLists.of([np.roll(words, row)[:length].tolist() for row, length in enumerate(lengths)])
    if checkpoint.card.pair:
        labels = TokenLists.of([words[:2].tolist()] * len(lengths))
        sequences = tokeniser.pairs(texts, labels, checkpoint.card.pair.label_first)
    else:
        sequences = tokeniser.singles(texts)
    return sequences.batch(np.arange(len(lengths)))
