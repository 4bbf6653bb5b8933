"""A pair model is a cross-encoder, which gives one logit for a text and a label together."""

from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tars_model.checkpoints.card import HEAD_FILE, ModelCard, PairHead
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.networks.packed_bert import packed_pass
from tars_model.networks.stock import call_stock, lean_pass, load_stock
from tars_model.quiet import quiet_libraries

PAPER_HEAD = PairHead(layer="linear", label_first=True, true_index=1, false_index=0)


class PairNetwork(nn.Module):
    """An encoder and a head. The sigmoid of its output is the probability that the label holds."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        """Load the network. A checkpoint with no pair head gets a new, untrained one."""
        super().__init__()
        self.head = checkpoint.card.pair or PAPER_HEAD
        self.card = checkpoint.card
        self.model = load_stock(checkpoint, classifier=self.head.layer == "classifier")
        self.linear = nn.Linear(self.model.config.hidden_size, 2) if self.head.layer == "linear" else None
        self.lean: nn.Module | None = None
        self.packs = False
        if checkpoint.card.pair is None:
            self.card = ModelCard(kind="pair", pair=self.head)
        elif self.linear is not None:
            self.linear.load_state_dict(load_file(checkpoint.folder / HEAD_FILE))
        self.eval()

    def make_lean(self, max_length: int) -> None:
        """Switch to a lean pass for inputs of up to `max_length` tokens, if the architecture has one."""
        self.lean = lean_pass(self.model.base_model, first_only=True, max_length=max_length)

    def forward(self, ids_BL: Tensor, segments_BL: Tensor, mask_BL: Tensor, skip_B: Tensor) -> Tensor:
        """Return a logit for each pair."""
        if self.lean is not None:
            logits = self._classify(self.lean(ids_BL, segments_BL, mask_BL))
        elif self.packs:
            logits = self._classify(packed_pass(self.model.base_model, ids_BL, segments_BL, mask_BL, first_only=True))
        else:
            output = call_stock(self.model, ids_BL, segments_BL, mask_BL)
            logits = output.logits if self.linear is None else self._classify(output.last_hidden_state)
        true = logits[:, self.head.true_index].float()
        # The sigmoid of this difference is the softmax over the two classes.
        return true if self.head.false_index is None else true - logits[:, self.head.false_index].float()

    def _classify(self, states_BLD: Tensor) -> Tensor:
        if self.linear is not None:
            return self.linear(states_BLD[:, 0])
        pooler = getattr(self.model, "pooler", None) or getattr(self.model.base_model, "pooler", None)
        pooled = pooler(states_BLD) if pooler else states_BLD
        return self.model.classifier(self.model.dropout(pooled) if hasattr(self.model, "dropout") else pooled)

    def save_weights(self, folder: Path) -> None:
        """Write the encoder and its head to a model's folder."""
        with quiet_libraries():
            self.model.save_pretrained(folder)
        if self.linear is not None:
            save_file(self.linear.state_dict(), folder / HEAD_FILE)
