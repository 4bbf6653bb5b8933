"""Making a student from texts whose labels have been settled: a dual one, and from that a static one."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.commands.adapt.teacher_labels import TeacherLabels, score_here
from pipeline.commands.model_run import open_storage
from pipeline.messages import counted
from pipeline.models.folder import ModelFolder
from pipeline.models.model import Model
from pipeline.models.scorer import Scorer
from pipeline.runners.training.spec import Examples, TrainingSpec
from pipeline.runners.training.trainer import train
from pipeline.settings.training import AdaptSettings
from pipeline.storage.errors import writing_to
from pipeline.storage.path import StoragePath
from pipeline.tracking.training_log import TrainingLog
from tars_model import Catalog, Classifier, DecisionRule
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.fingerprints import fingerprint_json
from tars_model.training.examples import EXAMPLE_SCHEMA, Example, LabelSpace
from tars_model.training.hyperparameters import Hyperparameters, TrainingMethod
from tars_model.training.methods import NeighbourTraining

MOST_COMPARED = 1000
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class DualStudent:
    folder: Path
    # What it learnt from, and the teacher's answers that it did not see.
    taught: TeacherLabels
    held_out: TeacherLabels = field(default_factory=lambda: TeacherLabels([], []))
    relied_on: list[str]


def chosen_hyperparameters(settings: AdaptSettings) -> dict[str, Any]:
    return settings.model_dump(include={"seed", "epochs", "batch_size", "learning_rate", "layers"})


def student_scorer(settings: AdaptSettings, catalog: Catalog, checkpoint: Checkpoint) -> Scorer:
    return Scorer(
        model=Model(checkpoint),
        picker=None,
        shortlist=None,
        catalog=catalog,
        template=checkpoint.card.template,
        rule=DecisionRule(multi_label=settings.multi_label, threshold=settings.threshold),
        device=settings.device,
        dtype=settings.dtype,
        long_text=settings.long_text,
    )


@dataclass(frozen=True, kw_only=True)
class StudentTrainer:
    settings: AdaptSettings
    method: TrainingMethod
    base: Checkpoint
    space: LabelSpace
    # The run's own place in storage, its log, and a local folder that goes when it ends.
    location: StoragePath
    run: TrainingLog
    scratch: Path

    def scorer(self, checkpoint: Checkpoint) -> Scorer:
        return student_scorer(self.settings, self.space.catalogs[0], checkpoint)

    def train_dual(self, examples: Sequence[Example], is_noisy: bool, epochs: int | None = None) -> Checkpoint:
        chosen = chosen_hyperparameters(self.settings)
        chosen["epochs"] = chosen["epochs"] or epochs
        hyperparameters = self.method.choose_hyperparameters(self.base, len(examples), student=is_noisy, **chosen)
        # Scores differ by rounding from one run to the next, so only the texts and their best labels count.
        content = [(example.text, example.labels[:1] if is_noisy else example.labels) for example in examples]
        return self._train_once(self.method, hyperparameters, examples, content)

    def train_on_neighbours(self, examples: Sequence[Example], neighbour_of: Mapping[str, str]) -> Checkpoint:
        method = NeighbourTraining(neighbour_of)
        chosen = chosen_hyperparameters(self.settings)
        hyperparameters = method.choose_hyperparameters(self.base, len(examples), **chosen)
        content = [(example.text, example.labels, neighbour_of[example.text]) for example in examples]
        return self._train_once(method, hyperparameters, examples, content)

    def _train_once(
        self, method: TrainingMethod, hyperparameters: Hyperparameters, examples: Sequence[Example], content: object
    ) -> Checkpoint:
        """It is kept in storage, as the way to a static student, whether that is made now or next week."""
        rows = [example._replace(row=row) for row, example in enumerate(examples)]
        key = fingerprint_json([self.base.fingerprint, self.space.wordings, asdict(hyperparameters), content])[:16]
        kept = ModelFolder(open_storage(self.settings.storage) / "students" / key)
        if not kept.record():
            spec = TrainingSpec(
                method=method,
                base=self.base,
                space=self.space,
                hyperparameters=hyperparameters,
                train=Examples([pa.Table.from_pylist([row._asdict() for row in rows], EXAMPLE_SCHEMA)], len(rows)),
                validation=Examples([], 0),
            )
            # A run may train twice, and neither must find the other's checkpoints.
            location = self.location / key
            with writing_to(location):
                location.make()
            (self.scratch / key).mkdir()
            kept.install(train(spec, self.settings.worker_options, location, self.run, self.scratch / key).model, {})
        return Checkpoint.open(kept.local_copy())

    def fit_faster(
        self, kind: type[Classifier], dual: DualStudent, further: pa.Array, compare: bool
    ) -> tuple[Path, float | None]:
        """With `compare`, some of the further texts are held out, for the share on which the two students agree."""
        log.info("The dual student scores %s, to teach the last one.", counted(len(further), "more document"))
        scorer = self.scorer(Checkpoint.open(dual.folder))
        more = score_here(scorer, further)
        held = min(MOST_COMPARED, len(more) // 5) if compare else 0
        folder = self.scratch / "faster"
        examples = dual.taught.examples + more[held:].examples
        kind.fit_to_dual(scorer.load_on_driver().classifier, examples, self.space, self.settings.seed, folder)
        if not held:
            return folder, None
        answers = score_here(self.scorer(Checkpoint.open(folder)), more[:held].texts)
        same = [set(ours) == set(theirs) for ours, theirs in zip(answers.chosen, more.chosen, strict=False)]
        return folder, float(np.mean(same))
