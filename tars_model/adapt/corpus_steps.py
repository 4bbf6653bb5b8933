"""The steps that learn from the corpus: embedding it, inferring labels over it, and training the encoder on it."""

from dataclasses import replace

import numpy as np

from tars_model.adapt.embedding import Embedding
from tars_model.adapt.graph import centred, nearest_texts, neighbour_graph, unit
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import Facts, State
from tars_model.adapt.step import Cost, Services, Step
from tars_model.classifiers.linear_head import Vocabulary
from tars_model.training.examples import Example
from tars_model.training.methods import NEIGHBOUR_PAIRS


class Embed(Step):
    """Embed the texts and the labels with the latest encoder, and find each text's neighbours."""

    doing = "Embedding the sample"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Replace the embedding. The first one is also kept as `untrained`."""
        embedding = embedding_of(state, services, recipe)
        if not len(state.untrained.vectors_ND):
            return replace(state, embedding=embedding, untrained=embedding)
        # A trained encoder's neighbours share its mistakes.
        graph_NN = (embedding.graph_NN + state.embedding.graph_NN) / 2
        return replace(state, embedding=replace(embedding, graph_NN=graph_NN))

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count each text once."""
        return Cost(embedded=facts.texts + facts.examples)


class Infer(Step):
    """Have each task infer the texts' labels, from the names, the corpus, the teacher's answers and the examples."""

    doing = "Inferring the labels"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Replace what was inferred."""
        inferred = {}
        sources = set()
        for task in state.tasks:
            known = state.known(task, recipe)
            keeps_untrained = state.about_tone and task not in state.about_tone
            inferred[task] = task.infer(state.untrained if keeps_untrained else state.embedding, known, recipe)
            if known.trusts_corpus or not task.is_exclusive:
                sources |= {"names", "corpus"}
            if task.learns_from_answers and len(known.answer_rows_A):
                sources.add("teacher")
        return replace(state, inferred=inferred, relied_on=frozenset(sources))


class TrainOnExamples(Step):
    """Train the encoder on the user's examples."""

    doing = "Training the encoder on the examples"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Add pseudo-labels for each label that is short of examples, which training would only ever see as false."""
        counts = state.example_counts
        usual = max(int(np.median(list(counts.values()))), 2 * recipe.fewest_examples)
        vectors_ND = state.untrained.vectors_ND
        probabilities_NC = state.probabilities_NC
        examples = list(state.examples)
        for label, count in counts.items():
            if count < recipe.fewest_examples:
                won = np.flatnonzero(probabilities_NC[: state.unlabelled, label] > 0.5)
                typical_first = won[np.argsort(-vectors_ND[won] @ vectors_ND[won].sum(0), kind="stable")]
                examples += [state.pseudo_label(row, [label]) for row in typical_first[:usual].tolist()]
        return replace(state, model=services.train(state.model, examples))

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count the most epochs that training takes."""
        return Cost(trained=recipe.most_epochs * facts.examples)


class SelfTrain(Step):
    """Train the encoder on confident pseudo-labels, and on each example twice."""

    doing = "Training the encoder"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Take the first confident texts. The sample is in a random order, so those are as good as any."""
        is_confident_NC = np.zeros((state.unlabelled, len(state.catalog)), bool)
        probabilities_NC = state.probabilities_NC[: state.unlabelled]
        for choices in state.catalog.choices:
            is_confident_NC[:, choices] = confident_texts(probabilities_NC[:, choices], recipe.confident_share)
        rows = np.flatnonzero(is_confident_NC.any(1))[: recipe.most_confident_texts].tolist()
        examples = [state.pseudo_label(row, np.flatnonzero(is_confident_NC[row]).tolist()) for row in rows]
        examples += [*state.examples, *state.examples]
        epochs = min(recipe.most_epochs, max(1, round(recipe.most_confident_texts / len(examples))))
        return replace(state, model=services.train(state.model, examples, epochs=epochs))

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count one epoch over the most texts that it takes."""
        return Cost(trained=recipe.most_confident_texts + 2 * facts.examples)


class TrainOnNeighbours(Step):
    """Train the encoder contrastively, to put each text near one of its nearest neighbours.

    Among many labels too many pseudo-labels are wrong to train on, but neighbours mostly share their label.
    """

    doing = "Training the encoder on neighbours"

    def run(self, state: State, services: Services, recipe: Recipe) -> State:
        """Pair the first texts with a neighbour each. Pseudo-labels only keep like texts from being pushed apart."""
        generator = np.random.default_rng(recipe.seed)
        texts = [text[: recipe.pair_characters] for text in state.texts]
        nearest = nearest_texts(state.untrained.centred_ND, 1 + recipe.nearest_to_pair)[:, 1:]
        examples = []
        neighbour_of = {}
        for row, text in enumerate(texts[:NEIGHBOUR_PAIRS]):
            guesses = [int(task.choices[own.probabilities_NC[row].argmax()]) for task, own in state.inferred.items()]
            examples.append(Example(row, 0, text, guesses, [1.0] * len(guesses)))
            neighbour_of[text] = texts[generator.choice(nearest[row])]
        return replace(state, model=services.train(state.model, examples, neighbour_of=neighbour_of))

    def cost(self, facts: Facts, recipe: Recipe) -> Cost:
        """Count both texts of each pair."""
        return Cost(trained=2 * NEIGHBOUR_PAIRS)


def confident_texts(probabilities_NC: np.ndarray, share: float) -> np.ndarray:
    """Mark the most confident share of the texts that each label wins, so that a hard label keeps its share."""
    is_confident_NC = np.zeros(probabilities_NC.shape, bool)
    winners_N = probabilities_NC.argmax(1)
    for label in np.unique(winners_N):
        won = np.flatnonzero(winners_N == label)
        confident_first = won[np.argsort(-probabilities_NC[won, label], kind="stable")]
        is_confident_NC[confident_first[: round(share * len(won))], label] = True
    return is_confident_NC


def embedding_of(state: State, services: Services, recipe: Recipe) -> Embedding:
    """Return the texts and the labels as the latest encoder sees them."""
    vectors_ND = services.embed(state.model, state.texts)
    graph_NN = neighbour_graph(centred(vectors_ND), len(state.catalog.roots), recipe.neighbours)
    tokens = services.tokenise(state.model, state.texts)
    vocabulary = Vocabulary.of(tokens, recipe.most_cells // len(state.catalog))
    name_words_CU = vocabulary.tf_idf(services.tokenise(state.model, [label.name for label in state.catalog]))
    return Embedding(
        vectors_ND, _name_vectors(state, services, recipe), graph_NN, vocabulary.tf_idf(tokens), name_words_CU
    )


def _name_vectors(state: State, services: Services, recipe: Recipe) -> np.ndarray:
    """Return a vector for each label, from its wording and its description. In a tree the wording is its whole path."""
    catalog = state.catalog
    names_CD = services.embed_labels(state.model).copy()
    if catalog.tree:
        own_names_CD = services.embed(state.model, [label.name for label in catalog])
        names_CD = unit(names_CD + recipe.own_name_weight * own_names_CD)
    if described := [position for position, label in enumerate(catalog) if label.description]:
        descriptions = [catalog.labels[position].description for position in described]
        names_CD[described] = unit(names_CD[described] + services.embed(state.model, descriptions))
    return names_CD
