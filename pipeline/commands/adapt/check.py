"""A few hundred of the teacher's answers, and whether they let the corpus's clusters be trusted."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from pipeline.commands.adapt.embedded import EmbeddedCorpus
from pipeline.commands.adapt.sample import texts_of_examples, without_texts
from pipeline.commands.adapt.teacher_labels import held_out_count
from pipeline.commands.adapt.teachers import Teacher
from tars_model import Catalog
from tars_model.training import adaptation
from tars_model.training.coverage import typical_of_clusters
from tars_model.training.examples import Example, target_matrix

QUESTIONS_PER_LABEL = 15
FEWEST_QUESTIONS = 300
MOST_QUESTIONS = 600
# Enough to check the corpus's labels, which are nearly always among them.
LABELS_OFFERED = 8
# The teacher is tested on examples with at most this share of the questions, and must be so much better to win.
EXAMPLES_SHARE = 0.25
CLEARLY_BETTER = 0.05


def usual_questions(catalog: Catalog) -> int:
    return min(max(QUESTIONS_PER_LABEL * len(catalog.roots), FEWEST_QUESTIONS), MOST_QUESTIONS)


class TeacherCheck:
    """It asks about some random texts to hold out, the most typical text of each cluster, and some of the examples."""

    def __init__(self, teacher: Teacher, corpus: EmbeddedCorpus, examples: Sequence[Example]) -> None:
        self.corpus = corpus
        self.examples = examples
        seed = teacher.settings.seed
        most = teacher.settings.teacher_sample or usual_questions(corpus.catalog)
        given = texts_of_examples(examples)
        shuffled = given.take(np.random.default_rng(seed).permutation(len(given)))
        tested = teacher.judgeable(shuffled)[: int(EXAMPLES_SHARE * most)]
        unlabelled = teacher.judgeable(without_texts(corpus.texts, given))
        count = min(most - len(tested), len(unlabelled))
        held = held_out_count(count)
        others = unlabelled[held:]
        vectors = corpus.vectors[corpus.rows_of(others.to_pylist())]
        typical = others.take(typical_of_clusters(vectors, count - held, seed))
        self.asked = pa.concat_arrays([unlabelled[:held], typical, tested])

        answers = teacher.label(self.asked, corpus.likeliest(self.asked, LABELS_OFFERED))
        rows = [example.row for example in answers.examples]
        first_typical, first_tested = np.searchsorted(rows, [held, held + len(typical)])
        self.held_out = answers[:first_typical]
        self.answers = answers[first_typical:first_tested]
        self.answers_on_examples = answers[first_tested:]

    @cached_property
    def agreement(self) -> tuple[float | None, bool]:
        """How far the corpus alone agrees with the sure answers in its worst task, and whether every task passes."""
        if not self.answers:
            return None, True
        catalog = self.corpus.catalog
        ours = self.corpus.infer(self.examples)[self.corpus.rows_of(self.answers.texts.to_pylist())]
        teachers = target_matrix(self.answers.examples, len(catalog))
        tasks = [catalog.tree.first_fork] if catalog.tree and len(catalog.tree.leaves) > 1 else catalog.choices
        agreements = [adaptation.agreement_where_sure(ours[:, task], teachers[:, task]) for task in tasks]
        needed = [adaptation.agreement_needed(len(task)) for task in tasks]
        return min(agreements), bool(np.greater_equal(agreements, needed).all())

    def teacher_beats(self, accuracy: float) -> bool:
        """On the user's examples."""
        labels_of = {example.text: set(self.corpus.catalog.tips(example.labels)) for example in self.examples}
        tested = zip(self.answers_on_examples.examples, self.answers_on_examples.chosen, strict=True)
        are_right = [bool(labels_of[answer.text].intersection(chosen)) for answer, chosen in tested]
        return bool(are_right) and bool(np.mean(are_right) > accuracy + CLEARLY_BETTER)

    def untrained_accuracy(self) -> float:
        """Of each example, judged by the others."""
        catalog = self.corpus.catalog
        labels_of = {example.text: set(catalog.tips(example.labels)) for example in self.examples}
        true = np.zeros((len(labels_of), len(catalog)), np.float32)
        for row, labels in enumerate(labels_of.values()):
            true[row, list(labels)] = 1
        return adaptation.nearest_mean_accuracy(self.corpus.vectors[self.corpus.rows_of(list(labels_of))], true)
