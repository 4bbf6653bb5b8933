"""The steps that turn what has been inferred into a student, and make that faster where it keeps its decisions."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from tars_model.adapt.recipe import Recipe
from tars_model.adapt.regression import Standardiser, ridge
from tars_model.adapt.state import Facts, State
from tars_model.adapt.step import Cost, Services, Step
from tars_model.adapt.student import Student
from tars_model.adapt.tasks.base import Features, Weights
from tars_model.classifiers.linear_head import LinearHead, Vocabulary, doubt
from tars_model.decisions.decider import Decider
from tars_model.decisions.rule import DecisionRule
from tars_model.decisions.scores import Scores
from tars_model.engines.runtime import Dtype
from tars_model.tokens.sequences import TokenLists

STATIC_PENALTY = 0.3
COARSE_DTYPES: tuple[Dtype, ...] = ("int8", "bfloat16")


class FitStudent(Step):
    """Fit a head on the encoder's vectors and the texts' words, in which each task has its own columns."""

    doing = "Fitting the student"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Have each task fit its columns. The first texts are held out, to calibrate it."""
        tokens = services.tokenise(state.model, [*state.texts, *state.further_texts])
        vocabulary = Vocabulary.of(tokens, recipe.most_cells // len(state.catalog))
        words = vocabulary.tf_idf(tokens)
        standardiser = Standardiser.of(state.embedding.vectors_ND)
        held = min(int(recipe.calibration_share * state.unlabelled), recipe.most_to_calibrate)
        example_weight = recipe.example_weight if state.has_fair_examples else 1
        weights_N = np.repeat([0, 1, example_weight], [held, state.unlabelled - held, len(state.examples)])
        features = Features(
            vectors_ND=standardiser(state.embedding.vectors_ND),
            words_NU=words[: len(state.texts)],
            weights_N=weights_N,
            further_FU=words[len(state.texts) :],
            names_CD=state.embedding.names_CD * standardiser.scale_D,
        )
        fitted = [task.fit(features, state.inferred[task], recipe) for task in state.tasks]

        columns = np.argsort(np.concatenate([task.labels for task in state.tasks]))
        parts = zip(*(each.weights for each in fitted), strict=True)
        weights = Weights(*(np.concatenate(part, -1)[..., columns].astype(np.float32) for part in parts))
        vectors_DC = weights.vectors_DC * standardiser.scale_D[:, None]
        groups_C = np.arange(len(state.catalog))
        for task in state.tasks:
            if task.is_exclusive:
                groups_C[task.labels] = task.labels[0]
        is_used_U = weights.words_UC.any(1)
        head = LinearHead(
            vectors_DC=vectors_DC,
            tokens_U=vocabulary.tokens_U if is_used_U.any() else vocabulary.tokens_U[:0],
            idf_U=vocabulary.idf_U if is_used_U.any() else vocabulary.idf_U[:0],
            words_UC=weights.words_UC if is_used_U.any() else weights.words_UC[:0],
            bias_C=weights.bias_C - standardiser.mean_D @ vectors_DC,
            groups_C=groups_C,
        )
        thresholds_C = np.concatenate([each.thresholds_C for each in fitted])[columns]
        student = Student(dual=head, thresholds_C=thresholds_C)
        return replace(state, student=student, taught=range(held, len(state.texts)))


class FitStatic(Step):
    """Teach a word model the dual student's logits, and choose how sure it must be to answer in the encoder's place."""

    doing = "Fitting the static stage"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Fit on the texts that have vectors, and cut on further ones, which neither stage has a vector's label for."""
        student = state.student or _as_student(state, services)
        assert student.dual
        further = state.further_texts[: _further_embedded(state.facts(recipe), recipe)]
        further = further[: recipe.most_cells // len(state.catalog)]
        texts = [*further, *state.texts]
        held = min(recipe.cascade_held_out, len(texts) // 5)
        tokens = services.tokenise(state.model, texts)
        vectors_ND = services.embed(state.model, texts)
        if recipe.static == "only":
            static = _static_head(student.dual, tokens, vectors_ND, recipe)
            return replace(state, student=replace(student, dual=None, static=static))

        held_tokens = tokens.take(np.arange(held))
        static = _static_head(student.dual, tokens.take(np.arange(held, len(texts))), vectors_ND[held:], recipe)
        dual_HC = _probabilities(student.dual, held_tokens, vectors_ND[:held])
        static = _calibrated(static, held_tokens, dual_HC)
        static_HC = static.probabilities(static.word_logits(held_tokens))
        by_dual_HC = chosen_labels(state, student, dual_HC)
        by_static_HC = chosen_labels(state, student, static_HC)
        doubts_H = doubt(static_HC)
        most_doubt = least_cut(
            doubts_H, expected_losses(state, dual_HC, by_dual_HC, by_static_HC), by_dual_HC, by_static_HC, recipe
        )
        passed_on = float(np.mean(doubts_H > most_doubt))
        state = replace(state, static_agreement=float((by_dual_HC == by_static_HC).all(1).mean()))
        if passed_on > recipe.most_passed_on:
            return state
        return replace(state, student=replace(student, static=static, most_doubt=most_doubt, passed_on=passed_on))

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count the further texts that the encoder reads."""
        return Cost(embedded=_further_embedded(facts, recipe))


class TryCoarseDtypes(Step):
    """Find the fastest coarse arithmetic in which the student keeps its decisions."""

    doing = "Trying faster arithmetic"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Record the first type that does. A slower one would never be taken, so it is not tried."""
        student = state.student
        assert student
        assert student.dual
        texts = state.texts[: recipe.dtype_texts]
        tokens = services.tokenise(state.model, texts)
        exact_HC = _probabilities(student.dual, tokens, services.embed(state.model, texts, "float32"))
        by_exact_HC = chosen_labels(state, student, exact_HC)
        for dtype in COARSE_DTYPES:
            coarse_HC = _probabilities(student.dual, tokens, services.embed(state.model, texts, dtype))
            losses_H = expected_losses(state, exact_HC, by_exact_HC, chosen_labels(state, student, coarse_HC))
            if losses_H.mean() <= recipe.dtype_loss:
                return replace(state, student=replace(student, dtypes=(dtype,)))
        return state

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count the texts in float32, which takes about half as long again."""
        return Cost(embedded=1.5 * min(facts.texts, recipe.dtype_texts))


def chosen_labels(state: State, student: Student, probabilities_NC: np.ndarray) -> np.ndarray:
    """Mark the labels that the student chooses from these probabilities."""
    catalog = state.catalog
    learnt = {id_: float(own) for id_, own in zip(catalog.ids, student.thresholds_C, strict=True) if own}
    catch_alls = tuple(catalog.ids[position] for position in catalog.catch_alls.values())
    rule = DecisionRule(multi_label=state.multi_label, learnt_thresholds=learnt, catch_alls=catch_alls)
    cells = Decider(catalog, rule).choose(Scores(catalog, probabilities_NC, np.zeros(len(probabilities_NC), np.int8)))
    is_chosen_NC = np.zeros(probabilities_NC.shape, bool)
    is_chosen_NC[cells.rows, cells.positions] = True
    return is_chosen_NC


def expected_losses(
    state: State, probabilities_NC: np.ndarray, own_NC: np.ndarray, others_NC: np.ndarray
) -> np.ndarray:
    """Return for each text how much less likely the other labels are to be right than the own, in its worst task."""
    losses = []
    for task in state.tasks:
        likely_NC, own, others = (matrix[:, task.labels] for matrix in (probabilities_NC, own_NC, others_NC))
        if task.is_exclusive and state.student:
            none_N = 1 - likely_NC.sum(1)
            own_N, others_N = (np.where(each.any(1), (likely_NC * each).sum(1), none_N) for each in (own, others))
            losses.append(np.abs(own_N - others_N))
        else:
            # A label that is lost costs its probability, and one that is gained costs the rest of its own.
            changes_N = (likely_NC * (own & ~others) + (1 - likely_NC) * (others & ~own)).sum(1)
            losses.append(changes_N / (own.sum(1) + others.sum(1)).clip(2) / 2)
    return np.max(losses, axis=0)


def least_cut(
    doubts_H: np.ndarray, losses_H: np.ndarray, by_dual_HC: np.ndarray, by_static_HC: np.ndarray, recipe: Recipe
) -> float:
    """Return the most doubt that the static stage may have, so that the whole and each label stay near the dual's."""
    surest_first = np.argsort(doubts_H, kind="stable")
    is_near_H = losses_H[surest_first].cumsum() <= recipe.cascade_loss * len(doubts_H)
    counts_C = by_dual_HC.sum(0)
    missed_HC = (by_dual_HC & ~by_static_HC)[surest_first].cumsum(0)
    may_miss_C = np.maximum((1 - recipe.cascade_label_share) * counts_C, recipe.cascade_label_misses)
    is_near_H &= (missed_HC <= may_miss_C).all(1)
    if is_near_H.all():
        return float(by_dual_HC.shape[1])  # no doubt reaches this
    return float(doubts_H[surest_first][is_near_H].max(initial=0))


def _further_embedded(facts: Facts, recipe: Recipe) -> int:
    """Return how many further texts the encoder reads. A cascade needs only those that it holds out."""
    return facts.further_texts if recipe.static == "only" else min(facts.further_texts, recipe.cascade_held_out)


def _probabilities(head: LinearHead, tokens: TokenLists, vectors_ND: np.ndarray) -> np.ndarray:
    return head.probabilities(vectors_ND @ head.vectors_DC + head.word_logits(tokens))


def _as_student(state: State, services: Services) -> Student:
    """Return a trained dual model's own scoring as a head."""
    labels = len(state.catalog)
    plain = state.model.card.dual
    head = LinearHead(
        vectors_DC=np.float32(plain.scale) * services.embed_labels(state.model).T,
        tokens_U=np.zeros(0, np.int64),
        idf_U=np.zeros(0, np.float32),
        words_UC=np.zeros((0, labels), np.float32),
        bias_C=np.full(labels, plain.bias, np.float32),
        groups_C=np.arange(labels),
    )
    return Student(dual=head, thresholds_C=np.zeros(labels))


def _static_head(dual: LinearHead, tokens: TokenLists, vectors_ND: np.ndarray, recipe: Recipe) -> LinearHead:
    """Return the dual head's own word model, plus one that stands in for the vectors."""
    vocabulary = dual.vocabulary if len(dual.tokens_U) else Vocabulary.of(tokens, recipe.most_cells // len(dual.bias_C))
    logits_NC = vectors_ND @ dual.vectors_DC
    words_UC = ridge(vocabulary.tf_idf(tokens), logits_NC - logits_NC.mean(0), STATIC_PENALTY)
    return replace(
        dual,
        vectors_DC=dual.vectors_DC[:0],
        tokens_U=vocabulary.tokens_U,
        idf_U=vocabulary.idf_U,
        words_UC=words_UC + dual.words_UC if len(dual.tokens_U) else words_UC,
        bias_C=dual.bias_C + logits_NC.mean(0),
    )


def _calibrated(static: LinearHead, tokens: TokenLists, targets_HC: np.ndarray) -> LinearHead:
    """Scale the words' weights, so that the probabilities on held-out texts come nearest to the targets."""
    words_HC = static.word_logits(tokens) - static.bias_C

    def error(scale: float) -> float:
        return float(np.sum((static.probabilities(scale * words_HC + static.bias_C) - targets_HC) ** 2))

    scale = minimize_scalar(error, bounds=(0.5, 2), method="bounded", options={"xatol": 0.01}).x
    return replace(static, words_UC=np.float32(scale) * static.words_UC)
