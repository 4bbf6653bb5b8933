"""Every number and choice of the method, in one place. An ablation is a recipe with one of them replaced."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A recipe says how to adapt. With the corpus's facts it decides the plan, and each step reads its numbers here."""

    seed: int = 0
    rely_on: Literal["auto", "corpus", "teacher"] = "auto"
    # "auto" tries a static student on a large corpus, and takes it if it matches the dual one.
    static: Literal["auto", "always", "never"] = "auto"
    # "never" keeps the encoder frozen, so that a run on kept vectors takes seconds.
    trains_encoder: Literal["auto", "always", "never"] = "auto"

    # The sample.
    texts_per_label: int = 100
    smallest_sample: int = 4000
    largest_sample: int = 10_000
    # This bounds texts × labels, the size of the arrays that label propagation holds.
    most_cells: int = 1 << 25

    # The questions to the teacher. `questions` replaces both the check's number and `questions_to_distil`.
    questions: int | None = None
    questions_per_label: int = 15
    fewest_questions: int = 300
    most_questions: int = 600
    questions_to_distil: int = 2000
    # The corpus's label for a text is nearly always among this many of the nearest.
    labels_offered: int = 8
    held_out_share: float = 0.15
    most_held_out: int = 2000

    # The corpus is trusted if it agrees with the teacher on `agreement_floor + chance_agreement / labels` of the texts.
    agreement_floor: float = 0.6
    chance_agreement: float = 0.65
    # Otherwise the teacher competes with the user's examples. It is tested on them with at most this share of the
    # questions, and wins only by this margin.
    contest: bool = True
    contest_share: float = 0.25
    contest_margin: float = 0.05

    # Label propagation. The sharpness turns cosines of centred vectors into logits.
    sharpness: float = 20
    neighbours: int = 15
    rounds: int = 15
    # Known texts move a centroid from its label's name by this weight, and this many of them move it half as far.
    known_weight: float = 2
    known_halfway: float = 2
    # A teacher's answer counts as this much of an example, since it repeats its mistakes on all texts of a kind.
    teacher_weight: float = 0.3
    # The probability that is left for the labels which the teacher was not asked about is of this order.
    teacher_doubt: float = 0.02
    # A smoothed probability is raised to this power where it has to stand for a decision.
    sharpening_power: int = 4
    # Smaller targets are dropped, which bounds the labels that a training step must embed.
    smallest_target: float = 0.02

    # Sinkhorn balancing. Shares count as equal up to the first divergence from even, and as estimated from the second.
    balancing_steps: int = 3
    nearly_even: float = 0.15
    clearly_uneven: float = 0.3
    # Above this, some names attract far more than their due, and too many pseudo-labels are wrong to train on.
    many_labels: int = 30

    # Trees. Its texts move a node from its name by one of these weights, and `tree_halfway` texts by half of that.
    tree_rounds: int = 4
    leaf_weight: float = 2
    inner_node_weight: float = 20
    tree_halfway: float = 3
    # Beside its whole path, a node's own name counts this much.
    own_name_weight: float = 0.5

    # The encoder is trained on the user's examples once half of the labels have this many.
    fewest_examples: int = 3
    # Up to this many examples, the untrained encoder and an agreeing teacher have half the say in the pseudo-labels.
    second_opinion_examples: int = 200

    # Self-training takes the most confident share of each label's texts, up to a number in all.
    fewest_texts_to_self_train: int = 1000
    confident_share: float = 0.65
    most_confident_texts: int = 2000
    most_epochs: int = 6

    # Contrastive training pairs each text with one of its nearest. With fewer texts, those often have another label.
    fewest_texts_per_label: int = 30
    nearest_to_pair: int = 5
    # The pairs travel to the workers in one message, and an encoder reads only the start of a text.
    pair_characters: int = 2000

    # Fitting a vector for each label. An example counts as `example_weight` texts of the corpus.
    head_steps: int = 200
    head_batch_size: int = 512
    head_rate: float = 0.01
    example_weight: float = 10

    # A static student must give the dual one's label on this share of held-out texts, and on
    # `static_label_agreement` of the texts of each label that has `static_label_texts` of them.
    large_corpus: int = 200_000
    static_held_out: int = 1000
    static_agreement: float = 0.9
    static_label_agreement: float = 0.5
    static_label_texts: int = 3

    def sample_size(self, labels: int) -> int:
        """Return how many distinct texts to learn from, where the user gives no number."""
        usual = min(max(self.texts_per_label * labels, self.smallest_sample), self.largest_sample)
        return max(usual, self.questions or 0)

    def questions_to_check(self, labels: int) -> int:
        """Return how many texts the teacher is asked about to check the corpus."""
        return self.questions or min(max(self.questions_per_label * labels, self.fewest_questions), self.most_questions)

    def held_out(self, answers: int) -> int:
        """Return how many of the teacher's answers are kept from the student, to measure it."""
        return min(self.most_held_out, int(self.held_out_share * answers))
