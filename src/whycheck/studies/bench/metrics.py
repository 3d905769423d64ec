"""What `bench` measures, for each kind of explanation.

A set is not scored by exact match. In the row `0 and 0` both features are relevant, yet either
alone is a correct anchor.
"""

from functools import partial

from whycheck.metrics.metric import Metric
from whycheck.metrics.ranking import METRICS as RANKING

_percent = partial(Metric, as_percent=True)
PAIRS_AND_SETS = {
    "pair_auc": _percent(
        True,
        "How often a pair that interacts in the rule has a larger magnitude than one that does "
        "not. A tie or a guess gives half.",
        title="pair AUC",
    ),
    "sufficient": _percent(
        True, "The share of rows whose set, if held, fixes the rule's value.", title="sufficient"
    ),
    "minimal": _percent(
        True,
        "The share of rows whose set is sufficient, with no attribute to spare.",
        title="minimal",
    ),
}
SHARES = RANKING | PAIRS_AND_SETS
"""The scores that are shares of rows, or means of shares."""
SHAPLEY_ERROR = "shapley_error"
METRICS = SHARES | {
    SHAPLEY_ERROR: _percent(
        False,
        "Sum of |value - exact| / sum of |exact|, against the model's Shapley values for all "
        "training rows. Measured in a run with a sweep, or if --metrics names it.",
        span=(0, float("inf")),
        title="Shapley error",
        gloss="The distance from the model's exact Shapley values for all training rows, as a "
        "percent of their size.",
    )
}
MAIN_SCORES = ("exact_match", *PAIRS_AND_SETS, SHAPLEY_ERROR)
"""Those that are tested on each data set, swept, and compared between runs."""
