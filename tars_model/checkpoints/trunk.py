"""Makes an encoder of a pair model's lower layers, which know what it knows of tone and take one pass for a text."""

import json
import shutil
from pathlib import Path

from tars_model.cache import cached_folder
from tars_model.checkpoints.card import CARD_FILE, HEAD_FILE, ModelCard
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.checkpoints.foreign import read_json

# The top layers serve only the pair model's own question.
KEPT_SHARE = 5 / 6
MAX_LENGTH = 256


def trunk_of(pair: Checkpoint) -> Checkpoint | None:
    """Return the pair model's lower layers as a dual model, or None if it is no plain stack of encoder layers."""
    config = read_json(pair.encoder_folder / "config.json")
    if not pair.card.pair or config.get("is_encoder_decoder") or "num_hidden_layers" not in config:
        return None

    def build(folder: Path) -> None:
        for name in set(pair.files) - {CARD_FILE, HEAD_FILE}:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(pair.folder / name, folder / name)
        layers = round(KEPT_SHARE * config["num_hidden_layers"])
        shorter = config | {"num_hidden_layers": layers}
        if config.get("layer_types"):
            shorter["layer_types"] = config["layer_types"][:layers]
        (folder / pair.card.encoder_path / "config.json").write_text(json.dumps(shorter, indent=1))
        max_length = min(MAX_LENGTH, pair.card.max_length or MAX_LENGTH)
        ModelCard(kind="dual", encoder_path=pair.card.encoder_path, max_length=max_length).save(folder)

    return Checkpoint.open(cached_folder(f"trunk-{pair.fingerprint}", build))
