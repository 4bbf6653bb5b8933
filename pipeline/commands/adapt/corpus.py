"""A student from the corpus's own clusters, the labels' names, any examples and a few of the teacher's answers."""

import logging
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.commands.adapt.students import DualStudent, StudentTrainer
from pipeline.commands.adapt.teacher_labels import SMALLEST_TARGET, TeacherLabels
from pipeline.commands.adapt.teachers import Teacher
from pipeline.commands.model_run import open_storage
from pipeline.runners.scoring.embedding import embed_texts
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.training import adaptation
from tars_model.training.examples import Example, target_matrix

CHECKING_SAMPLE = 600
# The teacher is tested on at most this share of its sample, and must be so much better to overrule the examples.
EXAMPLES_SHARE = 0.25
CLEARLY_BETTER = 0.05
# The encoder is trained once half of the labels have so many examples.
FEWEST_EXAMPLES_TO_TRAIN = 3
# In fitting the labels' vectors, an example counts as so many texts of the corpus.
EXAMPLE_WEIGHT = 10
log = logging.getLogger("tars")


class CorpusLearner:
    """Its texts are the sample's and then the examples'. Arrays have a row for each, and a column for each label."""

    def __init__(
        self, trainer: StudentTrainer, teacher: Teacher | None, sample: pa.Array, examples: Sequence[Example]
    ) -> None:
        self.trainer = trainer
        self.catalog = trainer.space.catalogs[0]
        self.examples = examples
        self.held_out, self.answers, self.answers_on_examples = self._ask(teacher, sample)
        given = pa.array([example.text for example in examples], sample.type)
        unlabelled = sample.filter(pc.invert(pc.is_in(sample, pa.concat_arrays([self.held_out.texts, given]))))
        self.texts = pa.concat_arrays([unlabelled, given])
        self.row_of = {text: row for row, text in enumerate(self.texts.to_pylist())}
        self.example_rows = np.arange(len(unlabelled), len(self.texts))
        self._embed_with(trainer.base)

    def _ask(self, teacher: Teacher | None, sample: pa.Array) -> tuple[TeacherLabels, TeacherLabels, TeacherLabels]:
        """Its answers to hold out, those to learn from, and those on some of the examples."""
        if teacher is None:
            return TeacherLabels([], []), TeacherLabels([], []), TeacherLabels([], [])
        most = self.trainer.settings.teacher_sample or CHECKING_SAMPLE
        order = np.random.default_rng(self.trainer.settings.seed).permutation(len(self.examples))
        tested = pa.array([self.examples[row].text for row in order[: int(EXAMPLES_SHARE * most)]], sample.type)
        given = pa.array([example.text for example in self.examples], sample.type)
        asked = sample.filter(pc.invert(pc.is_in(sample, given)))[: most - len(tested)]
        answers = teacher.label(pa.concat_arrays([asked, tested]), only_to_check=True)
        on_sample = sum(example.row < len(asked) for example in answers.examples)
        return *answers[:on_sample].split(), answers[on_sample:]

    def _embed_with(self, encoder: Checkpoint) -> None:
        settings = self.trainer.settings
        scorer = self.trainer.scorer(encoder)
        self.encoder = encoder
        self.vectors = embed_texts(scorer, self.texts, settings.placement, open_storage(settings.storage) / "vectors")
        self.neighbours = adaptation.neighbour_mean(adaptation.centred(self.vectors))
        tagger = scorer.load_on_driver()
        self.names = tagger.encoded.labels.copy()
        if described := [position for position, label in enumerate(self.catalog) if label.description]:
            descriptions = [self.catalog.labels[position].description for position in described]
            self.names[described] = adaptation.unit(self.names[described] + tagger.classifier.embed(descriptions))

    def _rows(self, examples: Sequence[Example]) -> np.ndarray:
        return np.array([self.row_of[example.text] for example in examples], np.int64)

    def _infer(self, with_teacher: bool) -> np.ndarray:
        """Each task on its own. A known text says nothing about a task in which it has no label."""
        answers = self.answers.examples if with_teacher else []
        teachers = target_matrix(answers, len(self.catalog))
        true = target_matrix(self.examples, len(self.catalog))
        chances = np.zeros((len(self.texts), len(self.catalog)), np.float32)
        for members in self.catalog.tasks.values():
            is_answered = teachers[:, members].any(1)
            is_labelled = true[:, members].any(1)
            evidence = [
                adaptation.teacher_evidence(self._rows(answers)[is_answered], teachers[is_answered][:, members]),
                adaptation.example_evidence(self.example_rows[is_labelled], true[is_labelled][:, members]),
            ]
            known = adaptation.Evidence(*map(np.concatenate, zip(*evidence, strict=True)))
            chances[:, members] = adaptation.infer_labels(self.vectors, self.names[members], self.neighbours, known)
            chances[self.example_rows[is_labelled, None], members] = true[is_labelled][:, members]
        chances[self.example_rows[~true.any(1)]] = 0
        return chances

    def check(self) -> tuple[float | None, bool]:
        """How far the corpus alone agrees with the teacher's sure answers, at worst, and whether to trust it."""
        if not self.answers:
            return None, True
        ours = self._infer(with_teacher=False)[self._rows(self.answers.examples)]
        teachers = target_matrix(self.answers.examples, len(self.catalog))
        tasks = self.catalog.tasks.values()
        agreements = [adaptation.agreement_where_sure(ours[:, task], teachers[:, task]) for task in tasks]
        agrees = all(np.greater_equal(agreements, [adaptation.agreement_needed(len(task)) for task in tasks]))
        return min(agreements), agrees or (self.has_enough_examples and not self._teacher_beats_examples())

    @property
    def example_counts(self) -> np.ndarray:
        return np.bincount([label for example in self.examples for label in example.labels], None, len(self.catalog))

    @property
    def has_enough_examples(self) -> bool:
        return bool(np.mean(self.example_counts >= FEWEST_EXAMPLES_TO_TRAIN) >= 0.5)

    def _teacher_beats_examples(self) -> bool:
        true = target_matrix(self.examples, len(self.catalog))
        tested = self._rows(self.answers_on_examples.examples) - self.example_rows[0]
        are_right = [
            true[row, chosen].any() for row, chosen in zip(tested, self.answers_on_examples.chosen, strict=True)
        ]
        theirs = adaptation.nearest_mean_accuracy(self.vectors[self.example_rows], true)
        return bool(are_right) and bool(np.mean(are_right) > theirs + CLEARLY_BETTER)

    def learn(self) -> DualStudent:
        from tars_model.training.label_vectors import fit_label_vectors, save_with_labels  # it needs torch

        settings = self.trainer.settings
        # So many examples are surer than any teacher, whose mistakes would only blur them.
        with_teacher = not self.has_enough_examples
        chances = self._infer(with_teacher)
        if self.has_enough_examples or settings.layers or settings.epochs:
            self._embed_with(self.trainer.train_dual([*self.examples, *self._stand_ins(chances)], is_noisy=False))
            chances = self._infer(with_teacher)
        weights = np.ones(len(self.texts))
        weights[self.example_rows] = EXAMPLE_WEIGHT
        labels, head = fit_label_vectors(self.vectors, chances, weights, self.names, settings.seed)
        save_with_labels(self.encoder, self.trainer.space, labels, head, folder := self.trainer.scratch / "dual")
        sources = {
            "names": True,
            "descriptions": "description" in self.catalog.hints,
            "examples": bool(self.examples),
            "corpus": True,
            "teacher": with_teacher and bool(self.answers),
        }
        relied_on = [source for source, is_used in sources.items() if is_used]
        return DualStudent(
            folder=folder, taught=self._as_examples(chances), held_out=self.held_out, relied_on=relied_on
        )

    def _stand_ins(self, chances: np.ndarray) -> list[Example]:
        """The surest texts of each label that is short of examples, or training would only ever see it as false."""
        counts = self.example_counts
        usual = max(int(np.median(counts)), 2 * FEWEST_EXAMPLES_TO_TRAIN)
        unlabelled = chances[: len(chances) - len(self.examples)]
        stand_ins = []
        for label in np.flatnonzero(counts < FEWEST_EXAMPLES_TO_TRAIN).tolist():
            won = np.flatnonzero(unlabelled[:, label] > 0.5)
            typical = won[np.argsort(-self.vectors[won] @ self.vectors[won].sum(0), kind="stable")]
            stand_ins += [Example(row, 0, self.texts[row].as_py(), [label], [1.0]) for row in typical[:usual].tolist()]
        return stand_ins

    def _as_examples(self, chances: np.ndarray) -> TeacherLabels:
        examples = []
        for row, (text, own) in enumerate(zip(self.texts.to_pylist(), chances, strict=True)):
            labels = np.flatnonzero(own >= SMALLEST_TARGET)
            examples.append(Example(row, 0, text, labels.tolist(), own[labels].tolist()))
        return TeacherLabels(examples, [np.flatnonzero(own > 0.5).tolist() for own in chances])
