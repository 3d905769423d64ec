"""`Explainer`, which reads a model once and then answers any number of questions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from functools import cached_property
from importlib.metadata import version
from typing import Any, Literal, TypeVar

import cloudpickle
import numpy as np
import pandas as pd
from pandas.api.types import is_scalar

from whycheck._arrays import Floats
from whycheck._errors import InputError, counted, notify
from whycheck._progress import Progress, show_progress
from whycheck._settings import Settings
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
    CodesSettings,
    DependsSettings,
    Question,
    ReasonsSettings,
)
from whycheck.explaining.user_rows import checked_background
from whycheck.parsing.containers import container_of, with_container_for
from whycheck.parsing.frames import as_frame
from whycheck.plugins.host import preserve_global_state
from whycheck.rules.rule import Rule

Rules = str | Rule | Sequence[str | Rule]
MODEL_OPTIONS = ("output", "target", "weights", "groups", "numeric", "threshold")
"""What an `Explainer` is told once, and not with each question."""
_Kind = TypeVar("_Kind", bound=Settings)


@ExplainSettings.documents()
class Explainer:
    """Explain any number of rows of one model, which is read and checked only once.

    It is safe to share between threads and to use after a fork. A pickle holds the model and the
    background, and is prepared again when it is loaded. Make a new one if the model is refitted.

    Args:
        model: {shared}
        background: The rows to compare with, usually the training rows, as a pandas, polars or
            Arrow table, or an array.
        output, target, weights, groups, numeric, threshold: {shared}
        prepare: Whether to work out now the tables that make each later row quick, as by default.
            Without them, a single call ends sooner.

    Example:
        >>> wc.Explainer(model, train, output="logit")
        <Explainer of 9 attributes against 286 background rows>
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
        options = {name: given for name, given in locals().items() if name in MODEL_OPTIONS}
        self._settings, self._target = settings_among(ExplainSettings, options), target
        self._model, self._is_array = model, isinstance(background, np.ndarray)
        # Copied, so that a later pickle holds the background and the weights as they are now.
        self._background = as_frame(background, "the background").copy(deep=prepare)
        self._options = (deepcopy(options) if prepare else options) | {"prepare": prepare}
        with show_progress("Preparing") if prepare else nullcontext():
            checked, self._layouts = checked_background(
                model, self._background, self._settings, weights, as_array=self._is_array
            )
            self._prepared = PreparedModel.of(checked, asks_model=not prepare)
            self._labels = Labels(
                checked.user.table, checked.user.outputs, pd.RangeIndex(0), self._background.columns
            )
            self._exact = None
            if prepare:
                self._exact = ExactValues.prepare(self._prepared, target, self._settings)
                # This checks the settings, gives the notices, and compiles what a request needs.
                self.explain(checked.user.frame(checked.training[:1]), progress=False)
                prepare_estimates(self._prepared, self._settings)

    @property
    def attributes(self) -> list[Any]:
        """The attributes' names, in the order of the background's columns."""
        return list(self._labels.names)

    @ExplainSettings.documents()
    def values(self, rows: Any) -> Floats:
        """Give the Shapley values of `explain` as a bare array, which is quicker.

        Args:
            rows: {shared}

        Returns:
            An array of rows x `attributes`.

        Example:
            >>> explainer = wc.Explainer(model, train, output="logit")
            >>> explainer.values(train.iloc[0].to_dict()).shape
            (1, 9)
        """
        schema, columns = self._prepared.schema, None
        if records := self._records(rows):
            columns = schema.columns_of_records(records)
        elif isinstance(rows, np.ndarray) and rows.size and rows.ndim in (1, 2):
            cells = np.atleast_2d(rows).T
            columns = dict(zip(map(str, self._columns_of_array(len(cells))), cells, strict=True))
            columns = None if self._is_wider(rows) else columns
        elif isinstance(rows, pd.DataFrame) and not rows.empty and rows.columns.is_unique:
            columns = schema.columns_of(rows)
            columns = columns if schema.has_dtypes_of(columns) else None
        if self._exact and columns:
            # A request is spared the microseconds that it takes to set a bar up.
            is_long = len(next(iter(columns.values()))) > self._exact.quick_rows
            with show_progress("Explaining") if is_long else nullcontext():
                values = self._exact.of(columns)
                if values is None and self._exact_for_fractions:
                    values = self._exact_for_fractions.of(columns)
            if values is not None:
                return values[:, self._labels.order]
        return np.array(self.explain(rows).values[self._labels.names])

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
            rows, method, interactions, players, seed, jobs, progress: {shared}

        Returns:
            An `Explanation`, which has the values with their base values, errors and plots.

        Example:
            >>> wc.Explainer(model, train, output="logit").explain(train[:3]).exact
            True
        """
        settings = self._settings.replace(**vars(settings_among(ExplainSettings, locals())))
        with show_progress("Explaining", progress) as report:
            request = self._request(rows)
            found = explain_rows(request, method, self._target, settings, report)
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

        The limits, from `fixed` to `room`, bind the changes alone. A regressor needs a `threshold`.

        Args:
            rows, fixed, only, by, require, toward, plausible, room: {shared}
            alternatives, find, budget, progress: {shared}

        Returns:
            A `Reasons`, which has each row's sufficient reason, changes and flip sizes.

        Example:
            >>> explainer = wc.Explainer(model, train, output="logit")
            >>> explainer.reasons(train[:1], fixed=["age"]).can_change.tolist()
            [True]
        """
        settings = settings_among(ReasonsSettings, locals()).replace(groups=self._settings.groups)
        with show_progress("Searching", progress) as report:
            found = search_reasons(self._request(rows), settings, report)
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

        They are Shapley values in which each code is one player. Unless the explainer was given an
        `output`, they are in a unit in which they are exact, if the model has one. The tables for
        the last `codes` and `near` are kept, so later calls with the same ones are quick.

        Args:
            rows, codes, top, near, can_change: {shared}
            fixed, only, by, require, toward, plausible, room, budget, progress: {shared}

        Returns:
            A DataFrame with a line for each reason. It has the `row`, `rank`, `code` and `value`;
            whether it `can_change` the decision, and by what `change`; the row's `predicted` class;
            the value's `unit` and standard `error`; and the code's `text`, if any has one.

        Example:
            >>> explainer = wc.Explainer(model, train, output="logit")
            >>> explainer.reason_codes(train[:1], top=2)["rank"].tolist()
            [1, 2]
        """
        settings = settings_among(CodesSettings, locals()).replace(groups=self._settings.groups)
        with show_progress("Explaining", progress) as report:
            found, notices = find_reason_codes(
                self._request(rows), codes, settings, self._settings, report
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
            table: The rows to try it in, in any form that `values` takes.
            on, budget, progress: {shared}

        Returns:
            A `Dependence`, which has the `answer` for any possible row, the table's `rows` in which
            it can, the `direction` of the output as it rises, and bounds on its `effect`.

        Example:
            >>> wc.Explainer(model, train, output="logit").depends(train, on="deg-malig").answer
            'yes'
        """
        settings = settings_among(DependsSettings, locals()).replace(groups=self._settings.groups)
        with show_progress("Searching", progress) as report:
            found = search_dependence(self._request(table), str(on), self._target, settings, report)
        _notify_all(found.notices)
        return Dependence(found, str(on))

    @cached_property
    def _exact_for_fractions(self) -> ExactValues | None:
        """Serves rows with a fraction or a gap where the background has only whole numbers."""
        prepared = self._prepared.with_fractions()
        return ExactValues.prepare(prepared, self._target, self._settings) if prepared else None

    def _records(self, rows: Any) -> list[Mapping[Any, Any]]:
        """Return a dict, or a list of them, in the background's precision. Else an empty list."""
        records, schema = rows if isinstance(rows, list) else [rows], self._prepared.schema
        if not all(isinstance(record, dict) for record in records):
            return []
        return list(map(schema.rounded, records)) if schema.singles else records

    def _is_wider(self, rows: Any) -> bool:
        """Tell whether it is an array in double precision, where the background has single."""
        is_double = isinstance(rows, np.ndarray) and rows.dtype == np.float64
        return is_double and bool(self._prepared.schema.singles)

    def _request(self, rows: Any) -> Request:
        prepared, is_typed = self._prepared, isinstance(rows, pd.DataFrame) or self._is_wider(rows)
        if records := self._records(rows):
            # A key that the model does not take may hold anything.
            taken = set(prepared.schema.labels)
            records = [
                {key: cell for key, cell in record.items() if key in taken or is_scalar(cell)}
                for record in records
            ]
            rows = records if isinstance(rows, list) else records[0]
        frame = as_frame(rows, "the rows")
        if isinstance(rows, np.ndarray):
            frame = frame.set_axis(self._columns_of_array(frame.shape[1]), axis=1)
        background = with_container_for(frame, self._background)
        if container_of(self._background) and background is not self._background:
            # A model of polars frames must get NaN and null as these rows have them.
            options: dict[str, Any] = {**self._options, "prepare": False}
            prepared = Explainer(self._model, background, **options)._prepared
        return Request(prepared, frame, is_typed)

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


def settings_among(kind: type[_Kind], arguments: Mapping[str, Any]) -> _Kind:
    """Check those of a function's arguments that are settings of this kind."""
    return kind.of({name: arguments[name] for name in kind.annotations() if name in arguments})


def _notify_all(notices: Sequence[str]) -> None:
    for notice in notices:
        notify(notice)
