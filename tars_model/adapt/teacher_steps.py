"""The steps that ask the teacher, decide whether to trust the corpus, and otherwise learn from the teacher."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tars_model.adapt.clusters import typical_of_clusters
from tars_model.adapt.graph import centred
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import Answer, Facts, State, examples_of
from tars_model.adapt.step import Cost, Services, Step
from tars_model.training.examples import Example, target_matrix


class AskAboutClusters(Step):
    """Ask the teacher about the typical text of each cluster, random ones to hold out, and some examples."""

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Cluster the sample, and ask about each text's likeliest labels."""
        questions = recipe.questions_to_check(len(state.catalog.roots))
        shuffled = state.unlabelled + np.random.default_rng(recipe.seed).permutation(len(state.examples))
        tested = _readable(state, services, shuffled.tolist())[: int(recipe.contest_share * questions)]
        unlabelled = _readable(state, services, range(state.unlabelled))
        count = min(questions - len(tested), len(unlabelled))
        held = unlabelled[: recipe.held_out(count)]
        others = unlabelled[len(held) :]
        chosen = typical_of_clusters(state.embedding.vectors_ND[others], count - len(held), recipe.seed)
        typical = [others[number] for number in chosen]

        rows = [*held, *typical, *tested]
        answers = _ask(state, services, rows, _likeliest(state, rows, recipe))
        return replace(
            state,
            asked=rows,
            held_out=_among(answers, held),
            answers=_among(answers, typical),
            answers_on_examples=_among(answers, tested),
        )

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count a pass of the teacher for each label that is offered."""
        questions = min(facts.texts, recipe.questions_to_check(facts.top_level_labels))
        return Cost(teacher_passes=questions * min(recipe.labels_offered, facts.teacher_passes))


class CheckCorpus(Step):
    """Compare the labels that the corpus alone suggests with the teacher's confident answers."""

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Record the agreement in the worst task, and whether every task has enough."""
        rows = [answer.example.row for answer in state.answers]
        ours_KC = state.infer(state.embedding, [], recipe)[rows]
        teachers_KC = target_matrix(examples_of(state.answers), len(state.catalog))
        agreements = []
        agrees = True
        for task in state.tasks:
            agreement = confident_agreement(ours_KC[:, task.checked], teachers_KC[:, task.checked])
            if agreement is not None:
                agreements.append(agreement)
                # The fewer the labels, the more often two guesses agree by chance.
                agrees &= agreement >= min(1, recipe.agreement_floor + recipe.chance_agreement / len(task.checked))
        return replace(state, corpus_agreement=min(agreements, default=None), corpus_agrees=agrees)


class Contest(Step):
    """Decide between a teacher and the user's examples, where the corpus disagrees with the teacher."""

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Record whether the teacher is clearly more accurate on the examples than what they teach by themselves."""
        true = {example.row: set(state.catalog.tips(example.labels)) for example in state.examples}
        are_right = [bool(true[example.row].intersection(chosen)) for example, chosen in state.answers_on_examples]
        to_match = sum(are_right) / max(1, len(are_right)) - recipe.contest_margin
        # Training can teach the encoder labels that it did not know, so the examples lose only if that fails too.
        wins = _frozen_accuracy(state) < to_match
        if wins and recipe.trains_encoder != "never":
            wins = _trained_accuracy(state, services) < to_match
        return replace(state, teacher_wins=wins)


class AskAboutSample(Step):
    """Ask the teacher about enough texts to learn from its answers alone."""

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Ask about all labels. Texts that the check has sent come first, since a paid teacher has answered them."""
        unlabelled = _readable(state, services, range(state.unlabelled))
        most = recipe.questions or recipe.questions_to_distil
        wanted = list(dict.fromkeys([*state.asked, *unlabelled]))[:most]
        # The teacher's label for a text must not contradict the user's.
        rows = sorted(row for row in wanted if row < state.unlabelled)
        # Only an unbroken start of the sample is random: the check's other texts were chosen for being typical.
        random = [row for row, first in zip(rows, unlabelled, strict=False) if row == first]
        held = random[: recipe.held_out(len(rows))]
        answers = _ask(state, services, rows)
        return replace(state, asked=rows, held_out=_among(answers, held), answers=_among(answers, rows[len(held) :]))

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count all of the teacher's passes for each text."""
        return Cost(teacher_passes=_answers_to_distil(facts, recipe) * facts.teacher_passes)


class Distil(Step):
    """Train a dual student on the teacher's answers, the examples and the labels' descriptions."""

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Train the student. A description is one more example of its label."""
        described = []
        for position, label in enumerate(state.catalog):
            if label.description:
                labels = state.catalog.with_ancestors([position])
                described.append(Example(-1, 0, label.description, labels, [1.0] * len(labels)))
        taught = [*examples_of(state.answers), *state.examples, *described]
        model = services.train(taught, is_noisy=True)
        return replace(state, model=model, taught=taught, relied_on=state.relied_on | {"teacher"})

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count two epochs."""
        return Cost(trained=2 * (_answers_to_distil(facts, recipe) + facts.examples))


class TakeAnswers(Step):
    """Make the teacher's answers and the examples the only targets for the head of a frozen encoder."""

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Give the other texts no targets at all."""
        known = [*examples_of(state.answers), *state.examples]
        probabilities_NC = np.full((len(state.texts), len(state.catalog)), np.nan, np.float32)
        probabilities_NC[[example.row for example in known]] = target_matrix(known, len(state.catalog))
        return replace(state, probabilities_NC=probabilities_NC, relied_on=state.relied_on | {"teacher"})


def confident_agreement(ours_KC: np.ndarray, teachers_KC: np.ndarray) -> float | None:
    """Return how often both give the same label, on the more confident half of the texts that the teacher labelled."""
    confidence_K = teachers_KC.max(1)
    if not confidence_K.any():
        return None
    is_confident_K = confidence_K >= np.median(confidence_K[confidence_K > 0])
    return float(np.mean(ours_KC[is_confident_K].argmax(1) == teachers_KC[is_confident_K].argmax(1)))


def nearest_centroid_accuracy(vectors_KD: np.ndarray, is_true_KC: np.ndarray) -> float:
    """Return how often the nearest centroid gives an example its label, with that example left out of the centroid."""
    texts_KD = centred(vectors_KD)
    products_KC = texts_KD @ (is_true_KC.T @ texts_KD).T - is_true_KC
    closeness_KC = products_KC / (is_true_KC.sum(0) - is_true_KC).clip(1)
    return float(is_true_KC[np.arange(len(texts_KD)), closeness_KC.argmax(1)].mean())


def _frozen_accuracy(state: State) -> float:
    is_true_KC = np.zeros((len(state.examples), len(state.catalog)), np.float32)
    for number, example in enumerate(state.examples):
        is_true_KC[number, state.catalog.tips(example.labels)] = 1
    return nearest_centroid_accuracy(state.embedding.vectors_ND[state.unlabelled :], is_true_KC)


def _trained_accuracy(state: State, services: Services) -> float:
    """Return the accuracy on each half of the examples of an encoder that was trained on the other half."""
    by_label = sorted(state.examples, key=lambda example: list(example.labels))
    right = 0
    for taught, tested in [(by_label[::2], by_label[1::2]), (by_label[1::2], by_label[::2])]:
        for answer, _ in services.score(services.train(taught), [example.text for example in tested]):
            right += any(best in tested[answer.row].labels for best in answer.labels[:1])
    return right / len(by_label)


def _answers_to_distil(facts: Facts, recipe: Recipe) -> int:
    return min(facts.texts, recipe.questions or recipe.questions_to_distil)


def _readable(state: State, services: Services, rows: Sequence[int]) -> list[int]:
    return [row for row in rows if services.teacher_reads(state.texts[row])]


def _ask(state: State, services: Services, rows: list[int], likeliest: list[list[str]] | None = None) -> list[Answer]:
    answers = services.ask([state.texts[row] for row in rows], likeliest)
    return [Answer(example._replace(row=rows[example.row]), chosen) for example, chosen in answers]


def _among(answers: Sequence[Answer], rows: Sequence[int]) -> list[Answer]:
    wanted = set(rows)
    return [answer for answer in answers if answer.example.row in wanted]


def _likeliest(state: State, rows: list[int], recipe: Recipe) -> list[list[str]]:
    """Return, for each text, the ids of each task whose names are nearest to the text and its neighbours."""
    vectors_ND, names_CD, graph_NN = state.embedding
    cosines_KC = graph_NN[rows] @ centred(vectors_ND) @ centred(names_CD).T
    best = [task.choices[np.argsort(-cosines_KC[:, task.choices])[:, : recipe.labels_offered]] for task in state.tasks]
    return [[state.catalog.ids[position] for position in row] for row in np.hstack(best)]
