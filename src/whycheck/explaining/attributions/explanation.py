"""What `explain` gives back."""

from collections.abc import Iterator, Mapping
from copy import copy
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from rich.console import Console, ConsoleOptions, RenderableType

from whycheck._arrays import Floats
from whycheck._errors import InputError, require_package
from whycheck.explaining.attributions.figures import (
    Plot,
    add_needed_fonts,
    explanation_figure,
    require_one_class,
    with_class_names,
)
from whycheck.explaining.attributions.report import explanation_blocks, explanation_html
from whycheck.explaining.attributions.settings import PlotKind
from whycheck.explaining.attributions.values import Explained
from whycheck.explaining.labels import ExactFrame, Labels
from whycheck.plugins.host import preserve_global_state
from whycheck.report.terminal import as_text
from whycheck.shapley.pairs import pair_places
from whycheck.tables.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Explanation:
    """The result of `explain`, with one attribution for each attribute of each row.

    Everything has the rows' own index. A pickle holds those rows, but not the model or the
    background, so it is small.

    Attributes:
        values: The attributions, as a DataFrame of rows x attributes, measured in `unit`.
        unit: `probability`, `logit`, `raw`, `score` or `margin`; empty if the method only ranks.
        exact: Whether the Shapley values, and any interactions, are exact for the whole background.
        method: The explainer's name, with any changed settings.
        unread: Why the model is a black box, whose values may have to be estimated; or empty.
        impossible_share: The share of the explainer's queries that no attribute values could
            produce, such as a one-hot block with two columns set.
        notices: The warnings that were given.

    Example:
        >>> found = wc.explain(model, train[:30], background=train, output="logit")
        >>> bool(found.additivity_error.max() < 1e-9)
        True
    """

    def __init__(self, found: Explained, index: pd.Index, columns: pd.Index) -> None:
        attributes = Table(found.source.attributes, found.source.codes)
        self._found, self._labels = found, Labels(attributes, found.model_outputs, index, columns)
        self._index = self._labels.index
        self.method = found.method
        self.unit = found.unit
        self.values = self._labels.frame(found.values)
        self.exact = found.exact
        self.unread = found.unread
        self.impossible_share = found.impossible_share
        self.notices = found.notices

    @cached_property
    def errors(self) -> pd.DataFrame | None:
        """The standard errors of `values`, as rows x attributes. They are 0 for an exact row.

        The 95% margin is 1.96 times as large. Only the built-in Shapley methods and a sampled
        `occlusion` have them, and not with cluster centres or column players. Otherwise it is None.
        """
        return None if self._found.errors is None else self._labels.frame(self._found.errors)

    @cached_property
    def base(self) -> "pd.Series[float]":
        """The base value from which a row's values start, usually the background's mean output."""
        return self._labels.by_row(self._found.base, "base")

    @cached_property
    def output(self) -> "pd.Series[float]":
        """The model's own output for `target`."""
        return self._labels.by_row(self._found.outputs, "output")

    @cached_property
    def target(self) -> "pd.Series[Any]":
        """The class that the values speak for; None for a model that has no classes."""
        return self._labels.by_row(self._labels.classes(self._found.targets), "target")

    @cached_property
    def predicted(self) -> "pd.Series[Any]":
        """Each row's predicted class; None for a model that has no classes."""
        return self._labels.by_row(self._labels.classes(self._found.predicted), "predicted")

    def __getstate__(self) -> dict[str, Any]:
        # The table of levels that it came from also has the background's.
        found, labels = self._found.without_background(), copy(self._labels)
        labels.table = found.table
        return vars(self) | {"_found": found, "_labels": labels}

    @property
    def additivity_error(self) -> "pd.Series[float]":
        """How far each row's base value and attributions are from the model's output."""
        return (self.base + self.values.sum(axis=1) - self.output).abs().rename("additivity_error")

    @cached_property
    def interactions(self) -> pd.DataFrame | None:
        """The Shapley interaction index of each pair in each row; None unless it was asked for.

        The columns are `row`, the attributes `first` and `second`, and `value`, which is in `unit`.
        Each pair comes once, in the order of your columns.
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

    def importance(self) -> pd.DataFrame:
        """Give the table behind the bar chart, with the attribute that matters most first.

        Returns:
            By attribute, the `mean` of its absolute values, and a 95% interval from `low` to
            `high`. That covers the choice of rows, and the errors of values that are estimates.

        Example:
            >>> found = wc.explain(model, train[:30], background=train, output="logit")
            >>> found.importance().index[0]
            'deg-malig'
        """
        table = self._found.importance().iloc[self._labels.order].set_axis(self._labels.names)
        return table.sort_values("mean", ascending=False, kind="stable")

    @preserve_global_state
    def plot(
        self,
        row: Any = None,
        *,
        kind: PlotKind | None = None,
        attribute: Any = None,
        color: Any = None,
        classes: Mapping[Any, str] | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw the attributions of one row or of all, as a matplotlib figure.

        Args:
            row: A label of the index, to draw that row alone. By default, all rows are drawn.
            kind: For one row, a `waterfall` from the base value to the output, or a `bar` for
                each attribute. For many, a `bar` of each attribute's mean size, a `beeswarm` with
                a dot for each row, or one attribute's `effect` by level. By default, a waterfall
                for one row whose values add up, and otherwise bars. The kind `interactions` draws
                pairs: a bar each for one row, and a matrix of their mean sizes for many.
            attribute: The attribute whose `effect` to draw. By default, that with the largest.
            color: A second attribute, by which to colour the dots of an `effect`.
            classes: Your own names for the classes, as `{0: "declined", 1: "approved"}`.
            ax: Your own axes to draw on. Their figure is returned, and gets no title or caption.

        Returns:
            The matplotlib figure. A beeswarm or an effect needs one class for all rows, so with two
            classes it turns all values toward the second, and with more it needs a `target`.

        Example:
            >>> found = wc.explain(model, train[:30], background=train, output="logit")
            >>> found.plot(row=0).savefig("waterfall.png")
        """
        position = None
        if row is not None:
            if not len(positions := np.flatnonzero(self._index == row)):
                raise InputError(f"there is no row {row!r} among those explained.")
            position = int(positions[0])
        found = self._found if classes is None else with_class_names(self._found, classes)
        figure = explanation_figure(found, self._index, position, Plot(kind, attribute, color, ax))
        add_needed_fonts(ax or figure)
        return figure

    def to_shap(self) -> Any:
        """Convert the values for shap's plots. With more than two classes, name a `target` first.

        Returns:
            A `shap.Explanation`. Its colours need numbers, so categories are coded in `data`, and
            named in `display_data`.

        Example:
            >>> found = wc.explain(model, train[:30], background=train, output="logit")
            >>> import shap  # doctest: +SKIP
            >>> shap.plots.beeswarm(found.to_shap())  # doctest: +SKIP
        """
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

    @cached_property
    def changes(self) -> pd.DataFrame | None:
        """A change that alters each row's prediction, from `minimal_flips`; otherwise None.

        The columns are `attribute`, `old`, `new` and the class that the row `becomes`. It is a
        smallest change, unless a notice says that the search was partial.
        """
        if self._found.becomes is None or (changed := self._found.changed) is None:
            return None
        labels, rows = copy(self._labels), self._found.rows
        labels.table = self._found.table
        cells = row, place = np.nonzero((changed != rows)[:, labels.order])
        columns = {
            "attribute": labels.names[place],
            "old": labels.values(rows)[cells],
            "new": labels.values(changed)[cells],
            "becomes": labels.classes(self._found.becomes[row]).to_numpy(),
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
