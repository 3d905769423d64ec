from itertools import combinations, product
from typing import ClassVar

import numpy as np
from pydantic import Field

from whycheck._arrays import Codes, Floats, Mask, all_states, batches
from whycheck._errors import NotSupported, counted
from whycheck.explainers.case import Case, Explanation, Method
from whycheck.rules.truth_table import MAX_TRUTH_TABLE, flip_scores

_QUANTILES = (0, 0.25, 0.5, 0.75, 1)
_CELLS_PER_BATCH = 2**21


class MinimalFlips(Method):
    """1 / the size of the smallest minimal class-changing set that holds the attribute."""

    name: ClassVar[str] = "minimal_flips"
    max_states: int = Field(default=MAX_TRUTH_TABLE, ge=1, le=2**20)
    """The whole domain is enumerated up to this size."""
    budget: int = Field(default=10_000, ge=1, le=1_000_000)
    """Past that, the most queries for each row."""

    def explain(self, case: Case, rng: np.random.Generator) -> Explanation:
        numeric = any(attribute.numeric for attribute in case.attributes)
        if case.queries.states <= self.max_states and not numeric:
            return Explanation(_from_truth_table(case))
        options = _replacements(case)
        largest = _largest_affordable([len(codes) for codes in options.values()], self.budget)
        if largest == 0:
            raise NotSupported("changing one attribute at a time is already past `budget`")
        caveats = []
        if largest < len(options):
            caveats.append(
                f"partial: searched flip sets of up to {counted(largest, 'attribute')}, "
                "so a 0 means unknown"
            )
        if numeric:
            caveats.append("approximate: numeric attributes take only their quartiles and extremes")
        return Explanation(_search(case, options, largest), "; ".join(caveats))


def _from_truth_table(case: Case) -> Floats:
    sizes = case.queries.sizes
    varying = sizes > 1
    classes = case.queries.at(all_states(sizes)).argmax(axis=1).reshape(sizes[varying])
    scores = np.zeros(case.rows.shape)
    scores[:, varying] = flip_scores(classes, case.rows[:, varying])
    return scores


def _replacements(case: Case) -> dict[int, Codes]:
    """The codes to try, for each attribute that has more than one level."""
    options = {}
    for position, attribute in enumerate(case.attributes):
        codes = np.arange(len(attribute.levels), dtype=np.int32)
        if attribute.numeric:
            quantiles = np.quantile(case.training[:, position], _QUANTILES, method="nearest")
            codes = np.unique(quantiles).astype(np.int32)
        if len(attribute.levels) > 1:
            options[position] = codes
    return options


def _largest_affordable(option_counts: list[int], budget: int) -> int:
    """The largest size of set for which all sets up to it can be tried within the budget."""
    queries_by_size = [1]
    for count in option_counts:
        shifted = zip([*queries_by_size, 0], [0, *queries_by_size], strict=True)
        queries_by_size = [without + count * smaller for without, smaller in shifted]
    sizes = range(len(option_counts) + 1)
    return max(size for size in sizes if sum(queries_by_size[1 : size + 1]) <= budget)


def _search(case: Case, options: dict[int, Codes], largest: int) -> Floats:
    classes = case.queries.at(case.rows).argmax(axis=1)
    scores = np.zeros(case.rows.shape)
    flips: dict[tuple[int, ...], Mask] = {(): np.zeros(len(classes), dtype=bool)}
    for size in range(1, largest + 1):
        for subset in combinations(options, size):
            covered = np.any([flips[smaller] for smaller in combinations(subset, size - 1)], axis=0)
            open_rows = np.flatnonzero(~covered)
            values = np.array(list(product(*(options[attribute] for attribute in subset))))
            minimal = np.zeros(len(classes), dtype=bool)
            cells = len(values) * len(case.attributes)
            for batch in batches(len(open_rows), cells, _CELLS_PER_BATCH):
                chosen = open_rows[batch]
                changed = np.repeat(case.rows[chosen, None], len(values), axis=1)
                changed[:, :, subset] = values
                predicted = case.queries.at(changed.reshape(-1, len(case.attributes))).argmax(
                    axis=1
                )
                minimal[chosen] = (classes[chosen] != predicted.reshape(len(chosen), -1).T).any(0)
            flips[subset] = covered | minimal
            members = np.ix_(minimal, np.array(subset))
            scores[members] = np.maximum(scores[members], 1 / size)
    return scores
