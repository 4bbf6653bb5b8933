"""Every number and choice of the method, in one place. An ablation is a recipe with one of them replaced."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A recipe says how to adapt. With the corpus's facts it decides the plan, and each step reads its numbers here."""

    seed: int = 0
    rely_on: Literal["auto", "corpus", "teacher"] = "auto"
    # "auto" puts a static stage before the encoder for a large corpus, and "only" keeps nothing but that stage.
    static: Literal["auto", "only", "never"] = "auto"
    large_corpus: int = 200_000
    # "never" keeps the encoder frozen, so that a run on kept vectors takes seconds.
    trains_encoder: Literal["auto", "always", "never"] = "auto"
    tries_coarse_dtypes: bool = True

    # The sample. Where it is the smallest, the encoder reads `fewest_embedded` texts, and the word model the rest too.
    texts_per_label: int = 100
    smallest_sample: int = 4000
    largest_sample: int = 10_000
    fewest_embedded: int = 2500
    # With fewer, `score --adapt` may leave the corpus to the teacher. Learning's fixed cost is so many of its passes.
    fewest_to_learn: int = 300
    passes_to_start: int = 800
    # This bounds texts × labels and tokens × labels, the sizes of the largest arrays.
    most_cells: int = 1 << 25
    # With more labels, some names attract far more than their due, and a word model adds nothing to the vectors.
    many_labels: int = 30

    # The questions to the teacher. `questions` replaces all of these numbers of texts.
    questions: int | None = None
    questions_per_label: int = 8
    fewest_questions: int = 240
    most_questions: int = 600
    questions_to_distil: int = 2000
    # How many of a text's nearest labels it is asked about: among few labels, among many, and where it must teach.
    few_offered: int = 3
    many_offered: int = 6
    most_offered: int = 10
    held_out_share: float = 0.15
    most_held_out: int = 2000

    # The corpus is trusted if it agrees with the teacher on `agreement_floor + chance_agreement / labels` of the texts.
    agreement_floor: float = 0.6
    chance_agreement: float = 0.65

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
    # Among few and even labels, propagation runs again on vectors that are whitened within them, with this shrinkage.
    whitening_shrinkage: float | None = 1
    whitened_sharpness: float = 30
    # A label gives up its texts where the teacher, on this many of them, accepts another so many times as often.
    fewest_to_overrule: int = 5
    overruling_ratio: float = 3

    # Sinkhorn balancing. Shares count as equal up to the first divergence from even, and as estimated from the second.
    balancing_steps: int = 3
    nearly_even: float = 0.15
    clearly_uneven: float = 0.3

    # The log odds that no label fits a text, as a logistic model of three signs. `openness.py` explains them.
    learns_none: bool = True
    none_bias: float = -1.3
    none_by_verdict: float = -1.15
    none_by_core_verdict: float = 0.48
    none_by_reach: float = -1.05
    # A catalog with a catch-all label says that the corpus is open.
    none_by_catch_all: float = 0.8
    # A corpus is closed if at most the first share of its texts seem to fit no label, and open from the second on.
    closed_share: float = 0.07
    open_share: float = 0.12
    # It is also closed unless its clusters explain a share of the variance of the teacher's verdicts.
    least_explained: float = 0.1
    well_explained: float = 0.3
    none_if_closed: float = -4
    core_share: float = 0.3
    reach_steps: int = 12

    # Trees. Its texts move a node from its name by one of these weights, and `tree_halfway` texts by half of that.
    tree_rounds: int = 4
    leaf_weight: float = 2
    inner_node_weight: float = 20
    tree_halfway: float = 3
    # Beside its whole path, a node's own name counts this much.
    own_name_weight: float = 0.5

    # Several labels. A target's logit adds up the teacher's logit, its lead over the text's best, and the deviations
    # by which the text is nearer to the label's name than texts usually are.
    multi_by_logit: float = 0.7
    multi_by_lead: float = 1
    multi_by_nearness: float = 2
    multi_bias: float = -2

    # Scales. A text's position is in doubt by this many grades, and a grade's centre counts as so many examples.
    grade_deviation: float = 0.85
    centre_weight: float = 8

    # Examples are a fair sample if what was learnt without them gets this share right, where the corpus agrees with
    # the teacher and where it does not. Otherwise they are corrections.
    fair_agreement: float = 0.35
    fair_agreement_otherwise: float = 0.17
    # Their labels must also be those of this share of the texts.
    fair_coverage: float = 0.6
    # Beside a fair sample, all else counts this much.
    prior_weight: float = 0.5
    # The noise in kernel regression. For corrections, it grows with the odds that the prior is right.
    example_noise: float = 0.3
    least_correction_noise: float = 0.5
    correction_noise_by_odds: float = 0.25
    # Kernel regression takes the cube of its rows' number.
    most_kernel_rows: int = 3000
    # The encoder is trained on a fair sample once half of the labels have this many. Where the corpus sorts few labels
    # well, and for several labels or a scale, that gains only from `many_examples` on.
    fewest_examples: int = 3
    many_examples: int = 1000
    most_epochs: int = 6

    # Self-training takes the most confident share of each label's texts, up to a number in all.
    confident_share: float = 0.65
    most_confident_texts: int = 2000

    # Contrastive training pairs each text with one of its nearest. With fewer texts, those often have another label.
    fewest_texts_per_label: int = 30
    nearest_to_pair: int = 5
    # The pairs travel to the workers in one message, and an encoder reads only the start of a text.
    pair_characters: int = 2000

    # The head. A fair example counts as `example_weight` texts, and a word model's share as `word_weight` logits.
    head_penalty: float = 0.2
    word_penalty: float = 1.5
    word_weight: float = 8
    word_sharpness: float = 15
    example_weight: float = 3
    # These texts are kept from the head, to calibrate it.
    calibration_share: float = 0.1
    most_to_calibrate: int = 500

    # A cascade may expect to lose this much accuracy against its encoder, on so many held-out texts. Of each label's
    # texts it must find this share, or else miss only a few.
    cascade_loss: float = 0.0075
    cascade_held_out: int = 1000
    cascade_label_misses: int = 3
    cascade_label_share: float = 0.7
    # If more texts than this go on, a cascade saves too little to be worth its loss.
    most_passed_on: float = 0.75
    # Coarse arithmetic may expect to lose this much, on so many texts.
    dtype_loss: float = 0.002
    dtype_texts: int = 250

    def sample_size(self, labels: int) -> int:
        """Return how many distinct texts to draw, where the user gives no number."""
        return max(self.embedded(labels), self.smallest_sample)

    def embedded(self, labels: int) -> int:
        """Return how many of those the encoder reads."""
        usual = min(max(self.texts_per_label * labels, self.fewest_embedded), self.largest_sample)
        return max(usual, self.questions or 0)

    def questions_to_check(self, labels: int) -> int:
        """Return how many texts the teacher is asked about to check the corpus."""
        return self.questions or min(max(self.questions_per_label * labels, self.fewest_questions), self.most_questions)

    @property
    def questions_to_teach(self) -> int:
        """Return how many texts the teacher is asked about for a task that the corpus's clusters cannot teach."""
        return self.questions or self.most_questions

    def teacher_is_sooner(self, documents: int, labels: int) -> bool:
        """Return whether a corpus is too small to teach more than the teacher knows, and takes it less time."""
        passes_to_learn = min(documents, self.questions_to_check(labels)) * self.few_offered + self.passes_to_start
        return documents < self.fewest_to_learn and documents * labels <= passes_to_learn

    def held_out(self, answers: int) -> int:
        """Return how many of the teacher's answers are kept from the student, to measure it."""
        return min(self.most_held_out, int(self.held_out_share * answers))
