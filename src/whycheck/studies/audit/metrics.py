"""What an audit measures."""

from typing import NamedTuple

from whycheck.metrics.metric import Metric
from whycheck.metrics.ranking import METRICS

_ANY, _SIZE, _SIGNED = (-float("inf"), float("inf")), (0, float("inf")), (-1, 1)
RELATIVE_ERROR = "relative_shapley_error"
SHAPLEY_ERRORS = ("shapley_error", RELATIVE_ERROR)

ANSWERS = {
    "contributed": Metric(
        True,
        "The cosine with Shapley values for the whole background, in the explainer's own unit. "
        "1 is a perfect match.",
        _SIGNED,
        title="contributed",
    ),
    "changes": Metric(
        False,
        "How many of its top attributes must be free to vary before the class can change, beyond "
        "the fewest that were found to do it.",
        _ANY,
        title="changes",
    ),
    "suffices": Metric(
        False,
        "How many of its top attributes must be held so that 95% of background rows, filling in "
        "the rest, keep the class; beyond the fewest that were found to do it.",
        _ANY,
        title="suffices",
    ),
}
OWN_TRUTH = {
    "same_top": Metric(
        True,
        "The share of rows in which its largest attribution is for the same attribute as the "
        "largest Shapley value, with the same sign.",
        title="same top",
    ),
    "flip_concordance": Metric(
        True,
        "Of the pairs of attributes whose minimal-flip scores differ, the share that the explainer "
        "orders the same way. Guessing gives 0.5.",
        title="concordance",
    ),
    "top_irrelevant": Metric(
        False,
        "The share of rows in which its top attribute is in no minimal flip set.",
        title="top irrelevant",
    ),
    "shapley_error": Metric(
        False,
        "The mean absolute distance from Shapley values for the whole background, in the "
        "explainer's own unit: exact ones, or where those are costly a close estimate.",
        _SIZE,
        title="Shapley error",
    ),
    RELATIVE_ERROR: Metric(
        False,
        "The Shapley error as a share of the size of the Shapley values.",
        _SIZE,
        title="relative error",
    ),
}
FAITHFULNESS = {
    "deletion_area": Metric(
        False,
        "The mean output as attributes are removed, its top one first.",
        _ANY,
        title="deletion",
    ),
    "insertion_area": Metric(
        True,
        "The mean output as attributes are restored, its top one first.",
        _ANY,
        title="insertion",
    ),
    "gap_important": Metric(
        True,
        "How far the output moves without its largest quarter of attributes.",
        _SIZE,
        title="top gap",
    ),
    "gap_unimportant": Metric(
        False, "How far the output moves without its smallest quarter.", _SIZE, title="bottom gap"
    ),
    "infidelity": Metric(
        False,
        "The share of the squared fall in output, when random attributes are removed, that their "
        "attributions miss at the best scale.",
        title="infidelity",
    ),
    "faithfulness": Metric(
        True,
        "The correlation between the attributions of a random quarter of the attributes and the "
        "fall in output without them.",
        _SIGNED,
        title="faithfulness",
    ),
    "local_fidelity": Metric(
        True,
        "The rank correlation between the attributions of a random half and the output with only "
        "those attributes.",
        _SIGNED,
        title="fidelity",
    ),
}
CHARACTER = {
    "seed_stability": Metric(
        True,
        "The rank correlation with its own answer under another seed.",
        _SIGNED,
        title="other seed",
    ),
    "neighbour_stability": Metric(
        True,
        "The rank correlation with its answer for a row of the same class that differs in one "
        "attribute.",
        _SIGNED,
        title="neighbour",
    ),
    "sparseness": Metric(
        None,
        "Gini's index of its magnitudes: near 1 if one attribute has it all.",
        title="sparseness",
    ),
}

MEASURES = ANSWERS | OWN_TRUTH | FAITHFULNESS | CHARACTER
OF_A_USER = Metric(None, "", _ANY)
PLANTED = {name: METRICS[name] for name in ("exact_match", "roc_auc")}


class Question(NamedTuple):
    """What people ask of an explanation. Its score has the same name."""

    name: str
    asks: str
    axis: str
    margin: float = 0.1
    """Explainers whose mean scores differ by less than this are as good as each other."""
    digits: int = 2

    @property
    def about(self) -> Metric:
        return ANSWERS[self.name]

    @property
    def perfect(self) -> int:
        """The score of the exact answer."""
        return 1 if self.about.higher_is_better else 0


QUESTIONS = {
    "contributed": Question(
        "contributed",
        "What made a prediction differ from the average?",
        axis="cosine with Shapley values",
        margin=0.01,
        digits=3,
    ),
    "changes": Question(
        "changes", "What would change a prediction?", "extra attributes needed to change the class"
    ),
    "suffices": Question(
        "suffices", "What is enough for a prediction?", "extra attributes needed to keep the class"
    ),
}
OF_CLASSES = ("changes", "suffices", "flip_concordance", "top_irrelevant")
"""The scores that a model without classes lacks."""
CHARACTER_WITHOUT_CLASSES = CHARACTER | {
    "neighbour_stability": CHARACTER["neighbour_stability"]._replace(
        text="The rank correlation with its answer for a row that differs in one attribute."
    )
}
IN_OUTPUT_UNITS = (
    "shapley_error",
    "deletion_area",
    "insertion_area",
    "gap_important",
    "gap_unimportant",
)
