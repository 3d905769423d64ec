"""`Explainer`, which reads a model once, and the functions that make one for a single call."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from importlib.metadata import version
from typing import Any, Literal

import cloudpickle
import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck._errors import InputError, counted, notify
from whycheck.explaining.attributions.explanation import Explanation
from whycheck.explaining.attributions.settings import ExplainSettings
from whycheck.explaining.attributions.values import ExactValues, explain_rows, prepare_estimates
from whycheck.explaining.labels import Labels
from whycheck.explaining.prepared import PreparedModel, Request
from whycheck.explaining.reasons.codes import find_reason_codes
from whycheck.explaining.reasons.depends import Dependence, search_dependence
from whycheck.explaining.reasons.reasons import Reasons
from whycheck.explaining.reasons.searches import search_reasons
from whycheck.explaining.reasons.settings import (
    LIMITS,
    CodesSettings,
    DependsSettings,
    Question,
    ReasonsSettings,
)
from whycheck.explaining.user_rows import checked_background
from whycheck.parsing.containers import container_of, with_container_for
from whycheck.parsing.frames import as_frame
from whycheck.plugins.host import preserve_global_state
from whycheck.report.progress import Report, call_progress
from whycheck.rules.rule import Rule

Progress = bool | Callable[[int, int], None]
Rules = str | Rule | Sequence[str | Rule]


class Explainer:
    """Explain any number of rows of one model, which is read and checked only once.

    It is safe to share between threads and to use after a fork. A pickle holds the model and the
    background, and is prepared again when it is loaded. Make a new one if the model is refitted.

    Args:
        model: A fitted estimator, Pipeline or Booster, a torch module, or a function from a
            DataFrame to class probabilities or to one score a row.
        background: The rows to compare with, usually the training rows.
        output: What to explain: by default the `probability`, or with `logit` its log-odds. With
            several classes, a model whose structure is read gives the class's raw score for that.
            `raw` is the model's own sum before any link or calibration: a booster's margin, or
            the logarithm of a Poisson model's prediction.
        target: The class to explain. With two classes, by default the second, for all rows.
            `"predicted"` takes each row's own, which is the default with more classes.
        weights: How much each row of the background counts: an array, a Series that is aligned
            by index, or the name of a column of the background, which then is no attribute.
        groups: Columns that form one attribute, such as a one-hot block, by its name.
        numeric: The columns that hold quantities. By default, those with over 10 numbers.
        threshold: The score or probability above which the second class is predicted. By default
            the model's `predict` decides, and a function's score is cut at 0.5.
        prepare: Whether to work out now the tables that make each later row quick. Without them,
            a single call ends sooner.

    Attributes:
        attributes: The attributes' names, in the order of the background's columns.

    Example:
        >>> import whycheck as wc
        >>> from sklearn.ensemble import HistGradientBoostingClassifier
        >>> train = wc.read_table("breast-cancer")
        >>> labels = train.pop("class")
        >>> model = HistGradientBoostingClassifier().fit(train, labels)
        >>> explainer = wc.Explainer(model, train, output="logit")
        >>> explainer.values(train.iloc[0].to_dict()).shape
        (1, 9)
    """

    @preserve_global_state
    def __init__(
        self,
        model: Any,
        background: Any,
        *,
        output: Literal["probability", "logit", "raw"] | None = None,
        target: Any = None,
        weights: Any = None,
        groups: Mapping[str, Sequence[Any]] | None = None,
        numeric: Sequence[str] | None = None,
        threshold: float | None = None,
        prepare: bool = True,
    ) -> None:
        details: dict[str, Any] = {"groups": groups, "numeric": numeric, "threshold": threshold}
        self._settings, self._target = ExplainSettings.of({**details, "output": output}), target
        self._model, self._is_array = model, isinstance(background, np.ndarray)
        # Copied, so that a later pickle holds the background and the weights as they are now.
        self._background = as_frame(background, "the background").copy(deep=prepare)
        self._options: dict[str, Any] = details | {
            "output": output,
            "target": target,
            "weights": weights,
            "prepare": prepare,
        }
        self._options = deepcopy(self._options) if prepare else self._options
        checked, self._layouts = checked_background(
            model, self._background, self._settings, weights, as_array=self._is_array
        )
        self._prepared = PreparedModel.of(checked, asks_model=not prepare)
        self._labels = Labels(
            checked.user.table, checked.user.outputs, pd.RangeIndex(0), self._background.columns
        )
        self._exact = None
        if prepare:
            with call_progress("Preparing"):
                self._exact = ExactValues.prepare(self._prepared, target, self._settings)
                # This checks the settings, gives the notices, and compiles what a request needs.
                self.explain(checked.user.frame(checked.training[:1]), progress=False)
                prepare_estimates(self._prepared, self._settings)

    @property
    def attributes(self) -> list[Any]:
        return list(self._labels.names)

    def values(self, rows: Any) -> Floats:
        """Return the Shapley values that `explain` gives, as rows x `attributes` and nothing else.

        Args:
            rows: A DataFrame, a list of dicts, or an array with the background's columns; or one
                row, as a dict, a Series or a flat array.
        """
        schema, columns = self._prepared.schema, None
        if isinstance(rows, dict):
            columns = schema.columns_of_records([rows])
        elif isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows):
            columns = schema.columns_of_records(rows)
        elif isinstance(rows, np.ndarray) and rows.size and rows.ndim in (1, 2):
            cells = np.atleast_2d(rows).T
            columns = dict(zip(map(str, self._columns_of_array(len(cells))), cells, strict=True))
        elif isinstance(rows, pd.DataFrame) and not rows.empty and rows.columns.is_unique:
            columns = schema.columns_of(rows)
            columns = columns if schema.has_dtypes_of(columns) else None
        if self._exact and columns and (values := self._exact.of(columns)) is not None:
            return values[:, self._labels.order]
        return np.array(self.explain(rows, progress=False).values[self._labels.names])

    @ExplainSettings.documents()
    @preserve_global_state
    def explain(
        self,
        rows: Any,
        *,
        method: str | Callable[..., Any] | None = None,
        interactions: bool = False,
        players: Literal["attribute", "column"] | None = None,
        seed: int | None = None,
        jobs: int | None = None,
        progress: Progress = True,
    ) -> Explanation:
        """Give each attribute of each row its share in the model's prediction.

        Args:
            rows: The rows to explain, in any form that `values` takes.
            method: An explainer, such as `"lime(samples=500)"`. By default `shapley`: Shapley
                values against the whole background, exact where that is affordable, and otherwise
                estimated from real rows, with standard errors.
            interactions: Whether to give the Shapley interaction index of each pair of attributes
                too. It is exact wherever the values are, and otherwise estimated.
            players: `column` perturbs encoded columns one by one, as most other tools do.
            seed: {seed} by default.
            jobs: Threads for whycheck's own work. By default, one for each core.
            progress: Whether a slow call shows a bar, in a terminal or a notebook. Or a function,
                which gets the steps done and their total, from 0 again for each stage.

        Returns:
            The values, with their base values, errors and plots.
        """
        asked = {"interactions": interactions, "players": players, "seed": seed, "jobs": jobs}
        settings = self._settings.replace(**vars(ExplainSettings.of(asked)))
        with _progress("Explaining", progress) as report:
            request = self._request(rows)
            found = explain_rows(request, method, self._target, settings, report or None)
        _notify_all(found.notices)
        return Explanation(found, request.frame.index, request.frame.columns)

    @ReasonsSettings.documents()
    @preserve_global_state
    def reasons(
        self,
        rows: Any,
        *,
        fixed: Sequence[Any] | None = None,
        only: Mapping[Any, Any] | None = None,
        by: Mapping[Any, Any] | None = None,
        require: Rules | None = None,
        toward: Any = None,
        plausible: bool = True,
        room: bool = True,
        alternatives: int | None = None,
        find: Question | Sequence[Question] | None = None,
        budget: int | None = None,
        progress: Progress = True,
    ) -> Reasons:
        """Prove what suffices for each row's predicted class, and find what would change it.

        Args:
            rows: The rows, in any form that `values` takes. A regressor needs a `threshold`.
            fixed: Attributes that no change may touch.
            only: For an attribute, `"up"`, `"down"`, a range such as `"12..36"`, or a list of the
                levels that it may change to; or a direction with one of those, as `"up, ..65"`.
            by: For a number, the least and the most that a change may add, as `(0, 5)` or
                `("-10%", "10%")`. An ordered category counts levels.
            require: A rule that every changed row must meet, as `"not (term > 36 and age > 70)"`.
            toward: The class that a change must lead to; by default, any other.
            plausible: Whether changes keep to the links between attributes that the background
                shows. Like all the limits above, it binds `changes` alone.
            room: Whether a number moves to where the new class holds for a stretch, if it can.
                Otherwise it moves no further than it must.
            alternatives: Other changes to find, beside a smallest; {alternatives} by default.
            find: Which of `sufficient`, `changes` and `flip_size` to work out; by default, all.
            budget: The nodes that a search may spend on each answer for a row; {budget} by default.
            progress: Whether a slow call shows a bar. Or a function of rows done and total.

        Returns:
            Each row's sufficient reason, changes and flip sizes, and what they range over.
        """
        asked = _among(locals(), *LIMITS, "alternatives", "find", "budget")
        settings = ReasonsSettings.of(asked).replace(groups=self._settings.groups)
        with _progress("Searching", progress) as report:
            found = search_reasons(self._request(rows), settings, report or None)
        _notify_all(found.notices)
        return Reasons(found, settings)

    @CodesSettings.documents()
    @preserve_global_state
    def reason_codes(
        self,
        rows: Any,
        *,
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
        budget: int | None = None,
        progress: Progress = True,
    ) -> pd.DataFrame:
        """Give the principal reasons for each row's decision, largest first.

        They are Shapley values in which each code is one player. Unless the explainer was given
        an `output`, they are in a unit in which they are exact, if the model has one.

        Args:
            rows: The rows, in any form that `values` takes. A regressor needs a `threshold`.
            codes: For each code, its attributes; or `{{"attributes": [...], "text": "..."}}`. An
                attribute that is in no code is one by itself.
            top: The most reasons for a row; {top} by default.
            near: The share of the background to compare with, around the cut-off; by default, all.
            can_change: Whether to search if each reason alone can change the decision.
            toward: The class that people want. A row that has it gets no reasons.
            fixed, only, by, require, plausible, room, budget, progress: As for `reasons`. A fixed
                attribute can still be a reason.

        Returns:
            A line for each reason, with its `row`, `rank`, `code` and `value`; whether it
            `can_change` the decision, and by what `change`; the row's `predicted` class; the
            value's `unit` and standard `error`; and the code's `text`.
        """
        asked = _among(locals(), *LIMITS, "top", "near", "can_change", "budget")
        settings = CodesSettings.of(asked).replace(groups=self._settings.groups)
        with _progress("Explaining", progress) as report:
            found, notices = find_reason_codes(
                self._request(rows), codes, settings, self._settings, report or None
            )
        _notify_all(notices)
        return found

    @DependsSettings.documents()
    @preserve_global_state
    def depends(
        self, table: Any, *, on: Any, budget: int | None = None, progress: Progress = True
    ) -> Dependence:
        """Prove whether one attribute alone can change a prediction, which way, and how far.

        Other attributes that stand in for this one, its proxies, are not covered.

        Args:
            table: The rows to count in, in any form that `values` takes.
            on: The attribute. To test several columns at once, make them one with `groups`.
            budget: The nodes that the search of all possible rows may spend; {budget} by default.
            progress: Whether a slow call shows a bar. Or a function of steps done and total.

        Returns:
            The `answer` for any possible row, and the table's `rows` in which it can; the
            `direction` of the target's output as it rises; and bounds on its `effect`.
        """
        settings = DependsSettings.of({"budget": budget}).replace(groups=self._settings.groups)
        with _progress("Searching", progress) as report:
            found = search_dependence(
                self._request(table), str(on), self._target, settings, report or None
            )
        _notify_all(found.notices)
        return Dependence(found, str(on))

    def _request(self, rows: Any) -> Request:
        frame, prepared = as_frame(rows, "the rows"), self._prepared
        if isinstance(rows, np.ndarray):
            frame = frame.set_axis(self._columns_of_array(frame.shape[1]), axis=1)
        background = with_container_for(frame, self._background)
        if container_of(self._background) and background is not self._background:
            # A model of polars frames must get NaN and null as these rows have them.
            options: dict[str, Any] = {**self._options, "prepare": False}
            prepared = Explainer(self._model, background, **options)._prepared
        return Request(prepared, frame, isinstance(rows, pd.DataFrame))

    def _columns_of_array(self, width: int) -> list[Any]:
        for labels in self._layouts:
            if len(labels) == width:
                return labels
        raise InputError(
            f"the rows are an array of {counted(width, 'column')}, but the background has "
            f"{len(self._layouts[0]):,}. Give them in its order, or by name."
        )

    def __repr__(self) -> str:
        rows = counted(len(self._prepared.checked.training), "background row")
        return f"<Explainer of {counted(len(self.attributes), 'attribute')} against {rows}>"

    def __reduce__(self) -> tuple[Any, ...]:
        background = self._background.to_numpy() if self._is_array else self._background
        # As bytes, so that the version is checked before anything that it may have changed is read.
        return load_explainer, (
            version("whycheck"),
            cloudpickle.dumps((self._model, background, self._options)),
        )


def load_explainer(pickled_by: str, content: bytes) -> Explainer:
    """Prepare a pickled `Explainer` again. Every release must keep this name, to refuse others'."""
    if pickled_by != version("whycheck"):
        raise InputError(
            f"this Explainer was pickled by whycheck {pickled_by}, and this is "
            f"{version('whycheck')}. Make it again from the model and the background."
        )
    model, background, options = cloudpickle.loads(content)
    return Explainer(model, background, **options)


def _among(arguments: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: arguments[name] for name in names}


def _progress(title: str, progress: Progress) -> AbstractContextManager[Report | Literal[False]]:
    return call_progress(title) if progress is True else nullcontext(progress)


def _notify_all(notices: Sequence[str]) -> None:
    for notice in notices:
        notify(notice)
