"""The functions that make an `Explainer` for a single call."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from whycheck._settings import MODEL_DETAILS, Settings
from whycheck.explaining.attributions.explanation import Explanation
from whycheck.explaining.attributions.settings import ExplainSettings
from whycheck.explaining.explainer import Explainer, Progress, Rules
from whycheck.explaining.reasons.depends import Dependence, require_both_classes
from whycheck.explaining.reasons.reasons import Reasons
from whycheck.explaining.reasons.settings import (
    LIMITS,
    CodesSettings,
    DependsSettings,
    Question,
    ReasonsSettings,
)
from whycheck.explaining.user_rows import (
    require_enough_rows,
    require_fit_background,
    require_varied_rows,
)
from whycheck.parsing.containers import with_container_for
from whycheck.parsing.frames import as_frame
from whycheck.plugins.host import preserve_global_state

_REMEDY = "Pass the training rows as `background`."


@preserve_global_state
def explain(
    model: Any,
    rows: Any,
    *,
    background: Any = None,
    method: str | Callable[..., Any] | None = None,
    target: Any = None,
    output: Literal["probability", "logit", "raw"] | None = None,
    interactions: bool = False,
    weights: Any = None,
    groups: Mapping[str, Sequence[Any]] | None = None,
    numeric: Sequence[str] | None = None,
    threshold: float | None = None,
    players: Literal["attribute", "column"] | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    progress: Progress = True,
) -> Explanation:
    """Give each attribute of each row its share in the model's prediction.

    To explain rows as they arrive, keep an `Explainer` instead.

    Args:
        model, target, output, weights, groups, numeric, threshold: As for `Explainer`.
        rows: A DataFrame of the rows to explain, as the model takes them; or one row.
        background: The rows to compare with, usually the training rows. Without it, `rows`
            are their own background, and must be 100 or more, and not all of one class.
        method, interactions, players, seed, jobs, progress: As for `Explainer.explain`.
    """
    _check_early(ExplainSettings, locals())
    explainer = _against(
        model,
        rows,
        background,
        target=target,
        output=output,
        weights=weights,
        groups=groups,
        numeric=numeric,
        threshold=threshold,
    )
    return explainer.explain(
        rows,
        method=method,
        interactions=interactions,
        players=players,
        seed=seed,
        jobs=jobs,
        progress=progress,
    )


@preserve_global_state
def reasons(
    model: Any,
    rows: Any,
    *,
    background: Any = None,
    fixed: Sequence[Any] | None = None,
    only: Mapping[Any, Any] | None = None,
    by: Mapping[Any, Any] | None = None,
    require: Rules | None = None,
    toward: Any = None,
    plausible: bool = True,
    room: bool = True,
    alternatives: int | None = None,
    find: Question | Sequence[Question] | None = None,
    threshold: float | None = None,
    groups: Mapping[str, Sequence[Any]] | None = None,
    numeric: Sequence[str] | None = None,
    budget: int | None = None,
    progress: Progress = True,
) -> Reasons:
    """Prove what suffices for each row's predicted class, and find what would change it.

    Args:
        model, threshold, groups, numeric: As for `Explainer`. A regressor needs a `threshold`.
        rows: A DataFrame of the rows, as the model takes them; or one row.
        background: The rows within whose range a change stays, usually the training rows.
            Without it, `rows` are used, and must be 100 or more, and not all of one class.
        fixed, only, by, require, toward, plausible, room: The limits on changes, as for
            `Explainer.reasons`.
        alternatives, find, budget, progress: As for `Explainer.reasons`.
    """
    _check_early(ReasonsSettings, locals())
    explainer = _against(
        model, rows, background, groups=groups, numeric=numeric, threshold=threshold
    )
    return explainer.reasons(
        rows,
        fixed=fixed,
        only=only,
        by=by,
        require=require,
        toward=toward,
        plausible=plausible,
        room=room,
        alternatives=alternatives,
        find=find,
        budget=budget,
        progress=progress,
    )


@preserve_global_state
def reason_codes(
    model: Any,
    rows: Any,
    *,
    background: Any = None,
    codes: Mapping[Any, Any] | None = None,
    top: int | None = None,
    near: float | None = None,
    can_change: bool = True,
    fixed: Sequence[Any] | None = None,
    only: Mapping[Any, Any] | None = None,
    by: Mapping[Any, Any] | None = None,
    require: Rules | None = None,
    toward: Any = None,
    plausible: bool = True,
    room: bool = True,
    output: Literal["probability", "logit", "raw"] | None = None,
    weights: Any = None,
    threshold: float | None = None,
    groups: Mapping[str, Sequence[Any]] | None = None,
    numeric: Sequence[str] | None = None,
    budget: int | None = None,
    progress: Progress = True,
) -> pd.DataFrame:
    """Give the principal reasons for each row's decision, in your own codes and words.

    Args:
        model, output, weights, threshold, groups, numeric: As for `Explainer`.
        rows: A DataFrame of the rows, as the model takes them; or one row.
        background: The rows to compare with, usually the training rows. Without it, `rows`
            are used, and must be 100 or more, and not all of one class.
        codes, top, near, can_change, toward, budget, progress: As for `Explainer.reason_codes`.
        fixed, only, by, require, plausible, room: The limits on changes, as for
            `Explainer.reasons`.

    Example:
        >>> import whycheck as wc
        >>> from sklearn.ensemble import HistGradientBoostingClassifier
        >>> train = wc.read_table("breast-cancer")
        >>> labels = train.pop("class")
        >>> model = HistGradientBoostingClassifier().fit(train, labels)
        >>> codes = {"Nodes": ["inv-nodes", "node-caps"]}
        >>> found = wc.reason_codes(model, train[:1], background=train, codes=codes, top=2)
        >>> found["rank"].tolist()
        [1, 2]
    """
    given = locals()
    _check_early(CodesSettings, given)
    options = {name: given[name] for name in ("output", "weights", *MODEL_DETAILS)}
    asked = (*LIMITS, "codes", "top", "near", "can_change", "budget", "progress")
    explainer = _against(model, rows, background, **options)
    return explainer.reason_codes(rows, **{name: given[name] for name in asked})


@preserve_global_state
def depends(
    model: Any,
    table: Any,
    *,
    on: Any,
    background: Any = None,
    target: Any = None,
    threshold: float | None = None,
    groups: Mapping[str, Sequence[Any]] | None = None,
    numeric: Sequence[str] | None = None,
    budget: int | None = None,
    progress: Progress = True,
) -> Dependence:
    """Prove whether one attribute alone can change a prediction, which way, and how far.

    Other attributes that stand in for this one, its proxies, are not covered.

    Args:
        model, threshold, groups, numeric: As for `Explainer`.
        target: The class whose output has the `direction`. Of two, by default the second.
        table: A DataFrame, as the model takes it.
        background: More rows whose values an attribute may take, as when `table` is one group.
        on, budget, progress: As for `Explainer.depends`.
    """
    _check_early(DependsSettings, locals())
    if background is None:
        require_varied_rows(as_frame(table, "the rows"))
    explainer = _for_one_call(
        model, table, background, target=target, groups=groups, numeric=numeric, threshold=threshold
    )
    test = explainer.depends(table, on=on, budget=budget, progress=progress)
    if background is None:
        require_both_classes(test)
    return test


def _check_early(settings: type[Settings], given: dict[str, Any]) -> None:
    """Refuse a wrong setting before any time goes on the model."""
    settings.of({name: given[name] for name in settings.annotations()})


def _against(model: Any, rows: Any, background: Any, **options: Any) -> Explainer:
    """Make the explainer, but refuse rows that are unfit to be their own background."""
    if background is not None:
        return _for_one_call(model, rows, background, **options)
    # Before the model is tried on them, since a few rows may not even show what it gives.
    require_enough_rows(len(frame := as_frame(rows, "the rows")), _REMEDY)
    require_varied_rows(frame)
    explainer = _for_one_call(model, rows, None, **options)
    require_fit_background(explainer._prepared.checked, _REMEDY)
    return explainer


def _for_one_call(model: Any, rows: Any, background: Any, **options: Any) -> Explainer:
    if background is None:
        background = rows
    elif not isinstance(background, np.ndarray):
        background = with_container_for(
            as_frame(rows, "the rows"), as_frame(background, "the background")
        )
    return Explainer(model, background, prepare=False, **options)
