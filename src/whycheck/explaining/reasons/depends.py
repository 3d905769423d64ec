"""What `depends` gives back."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd
from rich.console import Console, ConsoleOptions, RenderableType

from whycheck._arrays import Indices
from whycheck._errors import InputError, counted, percent, shortened
from whycheck.explaining.labels import Labels, has_dictionary
from whycheck.explaining.obstacles import why_unread
from whycheck.explaining.reasons.extents import VALUES
from whycheck.explaining.reasons.searches import DependenceFound, Searched
from whycheck.explaining.reasons.wording import MORE_BUDGET, extent_of_all, facts, moves
from whycheck.report.document import Cell
from whycheck.report.notebook import notebook_html
from whycheck.report.terminal import as_text, bullets, plain, tables
from whycheck.tables.scales import scale_of
from whycheck.tables.table import Attribute

_RANGES, _MOST_LEVELS = 10, 20


class Dependence:
    """Whether one attribute alone can change a model's class. It holds no model and no table."""

    def __init__(self, found: Searched[DependenceFound], on: str) -> None:
        ((flips, is_known, pair, is_proven), example), labels = found.answers, found.labels
        position = labels.table.names.index(on)
        self.method, self.notices = found.method, found.notices
        self.unread = found.unread
        """Why the model is a black box, whose answers may be undecided; or empty."""
        self.answer: Literal["yes", "no", "unknown"] = (
            "yes" if pair is not None else "no" if is_proven else "unknown"
        )
        """Whether it can, for any possible row."""
        rows = pd.Series(flips, labels.index, name="depends")
        self.rows = rows if is_known.all() else rows.astype("boolean").where(is_known)
        """Whether it can, for each row of the table; <NA> where that is undecided."""
        self.example = example
        """Two rows, as the model takes them, that differ only there and have different classes."""
        self.ranges_over = labels.by_attribute(found.extents, "ranges_over")
        """For each attribute, the values that a possible row may have."""
        self._extent, self._has_one_class = (
            extent_of_all(labels, found.extents),
            not np.ptp(found.predicted),
        )
        self._is_whole = VALUES not in found.extents
        self._example_in_words = _example(found, labels, position)
        names, groups = _grouped(labels.table.attributes[position], found.rows[:, position])
        counts = {
            name: np.bincount(groups[chosen], minlength=len(names))
            for name, chosen in (
                ("rows", slice(None)),
                ("depends", flips),
                ("undecided", ~is_known),
            )
        }
        by_level = pd.DataFrame(counts, pd.Index(names, name=on))
        self.by_level = by_level.assign(share=by_level["depends"] / by_level["rows"])
        """For each level, or range of a number: its rows, and those whose class it can change."""

    def __getstate__(self) -> dict[str, Any]:
        example = self.example
        if example is not None:
            # The model needs a column's categories, but they are the values of the whole table.
            coded = [name for name, dtype in example.dtypes.items() if has_dictionary(dtype)]
            example = example.astype(dict.fromkeys(coded, object))
        return vars(self) | {"example": example}

    def _paragraph(self) -> tuple[str, list[str]]:
        name = shortened(str(self.by_level.index.name))
        rows = "any possible row" if self._is_whole else "any mix of the values given"
        title = {
            "yes": f"Yes: {name} alone can change the prediction",
            "no": f"No: {name} alone cannot change the prediction of {rows}",
            "unknown": f"Unknown: no row was found whose prediction {name} alone can change",
        }[self.answer]
        total, count, undecided = self.by_level[["rows", "depends", "undecided"]].sum()
        points = []
        if count or undecided:
            doubt = f", and is undecided in {undecided:,}" if undecided else ""
            share = f"{count:,} of the table's {counted(total, 'row')} ({_percent(count / total)})"
            points.append(f"It can in {share}{doubt}.")
        elif self.answer != "no":
            points.append(f"It cannot in any of the table's {counted(total, 'row')}.")
        if self.answer == "unknown":
            points.append("The search could not rule out every other possible row.")
        return title, [*points, *self._example_in_words]

    def _table(self) -> tuple[list[str], list[list[Cell]]] | None:
        table = self.by_level
        if not table["depends"].any():
            return None
        if len(table) > _MOST_LEVELS:
            table = table.nlargest(_MOST_LEVELS, "rows")
        counts = ["rows", "depends", *["undecided"] * bool(table["undecided"].any())]
        return [str(table.index.name), *counts, "share"], [
            [
                shortened(str(name)),
                *(f"{int(row[each]):,}" for each in counts),
                _percent(row["share"]),
            ]
            for name, row in table.iterrows()
        ]

    def _closing(self) -> str:
        is_proven = self.answer != "unknown" and not self.by_level["undecided"].any()
        is_cut = len(self.by_level) > _MOST_LEVELS and self.by_level["depends"].any()
        text = f"This is proven by {self.method}."
        if not is_proven:
            text = f"This comes from {self.method}.{why_unread(self.unread)} {MORE_BUDGET}"
        table = "" if self._is_whole else " The table counts as background."
        text += (
            f" The search ranges over {self._extent}.{table} Proxies are not covered: other "
            "attributes may carry the same information, so no answer here shows that a model is "
            "fair."
        )
        if is_cut:
            text += f" These are the {_MOST_LEVELS} commonest of {len(self.by_level):,} levels."
        return text

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> Iterator[RenderableType]:
        title, points = self._paragraph()
        yield from (plain(title, "bold"), bullets(points), plain(""))
        if table := self._table():
            yield from tables(table[0], [table[1]], options.max_width)
        yield plain(self._closing())

    def __repr__(self) -> str:
        return as_text([self])

    def _repr_html_(self) -> str:
        return notebook_html([self._paragraph()], [self._closing(), *self.notices], self._table())


def require_both_classes(test: Dependence) -> None:
    """Refuse a no that rests on the values of a table whose rows all get one class."""
    if test.answer == "no" and test._has_one_class and not test._is_whole:
        raise InputError(
            "every row of the table gets one class, so it may lack the values at which "
            f"`{test.by_level.index.name}` matters. Pass the training rows as `background` "
            "(--background)."
        )


def _example(found: Searched[DependenceFound], labels: Labels, position: int) -> list[str]:
    flips, _, pair, _ = found.answers.dependent
    if pair is None:
        return []
    before, after = (found.class_names[n] for n in found.becomes)
    change = f"{moves(labels, *pair)}, and the prediction goes from {before} to {after}"
    if flips.any():
        return [f"For example, in row {labels.index[flips][0]}, {change}."]
    others = facts(labels, pair[0], np.arange(pair.shape[1]) != position)
    return [f"For example, take a row with {others}: {change}."]


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{percent(share)}%"


def _grouped(attribute: Attribute, codes: Any) -> tuple[list[str], Indices]:
    """The names of the rows' levels, or of ranges of a number; and each row's place among them."""
    names, scale, keys = attribute.level_names(), scale_of(attribute), codes
    if attribute.numeric and scale is not None and len(names) > _MOST_LEVELS:
        is_missing = np.isnan(scale[codes])
        edges = np.quantile(codes[~is_missing], np.arange(1, _RANGES) / _RANGES, method="lower")
        keys = np.where(is_missing, _RANGES, np.searchsorted(edges, codes))
    ends = pd.Series(codes).groupby(keys).agg(["min", "max"]).to_numpy()
    spans = [names[low] if low == high else f"{names[low]} to {names[high]}" for low, high in ends]
    return spans, np.unique(keys, return_inverse=True)[1]
