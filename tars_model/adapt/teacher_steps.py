"""The steps that ask the teacher, decide for which tasks to trust the corpus, and otherwise learn from the teacher."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tars_model.adapt.clusters import typical_of_clusters
from tars_model.adapt.corpus_steps import embedding_of
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import Answer, Facts, State
from tars_model.adapt.step import Cost, Services, Step
from tars_model.training.examples import Example

# The teacher's encoder costs about twice as much, so it must leave this much less of the answers unexplained.
ENCODER_MARGIN = 0.88


class AskAboutClusters(Step):
    """Ask the teacher about the typical text of each cluster, and about random ones to hold out."""

    doing = "Asking the teacher about typical texts"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Cluster the sample, and ask about each text's likeliest labels."""
        readable = _readable(state, services)
        count = min(recipe.questions_to_check(len(state.catalog.roots)), len(readable))
        held = readable[: recipe.held_out(count)]
        others = readable[len(held) :]
        chosen = typical_of_clusters(state.embedding.vectors_ND[others], count - len(held))
        typical = [others[number] for number in chosen]

        offered_NO = np.hstack([task.offered(state.embedding, False, recipe) for task in state.tasks])
        # Which grade the teacher would choose is known only from all of them.
        grades = {grade for own in state.catalog.scales.values() for grade in own}
        offered = {row: {*offered_NO[row].tolist(), *grades} for row in held}
        answers = _ask(state, services, offered | {row: set(offered_NO[row].tolist()) for row in typical})
        return replace(state, asked=[*held, *typical], held_out=_among(answers, held), answers=_among(answers, typical))

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count a pass of the teacher for each label that is offered."""
        questions = min(facts.texts, recipe.questions_to_check(facts.top_level_labels))
        offered = recipe.many_offered if facts.most_choices > recipe.many_labels else recipe.few_offered
        return Cost(teacher_passes=questions * min(offered, facts.teacher_passes))


class CheckCorpus(Step):
    """Compare the labels that the corpus alone suggests with the teacher's confident answers."""

    doing = "Checking the corpus against the teacher"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Record the agreement in the worst task, and the tasks that have too little."""
        agreements = []
        disagreeing = set()
        for task in state.tasks:
            compared = task.check(state.embedding, state.known(task, recipe), recipe)
            if compared and (agreement := confident_agreement(*compared)) is not None:
                agreements.append(agreement)
                # The fewer the labels, the more often two guesses agree by chance.
                if agreement < min(1, recipe.agreement_floor + recipe.chance_agreement / compared[0].shape[1]):
                    disagreeing.add(task)
        return replace(state, corpus_agreement=min(agreements, default=None), disagreeing=frozenset(disagreeing))


class AskToTeach(Step):
    """Ask the teacher about more texts and labels, for the tasks that only it can teach."""

    doing = "Asking the teacher about more texts"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Ask for the scores that are still missing. Texts that the check has sent come first."""
        tasks = [task for task in state.tasks if state.needs_teacher(task, recipe)]
        if not tasks:
            return state
        rows = list(dict.fromkeys([*state.asked, *_readable(state, services)]))[: recipe.questions_to_teach]
        offered_NO = np.hstack([task.offered(state.embedding, True, recipe) for task in tasks])
        held = {answer.example.row for answer in state.held_out}
        answers = {answer.example.row: answer for answer in state.answers}
        missing = {row: set(offered_NO[row].tolist()) for row in rows if row not in held}
        for row in missing.keys() & answers.keys():
            missing[row] -= answers[row].scores.keys()
        for answer in _ask(state, services, {row: labels for row, labels in missing.items() if labels}):
            earlier = answers.get(answer.example.row, answer)
            answers[answer.example.row] = earlier._replace(scores={**earlier.scores, **answer.scores})
        return replace(state, asked=rows, answers=list(answers.values()))

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count the passes that the check has left."""
        passes = min(facts.texts, recipe.questions_to_teach) * min(recipe.most_offered, facts.teacher_passes)
        return Cost(teacher_passes=max(0, passes - AskAboutClusters().cost(facts, recipe).teacher_passes))


class TryTeachersEncoder(Step):
    """Start the student from the teacher's own layers, if their vectors predict its answers clearly better.

    A sentence encoder sorts texts by topic, and keeps little of their tone.
    """

    doing = "Comparing encoders"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Compare both on the answered texts, and embed all texts again if any task gains."""
        losses = {}
        for task in state.tasks:
            known = state.known(task, recipe)
            if state.needs_teacher(task, recipe) and len(known.answer_rows_A) > 1:
                losses[task] = known, task.teacher_loss(state.embedding.vectors_ND[known.answer_rows_A], known)
        if all(loss is None for _, loss in losses.values()) or not (encoder := services.teachers_encoder()):
            return state
        gaining = set()
        for task, (known, loss) in losses.items():
            vectors_AD = services.embed(encoder, [state.texts[row] for row in known.answer_rows_A])
            if loss is not None and (task.teacher_loss(vectors_AD, known) or 0) < ENCODER_MARGIN * loss:
                gaining.add(task)
        if not gaining:
            return state
        state = replace(state, model=encoder, about_tone=frozenset(gaining))
        return replace(state, embedding=embedding_of(state, services, recipe))

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count a pass of the teacher for each text."""
        return Cost(teacher_passes=facts.texts + facts.examples)


class AskAboutSample(Step):
    """Ask the teacher about enough texts to train an encoder on its answers alone."""

    doing = "Asking the teacher"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Ask about all labels. Texts that the check has sent come first, since a paid teacher has answered them."""
        readable = _readable(state, services)
        rows = sorted(list(dict.fromkeys([*state.asked, *readable]))[: recipe.questions or recipe.questions_to_distil])
        # Only an unbroken start of the sample is random: the check's other texts were chosen for being typical.
        random = [row for row, first in zip(rows, readable, strict=False) if row == first]
        held = random[: recipe.held_out(len(rows))]
        answers = _renumbered(services.ask([state.texts[row] for row in rows]), rows)
        return replace(state, asked=rows, held_out=_among(answers, held), answers=_among(answers, rows[len(held) :]))

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count all of the teacher's passes for each text."""
        return Cost(teacher_passes=_answers_to_distil(facts, recipe) * facts.teacher_passes)


class Distil(Step):
    """Train a dual student on the teacher's answers, the examples and the labels' descriptions."""

    doing = "Training the student"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Train the student. A description is one more example of its label."""
        described = []
        for position, label in enumerate(state.catalog):
            if label.description:
                labels = state.catalog.with_ancestors([position])
                described.append(Example(-1, 0, label.description, labels, [1.0] * len(labels)))
        known = [*(answer.example for answer in state.answers), *state.examples]
        model = services.train(state.model, [*known, *described], is_noisy=True)
        taught = [example.row for example in known]
        return replace(state, model=model, taught=taught, relied_on=state.relied_on | {"teacher"})

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count two epochs."""
        return Cost(trained=2 * (_answers_to_distil(facts, recipe) + facts.examples))


def confident_agreement(ours_KC: np.ndarray, teachers_KC: np.ndarray) -> float | None:
    """Return how often both give the same label, on the more confident half of the texts that the teacher labelled."""
    confidence_K = teachers_KC.max(1)
    if not confidence_K.any():
        return None
    is_confident_K = confidence_K >= np.median(confidence_K[confidence_K > 0])
    return float(np.mean(ours_KC[is_confident_K].argmax(1) == teachers_KC[is_confident_K].argmax(1)))


def _answers_to_distil(facts: Facts, recipe: Recipe) -> int:
    return min(facts.texts, recipe.questions or recipe.questions_to_distil)


def _readable(state: State, services: Services) -> list[int]:
    """Return the rows that the teacher may be asked about. Its label for an example must not contradict the user's."""
    return [row for row in range(state.unlabelled) if services.teacher_reads(state.texts[row])]


def _ask(state: State, services: Services, offered: Mapping[int, set[int]]) -> list[Answer]:
    ids = [[state.catalog.ids[label] for label in sorted(labels)] for labels in offered.values()]
    return _renumbered(services.ask([state.texts[row] for row in offered], ids), list(offered))


def _renumbered(answers: Sequence[Answer], rows: Sequence[int]) -> list[Answer]:
    return [answer._replace(example=answer.example._replace(row=rows[answer.example.row])) for answer in answers]


def _among(answers: Sequence[Answer], rows: Sequence[int]) -> list[Answer]:
    wanted = set(rows)
    return [answer for answer in answers if answer.example.row in wanted]
