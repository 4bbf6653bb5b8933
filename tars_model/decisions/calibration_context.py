"""Record what a label's threshold was fitted to, and refuse to apply it to other scores.

A label's `calibrated_for` reads `MODEL, fitted on ARGUMENTS #MODEL_DIGEST-WORDING_DIGEST`. The arguments name the
labelled rows and the target, and may be absent. The mark is kept with each label, so that it survives any format, a
spreadsheet, and the merging of two catalogs.
"""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tars_model.catalog import Catalog
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.errors import InputError, listing
from tars_model.fingerprints import fingerprint_json

FITTED_ON = ", fitted on "
# Every label repeats the arguments, so a long list of files is left out.
MOST_ARGUMENT_CHARACTERS = 400


@dataclass(frozen=True)
class CalibrationContext:
    """Everything that a threshold depends on, apart from its label."""

    checkpoint: Checkpoint
    template: str
    multi_label: bool
    uses_windows: bool

    def marks(self, catalog: Catalog, arguments: Sequence[str] = ()) -> list[str]:
        """Return the `calibrated_for` of each label."""
        name = self.checkpoint.name
        if 0 < len(shlex.join(arguments)) <= MOST_ARGUMENT_CHARACTERS:
            name += FITTED_ON + shlex.join(arguments)
        # The first two types are written as they were in marks from before there were types.
        written = {"single": False, "multi": True, "scale": "scale"}
        types = catalog.task_types(self.multi_label)
        digests = (
            fingerprint_json([wording, written[types[label.task]], self.uses_windows])
            for label, wording in zip(catalog, catalog.wordings(self.template), strict=True)
        )
        return [f"{name} #{self.checkpoint.fingerprint[:12]}-{digest[:6]}" for digest in digests]

    def check(self, catalog: Catalog, source: object = None) -> None:
        """Raise `InputError` if a threshold was fitted to other scores than these. `source` is the catalog as given."""
        if not any(label.calibrated_for for label in catalog):
            return
        stale = {
            label.id: label.calibrated_for
            for label, mark in zip(catalog, self.marks(catalog), strict=True)
            if label.calibrated_for and label.threshold is not None
            if label.calibrated_for.rpartition("#")[2] != mark.rpartition("#")[2]
        }
        if not stale:
            return
        description, _, digests = next(iter(stale.values())).rpartition("#")
        name, _, arguments = description.strip().partition(FITTED_ON)
        if digests.startswith(self.checkpoint.fingerprint[:12]):
            cause = (
                "with another wording, task_type, --template, --multi-label or --long-text. Give the same as then, or"
            )
        else:
            cause = (
                f"for another model, {name or digests} ({digests[:8]}), and this is {self.checkpoint.name} "
                f"({self.checkpoint.fingerprint[:8]}). Score with that model, or"
            )
        raise InputError(
            f"The thresholds of {listing(stale, 5)} were calibrated {cause} calibrate again on labelled rows: "
            f"`{self._command(arguments, source, bool(catalog.tree))}`. "
            "To keep a threshold as your own, clear its calibrated_for."
        )

    def _command(self, arguments: str, source: object, is_tree: bool) -> str:
        """Return the command that calibrates the catalog for this context. What is not known is in capitals."""
        data = ["DATA"]
        with suppress(ValueError):  # the mark was edited, and has a stray quote
            data = shlex.split(arguments) or data
        file = source if isinstance(source, str | os.PathLike) else "CATALOG"
        settings = {
            "labels": file,
            "output": file,
            "model": self.checkpoint.name,
            "template": self.template if self.template != self.checkpoint.card.template else None,
            "long_text": "windows" if self.uses_windows else None,
            "multi_label": self.multi_label,
            "tree": is_tree,
        }
        return shlex.join(["tars", "calibrate", *data, *as_flags(settings | self.checkpoint.overrides)])


def as_flags(settings: Mapping[str, object]) -> list[str]:
    """Return the settings as the words of a command line, leaving out those that are None or False."""
    words = []
    for name, setting in settings.items():
        flag = "--" + name.replace("_", "-")
        for value in setting if isinstance(setting, list) else [setting]:
            if value is True:
                words.append(flag)
            elif value is not None and value is not False:
                words += [flag, str(value)]
    return words
