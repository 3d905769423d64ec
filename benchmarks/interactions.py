"""Interactions on adult: exact ones beside woodelf's, and estimates beside exact ones."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from timing import timed
from trees import BESIDE_WOODELF, FEW, fitted

import whycheck as wc
from whycheck.explainers.shapley import DRAWS

_ROWS_CHECKED, _SMALL_BACKGROUND = 50, 2_000


def run() -> bool:
    return _beside_woodelf() & _estimates()


def _beside_woodelf() -> bool:
    from woodelf import WoodelfExplainer

    model, table = fitted("LightGBM", as_codes=True)
    explain = partial(_explain, model, table[:FEW], table, output="logit", target=True)
    explain()
    ours, seconds = timed(lambda: explain().interactions["value"].to_numpy())
    theirs, their_seconds = timed(
        lambda: WoodelfExplainer(model, table).shap_interaction_values(table[:FEW], verbose=False)
    )
    first, second = np.triu_indices(table.shape[1], 1)
    gap = np.abs(2 * np.asarray(theirs)[:, first, second].ravel() - ours).max()
    print(f"LightGBM, {FEW:,} rows: {seconds:.2f} s, against {their_seconds:.1f}; {gap:.0e} apart")
    return bool(their_seconds / seconds >= BESIDE_WOODELF and gap < 1e-9)


def _estimates() -> bool:
    met = True
    for library, output, count in (
        ("LightGBM", "logit", None),
        ("forest", "probability", None),
        # Here the exact values take every mix, so the background is smaller.
        ("LightGBM", "probability", _SMALL_BACKGROUND),
    ):
        model, table = fitted(library)
        background = table[:count]
        explain = partial(_explain, model, table[-_ROWS_CHECKED:], background, output=output)
        exact = explain(method=f"exact_interactions(background={len(background)}, budget={10**9})")
        found, seconds = timed(partial(explain, method=f"shapley(background={DRAWS})"))
        assert exact.exact
        truth = exact.interactions["value"]
        gaps = (found.interactions["value"] - truth).abs()
        covered = gaps <= 1.96 * found.interaction_errors + 1e-12
        of_largest = covered[truth.abs() >= truth.abs().quantile(0.95)].mean()
        print(
            f"{library}, {output}, against {len(background):,} rows: "
            f"{1e3 * seconds / _ROWS_CHECKED:.0f} ms a row, {gaps.sum() / truth.abs().sum():.1%} "
            f"off, {covered.mean():.1%} covered, and {of_largest:.1%} of the largest 5%"
        )
        met &= covered.mean() >= 0.95
    return bool(met)


def _explain(model: Any, rows: pd.DataFrame, background: pd.DataFrame, **settings: Any) -> Any:
    usual = {"interactions": True, "jobs": 1, "progress": False}
    return wc.explain(model, rows, background=background, **usual, **settings)
