"""Applies settings that change what a model reads. They change its fingerprint, so stored scores are not reused."""

import logging
import shlex
from dataclasses import dataclass, replace

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.checkpoints.foreign import declared_prompts, encoder_settings, is_setfit
from tars_model.errors import InputError
from tars_model.fingerprints import fingerprint_json
from tars_model.tokens.tokeniser import Tokeniser

SHORTEST_MAX_LENGTH = 16
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class ModelOverrides:
    """The user's length limit and prompts. None keeps the model's own value."""

    max_length: int | None = None
    text_prompt: str | None = None
    label_prompt: str | None = None

    def __post_init__(self) -> None:
        if self.max_length is not None and self.max_length < SHORTEST_MAX_LENGTH:
            raise InputError(f"max_length is {self.max_length}. Give at least {SHORTEST_MAX_LENGTH} tokens.")

    @property
    def prompts(self) -> dict[str, str]:
        """Return the prompts that were given, by name."""
        given = {"text_prompt": self.text_prompt, "label_prompt": self.label_prompt}
        return {name: prompt for name, prompt in given.items() if prompt is not None}

    @property
    def without_prompts(self) -> "ModelOverrides":
        """Return the same overrides without the prompts."""
        return ModelOverrides(max_length=self.max_length)

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        """Return the checkpoint with these overrides. One that restates the model's own value changes nothing."""
        card = checkpoint.card
        if self.prompts and card.kind == "pair":
            raise InputError(
                f"{checkpoint.name} is a pair model, and --text-prompt and --label-prompt are for dual ones. "
                "Leave them out, and word its labels with --template."
            )
        prompts = {name: prompt for name, prompt in self.prompts.items() if prompt != getattr(card.dual, name)}
        changes: dict[str, str | int] = dict(prompts)
        card = replace(card, dual=replace(card.dual, **prompts))  # type: ignore[arg-type]
        if self.max_length is not None and self.max_length < Tokeniser.load(checkpoint).max_length:
            changes["max_length"] = self.max_length
            card = replace(card, max_length=self.max_length)
        if not changes:
            return checkpoint
        fingerprint = fingerprint_json([checkpoint.fingerprint, changes])
        return replace(checkpoint, card=card, fingerprint=fingerprint, overrides=checkpoint.overrides | changes)

    def open(self, checkpoint: Checkpoint) -> Checkpoint:
        """Apply the overrides to a model that the user has just named, and warn of its parts that go unused."""
        if is_setfit(checkpoint.folder):
            log.warning(
                "%s is a SetFit model. Its trained head is a pickle, which tars never loads, so scores come from how "
                "near a text is to each label's name. To teach it your labels, run `tars finetune` on it.",
                checkpoint.name,
            )
        if tokens := encoder_settings(checkpoint.encoder_folder).get("query_length"):
            log.warning("%s cuts queries at %d tokens, but tars never cuts a label.", checkpoint.name, tokens)
        if not self.prompts and checkpoint.card.kind != "pair":
            _warn_of_unused_prompts(checkpoint)
        return self.apply(checkpoint)


def _warn_of_unused_prompts(checkpoint: Checkpoint) -> None:
    used = (checkpoint.card.dual.text_prompt, checkpoint.card.dual.label_prompt)
    prompts = declared_prompts(checkpoint.folder)
    if unused := [f"{name} ({shlex.quote(prompt)})" for name, prompt in prompts.items() if prompt not in ("", *used)]:
        log.warning(
            "%s declares prompts that are not being used: %s. If it needs them, give the one for documents as "
            "--text-prompt and the one for queries as --label-prompt. --text-prompt %s keeps things as they are.",
            checkpoint.name,
            ", ".join(unused[:8]),
            shlex.quote(used[0]),
        )
