"""Opens a model on the local disk, and identifies it by its content."""

from __future__ import annotations

import os
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from safetensors import SafetensorError, safe_open

from tars_model.checkpoints import hub
from tars_model.checkpoints.card import CARD_FILE, FORMAT_VERSION, LABEL_VECTORS_FILE, WEIGHTS_FILE, ModelCard
from tars_model.checkpoints.foreign import infer_card, read_json, was_misread
from tars_model.errors import InputError, first_line
from tars_model.fingerprints import fingerprint_file, fingerprint_json

DEFAULT_PAIR_MODEL = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"
DEFAULT_DUAL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_DUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?")
_MODEL_FILE = re.compile(
    r"(tars|config.*|modules|sentence_bert_config|tokenizer.*|special_tokens_map|added_tokens|vocab|.*\.index)\.json"
    r"|(vocab|merges)\.txt|.*\.model|.*\.safetensors"
)


@dataclass(frozen=True)
class Checkpoint:
    """A model's folder, with its card and the fingerprint of its files."""

    name: str
    folder: Path
    card: ModelCard
    # The files that decide its scores, relative to `folder`.
    files: tuple[str, ...]
    fingerprint: str
    revision: str | None = None
    # The fingerprint of the files that say nothing about labels.
    weights_fingerprint: str = ""
    # The settings that have changed its card and its fingerprint; see `tars_model.classifiers.overrides`.
    overrides: dict[str, str | int] = field(default_factory=dict, hash=False)

    @classmethod
    def open(cls, reference: str | os.PathLike[str] | Checkpoint) -> Checkpoint:
        """Open a folder, which needs no network, or download a model by its Hub name."""
        if isinstance(reference, Checkpoint):
            return reference
        name = os.fspath(reference)
        folder = Path(os.path.expanduser(name))
        revision = None
        if not name or not folder.is_dir():
            if folder.exists() or not isinstance(reference, str) or not _HUB_NAME.fullmatch(name):
                raise InputError(f"The model {name!r} is neither a folder nor a Hub name. Check the path.")
            folder = hub.download(name)
            revision = folder.name
        folder = folder.absolute()
        try:
            card = _read_card(folder)
            files = _model_files(folder, card)
            digests = {file: fingerprint_file(folder / file) for file in files}
            fingerprint = fingerprint_json(digests)
            # Scores that were stored while a part of the model was ignored are wrong, and must not pass for its own.
            if card.kind == "static" and not card.head and _has_folded_table(folder / card.encoder_path):
                fingerprint = fingerprint_json([fingerprint, "folded"])
            if was_misread(folder, card):
                fingerprint = fingerprint_json([fingerprint, "settings applied"])
        except (SafetensorError, OSError) as error:
            raise InputError(
                f"The model {name} has damaged weights ({first_line(error)}). Copy or download it again."
            ) from error
        weights = {file: digest for file, digest in digests.items() if file not in (CARD_FILE, LABEL_VECTORS_FILE)}
        return cls(name, folder, card, files, fingerprint, revision, fingerprint_json(weights))

    @property
    def network_fingerprint(self) -> str:
        """Return a fingerprint of the network and its tokenizer, which a student shares with its untrained encoder."""
        card = self.card.without_head()
        reading = replace(card, dual=replace(card.dual, scale=0, bias=0), template="", taught=(), student=False)
        return fingerprint_json([self.weights_fingerprint, asdict(reading) | {"head": None}])

    @property
    def encoder_folder(self) -> Path:
        """Return the folder that holds the encoder's weights and tokenizer."""
        return self.folder / self.card.encoder_path

    @property
    def has_head(self) -> bool:
        """Return whether the model can score. A plain encoder can only be trained."""
        return self.card.kind != "encoder"

    def require_head(self) -> Checkpoint:
        """Return this checkpoint, or raise if it cannot score."""
        if not self.has_head:
            raise no_head(self.name)
        return self


def no_head(name: str) -> InputError:
    """Return the error for scoring with a plain encoder."""
    return InputError(
        f"The model {name} has no trained head that says whether a label holds (an NLI head with a class named "
        "'entailment', or a single logit), so its scores would mean nothing. "
        f"Train it first with `tars finetune DATA --labels CATALOG --model {name} --output DIR`."
    )


def _read_card(folder: Path) -> ModelCard:
    path = folder / CARD_FILE
    try:
        if not path.exists():
            return infer_card(folder)
        stored = read_json(path)
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} has format version {stored['format_version']}. Upgrade tars-pipeline to read it.")
        return ModelCard.parse(stored)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"The configuration in {folder} is damaged ({first_line(error)}). Copy or download the model again."
        ) from error


def _has_folded_table(folder: Path) -> bool:
    with safe_open(folder / WEIGHTS_FILE, "np") as weights:
        return not {"mapping", "weights"}.isdisjoint(weights.keys())


def _model_files(folder: Path, card: ModelCard) -> tuple[str, ...]:
    modules = [module["path"] for module in read_json(folder / "modules.json", [])]
    module_folders = {
        folder / at for at in ["", card.encoder_path, *modules, *(step.path for step in card.dual.projections)]
    }
    files: list[Path] = []
    for module_folder in filter(Path.is_dir, module_folders):
        files += [file for file in module_folder.iterdir() if file.is_file() and _MODEL_FILE.fullmatch(file.name)]
        weights = list(module_folder.glob("*.safetensors"))
        for file in weights:
            with safe_open(file, "np"):  # reads the header, which exposes a file that was cut short
                pass
        if not weights:
            weights = list(module_folder.glob("pytorch_model*.bin"))
            files += weights
        if not weights and module_folder == folder / card.encoder_path:
            raise InputError(f"{module_folder} has no weights (model.safetensors). Copy or download the model again.")
    return tuple(sorted(file.relative_to(folder).as_posix() for file in files))
