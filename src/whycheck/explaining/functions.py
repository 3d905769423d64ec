"""The functions that make an `Explainer` for a single call."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd

from whycheck._progress import Progress, show_progress
from whycheck._settings import Settings
from whycheck.explaining.attributions.explanation import Explanation
from whycheck.explaining.attributions.settings import ExplainSettings
from whycheck.explaining.explainer import MODEL_OPTIONS, Explainer, Rules, settings_among
from whycheck.explaining.reasons.depends import Dependence, require_both_classes
from whycheck.explaining.reasons.reasons import Reasons
from whycheck.explaining.reasons.settings import (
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

_Answer = TypeVar("_Answer")
_REMEDY = "Pass the training rows as `background`."


@ExplainSettings.documents()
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
        model, rows, background, method, target, output, interactions, weights: {shared}
        groups, numeric, threshold, players, seed, jobs, progress: {shared}

    Returns:
        An `Explanation`, which has the values with their base values, errors and plots.

    Example:
        >>> found = wc.explain(model, train[:3], background=train, output="logit")
        >>> found.values.shape, found.exact
        ((3, 9), True)
    """
    return _ask_once(Explainer.explain, ExplainSettings, "Explaining", **locals())


@ReasonsSettings.documents()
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

    The limits, from `fixed` to `room`, bind the changes alone. A regressor needs a `threshold`.

    Args:
        model, rows, background, fixed, only, by, require, toward, plausible, room: {shared}
        alternatives, find, threshold, groups, numeric, budget, progress: {shared}

    Returns:
        A `Reasons`, which has each row's sufficient reason, changes and flip sizes.

    Example:
        >>> why = wc.reasons(model, train[:1], background=train, fixed=["age"])
        >>> why.proven.tolist(), "age" in set(why.changes["attribute"])
        ([True], False)
    """
    return _ask_once(Explainer.reasons, ReasonsSettings, "Searching", **locals())


@CodesSettings.documents()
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

    They are Shapley values in which each code is one player. Without an `output`, they are in a
    unit in which they are exact, if the model has one. A fixed attribute can still be a reason.

    Args:
        model, rows, background, codes, top, near, can_change: {shared}
        fixed, only, by, require, toward, plausible, room: {shared}
        output: The unit of the values: `probability`, `logit` or `raw`. By default, an exact one.
        weights, threshold, groups, numeric, budget, progress: {shared}

    Returns:
        A DataFrame with a line for each reason, largest first, and these columns.

        - `row`, `rank`, `code`: the row's label, the reason's rank from 1, and its code.
        - `value`: how far the code pushes toward the row's own class.
        - `can_change`: whether its attributes alone can change the decision within the limits.
          False is proven, and `<NA>` undecided. `change` is a smallest such change, in words.
        - `predicted`: the row's class.
        - `unit`, `error`: what the value is measured in, and its standard error, or 0 if exact.
        - `text`: if any code has one, the code's text, or else its name.

    Example:
        >>> codes = {{"Nodes": ["inv-nodes", "node-caps"]}}
        >>> found = wc.reason_codes(model, train[:1], background=train, codes=codes, top=2)
        >>> found["rank"].tolist()
        [1, 2]
    """
    return _ask_once(Explainer.reason_codes, CodesSettings, "Explaining", **locals())


@DependsSettings.documents()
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
        model: {shared}
        table: The rows to try it in, as a DataFrame that the model takes.
        on: {shared}
        background: More rows whose values an attribute may take. Give it if `table` is one group,
            such as all the women. By default there is only `table`.
        target: The class whose output has the `direction`. Of two, by default the second.
        threshold, groups, numeric, budget, progress: {shared}

    Returns:
        A `Dependence`, which has the `answer` for any possible row, the table's `rows` in which
        it can, the `direction` of the output as it rises, and bounds on its `effect`.

    Example:
        >>> wc.depends(model, train, on="deg-malig").answer
        'yes'
    """
    given = dict(locals())
    settings_among(DependsSettings, given)
    with show_progress("Searching", progress is True):
        if background is None:
            require_varied_rows(as_frame(table, "the rows"))
        explainer = _for_one_call(model, table, background, given)
        test = explainer.depends(table, on=on, budget=budget, progress=progress)
    if background is None:
        require_both_classes(test)
    return test


def _ask_once(
    question: Callable[..., _Answer],
    settings: type[Settings],
    title: str,
    /,
    model: Any,
    rows: Any,
    background: Any,
    **given: Any,
) -> _Answer:
    """Put a question to a new explainer. Refuse rows that are unfit to be their own background."""
    # A wrong setting is refused before any time goes on the model.
    settings_among(settings, given)
    with show_progress(title, given["progress"] is True):
        if background is None:
            # Before the model is tried on them, since a few rows may not even show what it gives.
            require_enough_rows(len(frame := as_frame(rows, "the rows")), _REMEDY)
            require_varied_rows(frame)
        explainer = _for_one_call(model, rows, background, given)
        if background is None:
            require_fit_background(explainer._prepared.checked, _REMEDY)
        asked = {name: value for name, value in given.items() if name not in MODEL_OPTIONS}
        return question(explainer, rows, **asked)


def _for_one_call(model: Any, rows: Any, background: Any, given: Mapping[str, Any]) -> Explainer:
    if background is None:
        background = rows
    elif not isinstance(background, np.ndarray):
        background = as_frame(background, "the background")
        background = with_container_for(as_frame(rows, "the rows"), background)
    options = {name: given[name] for name in MODEL_OPTIONS if name in given}
    return Explainer(model, background, prepare=False, **options)
