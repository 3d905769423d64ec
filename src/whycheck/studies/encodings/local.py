"""Explains test rows with KernelSHAP, and scores the explanations on fresh masks."""

import numpy as np

from whycheck._arrays import Floats, Mask
from whycheck.explainers.case import Case
from whycheck.explainers.columns import Players, column_case
from whycheck.explainers.games import worth_of
from whycheck.explainers.kernel_shap import KernelShap
from whycheck.metrics.local_fidelity import additivity_error, fresh_masks, local_scores
from whycheck.studies.encodings.surrogate import Measured

_SAMPLED_ROWS = 64


def explain_locally(case: Case, players: Players, seed: int) -> Measured:
    """One seed gives every encoding the same masks and the same real background rows.

    The masks hide whole attributes, whoever played.
    """
    for_masks, for_explainer, for_floor = np.random.default_rng(seed).spawn(3)
    played = column_case(case) if players == "column" else case
    # Settled by attributes, or the width of an encoding would choose its background.
    size = len(case.background(usual=_SAMPLED_ROWS).rows)
    explainer = KernelShap(samples=2 * len(played.attributes) + 2048, background=size)
    values = explainer.explain(played, for_explainer).values
    if players == "column":
        values = case.by_attribute(values).values
    everyone = np.ones((1, len(played.attributes)), dtype=bool)
    base, outputs = _worth(played, np.vstack([~everyone, everyone]), size).T
    masks = fresh_masks(len(case.attributes), for_masks)
    by_row = local_scores(values, base, masks, _worth(case, masks, size), for_floor)
    by_row["additivity_error"] = additivity_error(values, base, outputs)
    scores = {
        metric: float(np.nanmean(each))
        for metric, each in by_row.items()
        if not np.isnan(each).all()
    }
    scores["rows_explained"] = len(values)
    scores["rows_flat"] = int(np.isnan(by_row["local_r2"]).sum())
    return scores, {"attributions": values.astype(np.float32)}


def _worth(case: Case, masks: Mask, size: int) -> Floats:
    return worth_of(case, masks, case.background(size), "probability")
