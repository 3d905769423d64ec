"""Where no difference is found: the gaps that are ruled out, and what would settle smaller ones."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np
from scipy.optimize import brentq

from whycheck._errors import listed
from whycheck.fitting.boosters import BOOSTERS
from whycheck.plugins.specs import name_of
from whycheck.stats._means import CONFIDENCE, Estimate, estimate_over_splits, power_over_splits
from whycheck.stats._ranks import settled
from whycheck.studies.encodings.analysis import ALL, Scope, Scores
from whycheck.studies.encodings.metrics import BORDA, ERRORS

_POWER = 0.8
_NEVER_CUT = {"logistic", "forest", "boosting", *BOOSTERS}
_USUAL_SPLITS = 10
_SPLITS = (3, 4, 5, 7, 10, 15, 20, 30, 50, 100, 200, 500, 1_000)


def unsettled(
    scores: Scores, scope: Scope, alike: list[str], question: str, tests: int
) -> Iterator[str]:
    """Says how far apart these encodings may truly be, and what it takes to find half that gap.

    `tests` is the number that Holm's correction spans.
    """
    metric = scores.decides[question]
    gaps = [list(map(settled, scope.gaps(*pair))) for pair in permutations(alike, 2)]
    if not np.concatenate([each for pair in gaps for each in pair]).any():
        yield "They score the same in every split."
        return
    # The largest upper bound needs no correction: it fails only if that of the largest gap does.
    estimates = (estimate_over_splits(pair, scores.overlap) for pair in gaps)
    widest = max(estimates, key=lambda each: each.mean + each.margin)
    reach = widest.mean + widest.margin
    largest_possible = len(ERRORS) * (len(scope.means) - 1) if metric == BORDA else 1
    # A gap that is the same in every split gives no spread to go by.
    if reach >= largest_possible or np.isclose(widest.error, 0, atol=1e-12):
        yield "So few splits could miss a gap of any size."
        return
    digits = decimals(reach)
    bound = math.ceil(reach * 10**digits) / 10**digits
    subject = "A mean gap" if scope.model == ALL else "A gap"
    among = "" if len(alike) == len(scope.means) else f" among {listed(alike)}"
    yield f"{subject} above {bound:.{digits}f}{among} is ruled out."
    if metric == BORDA:
        return  # Points are ranks, whose spread need not shrink with more rows.
    needs = _needs(scores, scope, widest, reach / 2, (1 - CONFIDENCE) / tests, question)
    yield f"To detect one of {reach / 2:.{digits}f} would take {needs}."


def _needs(
    scores: Scores, scope: Scope, estimate: Estimate, gap: float, level: float, question: str
) -> str:
    """The splits, or the rows, with which the test would find that gap four times in five."""
    splits = min(map(len, scope.tables))
    power = partial(power_over_splits, splits=splits, overlap=scores.overlap, gap=gap, level=level)
    planned = max(splits, _USUAL_SPLITS)

    def lack(log_factor: float) -> float:
        # The variance of a score falls in proportion to the rows that it is measured on.
        smaller = replace(estimate, error=estimate.error / math.exp(log_factor / 2))
        return _POWER - power(smaller, planned=planned)

    enough = next((n for n in _SPLITS if n > splits and power(estimate, planned=n) >= _POWER), 0)
    if lack(0) <= 0:
        return f"about {enough or planned:,} splits"
    factor = math.exp(brentq(lack, 0, math.log(100), xtol=1e-3))
    if len(scope.tables) == 1 and len(scores.facts):
        named = scores.splits.index[0] if scope.dataset == ALL else scope.dataset
        rows = f"about {_rounded(factor * scores.facts['rows'].to_dict()[named]):,.0f} rows"
    else:
        rows = f"about {_rounded(factor):g} times the rows"
    if planned > splits:
        rows += f" and {planned} splits"
    raised = ["--sample"] if _would_be_cut(scores, scope, factor) else []
    if raised := raised + (["--max-rows"] if question == "local" else []):
        rows += f", with {' and '.join(raised)} raised to match"
    if enough:
        return f"about {enough:,} splits, or {rows}"
    return f"{rows}; more splits alone cannot do it, since they share rows"


def _would_be_cut(scores: Scores, scope: Scope, factor: float) -> bool:
    """Whether the same command might sample so many times the rows down again."""
    if scores.facts.empty:
        return False
    facts, sample = scores.facts, scores.settings["sample"]
    usable = facts["rows_read"] - facts["rows_incomplete"] - facts["rows_in_small_classes"]
    models = scores.models if scope.model == ALL else [scope.model]
    may_be_slow = any(name_of(model) not in _NEVER_CUT for model in models)
    if (facts["rows"] < usable).any():
        return True
    return may_be_slow and bool(factor * facts["rows"].max() > sample)


def decimals(gap: float) -> int:
    """How many decimals show two digits of a gap: at least 3, and at most 6."""
    if not gap > 1e-9:
        return 3
    return min(max(3, 1 - math.floor(math.log10(gap))), 6)


def _rounded(number: float) -> float:
    return float(f"{number:.2g}")
