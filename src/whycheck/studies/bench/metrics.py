"""What `bench` measures, for each kind of explanation.

A set is not scored by exact match. In the row `0 and 0` both features are relevant, yet either
alone is a correct anchor.
"""

from whycheck.metrics.metric import Metric
from whycheck.metrics.ranking import METRICS as RANKING

PAIRS_AND_SETS = {
    "pair_auc": Metric(
        True,
        "How often a pair that interacts in the rule has a larger magnitude than one that does "
        "not, ties counting half.",
        title="pair AUC",
        gloss="How often a pair that interacts in the rule outranks one that does not, by "
        "magnitude. Guessing gives 50.",
        as_percent=True,
    ),
    "sufficient": Metric(
        True,
        "The rule's value cannot change while the attributes of the row's set are held.",
        title="sufficient",
        gloss="The percent of rows whose set, if held, fixes the rule's value.",
        as_percent=True,
    ),
    "minimal": Metric(
        True,
        "The row's set is sufficient, and none of its attributes can be spared.",
        title="minimal",
        gloss="The percent of rows whose set is sufficient, with no attribute to spare.",
        as_percent=True,
    ),
}
SHARES = RANKING | PAIRS_AND_SETS
"""The scores that are shares of rows, or means of shares."""
SHAPLEY_ERROR = "shapley_error"
METRICS = SHARES | {
    SHAPLEY_ERROR: Metric(
        False,
        "Sum of |value - exact| / sum of |exact|, against the model's Shapley values for all "
        "training rows. Measured in a run with a sweep, or if --metrics names it.",
        span=(0, float("inf")),
        title="Shapley error",
        gloss="The distance from the model's exact Shapley values for all training rows, as a "
        "percent of their size. Lower is better.",
        as_percent=True,
    )
}
