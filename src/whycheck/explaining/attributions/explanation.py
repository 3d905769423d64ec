"""The public `explain`, and what it gives back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from rich.console import Console, ConsoleOptions, RenderableType

from whycheck._arrays import Floats
from whycheck._errors import InputError, notify, require_package
from whycheck.explainers.pairs import pair_places
from whycheck.explaining.attributions.figures import (
    explanation_figure,
    require_one_class,
    with_fonts,
)
from whycheck.explaining.attributions.report import explanation_blocks, explanation_html
from whycheck.explaining.attributions.settings import ExplainSettings, PlotKind
from whycheck.explaining.attributions.values import Explained, explain_rows
from whycheck.explaining.labels import ExactFrame, Labels
from whycheck.explaining.user_rows import explained_against
from whycheck.plugins.host import preserve_global_state
from whycheck.report.progress import call_progress
from whycheck.report.terminal import as_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Explanation:
    """One attribution for each attribute of each row. Everything has the rows' own index.

    It holds those rows, but not the model or the background, so it is small when pickled.
    """

    def __init__(self, found: Explained, index: pd.Index, columns: pd.Index) -> None:
        self._found, self._labels = found, Labels(found.table, found.model_outputs, index, columns)
        self._index = index = self._labels.index
        self.method = found.method
        self.unit = found.unit
        """`probability`, `logit`, `score` or `margin`; empty for a method that only ranks."""
        self.values = self._labels.frame(found.values)
        self.errors = None if found.errors is None else self._labels.frame(found.errors)
        """Standard errors against the method's values for the whole background, where known."""
        self.exact = found.exact
        """Whether the Shapley values, and any interactions, are exact for the whole background."""
        self.unread = found.unread
        """Why the model is a black box, whose values may have to be estimated; or empty."""
        self.base = pd.Series(found.base, index, name="base")
        self.output = pd.Series(found.outputs, index, name="output")
        """The model's own output for `target`."""
        self.target = self._labels.classes(found.targets, "target").set_axis(index)
        """The class that the values speak for; None for a model that has no classes."""
        self.predicted = self._labels.classes(found.predicted, "predicted").set_axis(index)
        self.changes = self._changes()
        """With `minimal_flips`: for each row, a smallest change that alters the prediction."""
        self.impossible_share = found.impossible_share
        self.notices = found.notices

    @property
    def additivity_error(self) -> "pd.Series[float]":
        """How far each row's base value and attributions are from the model's output."""
        return (self.base + self.values.sum(axis=1) - self.output).abs().rename("additivity_error")

    @cached_property
    def interactions(self) -> pd.DataFrame | None:
        """With `interactions=True`: the Shapley interaction index of each pair in each row.

        The columns are `row`, `first`, `second` and `value`.
        """
        if self._found.pairs is None:
            return None
        names, count = self._labels.names.to_flat_index(), len(self._index)
        first, second = np.triu_indices(len(names), 1)
        columns = {
            "row": self._index.to_flat_index().repeat(len(first)),
            "first": names.take(np.tile(first, count)),
            "second": names.take(np.tile(second, count)),
            "value": self._in_long_form(self._found.pairs),
        }
        return pd.DataFrame(columns, copy=False)

    @cached_property
    def interaction_errors(self) -> "pd.Series[float] | None":
        """The standard error of each line of `interactions`, where known."""
        errors = self._found.pair_errors
        return None if errors is None else pd.Series(self._in_long_form(errors), name="error")

    @preserve_global_state
    def plot(
        self, row: Any = None, *, kind: PlotKind | None = None, attribute: Any = None
    ) -> "Figure":
        """Draw the attributions of one row or of all, as a matplotlib figure.

        Args:
            row: A label of the index, to draw that row alone.
            kind: For one row, a `waterfall` from the base value to the output, or a `bar` for
                each attribute. For many, a `bar` of each attribute's mean size, a `beeswarm` with
                a dot for each row, or one attribute's `effect` by level. By default, a waterfall
                for one row whose values add up, and otherwise bars. The kind `interactions` draws
                pairs: a bar each for one row, and a matrix of their mean sizes for many.
            attribute: The attribute whose `effect` to draw. By default, that with the largest.
        """
        position = None
        if row is not None:
            if not len(positions := np.flatnonzero(self._index == row)):
                raise InputError(f"there is no row {row!r} among those explained.")
            position = int(positions[0])
        return with_fonts(explanation_figure(self._found, self._index, position, kind, attribute))

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for shap's plots. Their colours need numbers, so categories are
        coded in `data`, and named in `display_data`."""
        require_package("shap", "to_shap")
        if not self._found.is_target_named:
            require_one_class(self._found, "shap's plots")
        found, attributes = self._found, self._found.table.attributes
        data = [
            each.numbers()[codes, 0] if each.holds_numbers and len(each.columns) == 1 else codes
            for each, codes in zip(attributes, found.rows.T, strict=True)
        ]
        return import_module("shap").Explanation(
            self.values.to_numpy(),
            base_values=np.nan_to_num(found.base),
            data=np.column_stack(data)[:, self._labels.order].astype(np.float64),
            display_data=found.table.to_names(found.rows)[:, self._labels.order],
            feature_names=list(map(str, self._labels.names)),
            error_std=None if self.errors is None else self.errors.to_numpy(),
        )

    def _in_long_form(self, by_pair: Floats) -> Floats:
        order = self._labels.order
        return by_pair.take(pair_places(order, len(order)), axis=1).ravel()

    def _changes(self) -> pd.DataFrame | None:
        labels, rows, changed = self._labels, self._found.rows, self._found.changed
        if changed is None or self._found.becomes is None:
            return None
        becomes = labels.classes(self._found.becomes, "becomes")
        cells = row, place = np.nonzero((changed != rows)[:, labels.order])
        columns = {
            "attribute": labels.names[place],
            "old": labels.values(rows)[cells],
            "new": labels.values(changed)[cells],
            "becomes": becomes.to_numpy()[row],
        }
        return ExactFrame(columns, dtype=object).set_axis(self._index[row])

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> Iterator[RenderableType]:
        return explanation_blocks(self._found, self._index, options.max_width)

    def __repr__(self) -> str:
        return as_text([self])

    def _repr_html_(self) -> str:
        return explanation_html(self._found, self._index)


@ExplainSettings.documents()
@preserve_global_state
def explain(
    model: Any,
    rows: Any,
    *,
    background: Any = None,
    method: str | Callable[..., Any] | None = None,
    target: Any = None,
    output: Literal["probability", "logit"] | None = None,
    interactions: bool = False,
    weights: Any = None,
    groups: Mapping[str, Sequence[Any]] | None = None,
    numeric: Sequence[str] | None = None,
    threshold: float | None = None,
    players: Literal["attribute", "column"] | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    progress: bool | Callable[[int, int], None] = True,
) -> Explanation:
    """Give each attribute of each row its share in the model's prediction.

    Args:
        model: A fitted classifier or Pipeline, a torch module, or a function from a DataFrame to
            class probabilities or to one score a row.
        rows: A DataFrame of the rows to explain, as the model takes them; or one row.
        background: The rows to compare with, usually the training rows. Without it, `rows`
            are their own background, and must be 100 or more, and not all of one class.
        method: An explainer, such as `"lime(samples=500)"`. By default `shapley`: Shapley
            values against the whole background, exact where that is affordable, and otherwise
            estimated from real rows, with standard errors.
        target: The class to explain. With two classes, by default the second, for all rows.
            `"predicted"` takes each row's own, which is the default with more classes.
        output: What to explain: by default the `probability`, or with `logit` its log-odds. With
            several classes, a model whose structure is read gives the class's raw score for that.
        interactions: Whether to give the Shapley interaction index of each pair of attributes
            too. It is exact wherever the values are, and otherwise estimated.
        weights: How much each row of the background counts: an array, a Series that is aligned
            by index, or the name of a column of the background, which then is no attribute.
        groups: Columns that form one attribute, such as a one-hot block, by its name.
        numeric: The columns that hold quantities. By default, those with over 10 numbers.
        threshold: The score or probability above which the second class is predicted. By default
            the model's `predict` decides, and a function's score is cut at 0.5.
        players: `column` perturbs encoded columns one by one, as most other tools do.
        seed: {seed} by default.
        jobs: Threads for whycheck's own work. By default, one for each core.
        progress: Whether a slow call shows a bar, in a terminal or a notebook. Or a function,
            which gets the steps done and their total, from 0 again for each stage.
    """
    details = {"groups": groups, "numeric": numeric, "threshold": threshold, "players": players}
    wanted = {"output": output, "interactions": interactions}
    settings = ExplainSettings.of({**details, **wanted, "seed": seed, "jobs": jobs})
    with call_progress("Explaining") if progress is True else nullcontext(progress) as report:
        given, frame = explained_against(model, rows, background, settings, weights)
        found = explain_rows(given, method, target, settings, report or None)
    for notice in found.notices:
        notify(notice)
    return Explanation(found, frame.index, frame.columns)
