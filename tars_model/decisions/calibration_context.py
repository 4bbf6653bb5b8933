"""A label's `calibrated_for`: the model's name, then `#`, a digest of the model, and one of how it was asked.

It is kept with each label, so that it survives any format, a spreadsheet, and the merging of two catalogs.
"""

from dataclasses import dataclass

from tars_model.catalog import Catalog, Label
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.errors import listing
from tars_model.fingerprints import fingerprint_json


@dataclass(frozen=True)
class CalibrationContext:
    """All that a threshold depends on, beside its label."""

    checkpoint: Checkpoint
    template: str
    multi_label: bool
    uses_windows: bool

    def mark(self, label: Label) -> str:
        """Of a label from a flattened catalog."""
        manner = fingerprint_json([self.template.replace("{}", label.name), self.multi_label, self.uses_windows])
        return f"{self.checkpoint.name} #{self.checkpoint.fingerprint[:12]}-{manner[:6]}"

    def mismatch(self, catalog: Catalog) -> str | None:
        """A warning, if some thresholds were fitted to other scores than these."""
        reworded = []
        for label in catalog.flattened:
            if label.calibrated_for and label.threshold is not None:
                name, _, digests = label.calibrated_for.rpartition("#")
                if not digests.startswith(self.checkpoint.fingerprint[:12]):
                    return (
                        f"The catalog was calibrated for another model, {name.strip() or digests} ({digests[:8]}), "
                        f"and this is {self.checkpoint.name} ({self.checkpoint.fingerprint[:8]}). Its thresholds may "
                        "not hold: run `tars calibrate` again."
                    )
                if not self.mark(label).endswith(digests):
                    reworded.append(label.id)
        if not reworded:
            return None
        return (
            f"The thresholds of {listing(reworded, 5)} were calibrated with another wording, --template, --multi-label "
            "or --long-text, and may not hold. Use the same again, or run `tars calibrate`."
        )
