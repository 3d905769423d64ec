"""Searches whether and how one attribute matters, and what `depends` gives back."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from rich.console import Console, ConsoleOptions, RenderableType

from whycheck._arrays import Indices
from whycheck._errors import InputError, counted, shortened
from whycheck._progress import Report
from whycheck.explaining.attributions.values import target_position
from whycheck.explaining.labels import Labels, has_dictionary
from whycheck.explaining.obstacles import why_unread
from whycheck.explaining.prepared import CodedRows, Coding, Request
from whycheck.explaining.reasons.extents import VALUES, Extent, extents_of, uncovered
from whycheck.explaining.reasons.influence import Influence, pair_rows, share_text
from whycheck.explaining.reasons.limits import position_of
from whycheck.explaining.reasons.searches import (
    Searched,
    code_for_proofs,
    is_refuted,
    prover_for,
    with_context,
)
from whycheck.explaining.reasons.settings import DependsSettings
from whycheck.explaining.reasons.wording import MORE_BUDGET, extent_of_all, facts, moves
from whycheck.parsing.build import asking_the_model
from whycheck.proofs.dependence import Dependent, dependence
from whycheck.proofs.effects import Way
from whycheck.proofs.oracle import Prover
from whycheck.proofs.provers import UNCONFIRMED
from whycheck.report.document import Cell
from whycheck.report.notebook import notebook_html
from whycheck.report.terminal import as_text, bullets, plain, tables
from whycheck.tables.scales import scale_of
from whycheck.tables.table import Attribute

_RANGES, _MOST_LEVELS = 10, 20


class OneValueError(InputError):
    """An attribute has no second value to be changed to."""


class DependenceFound(NamedTuple):
    dependent: Dependent
    example: pd.DataFrame | None
    """Its pair, as the model takes it."""
    influence: Influence


def _prover_of_pairs(
    request: Request, attribute: int, settings: DependsSettings, progress: Report | None
) -> tuple[CodedRows, Prover, list[Extent]]:
    """Code the rows, which count as background too. Also say what each attribute ranges over."""
    coded = coding, rows, _, _ = code_for_proofs(request, settings)
    if not all(np.isin(*pair).all() for pair in zip(rows.codes.T, coding.prover.seen, strict=True)):
        both = np.vstack([coding.given.training, rows.codes])
        given = replace(coding.given, training=both, weights=None)
        coding = Coding(given, coding.discretizer, coding.binned)
    with asking_the_model():
        prover = prover_for(coded._replace(coding=coding), settings, progress)
        extents = extents_of(request.prepared, coding, prover, of_pairs=True)
    intervals = coding.discretizer.intervals.get(attribute)
    has_one = len(prover.levels[attribute]) < 2 and not (intervals and len(intervals.seen) > 1)
    if has_one and extents[attribute] == VALUES:
        raise OneValueError(
            f"`{prover.case.attributes[attribute].name}` has only one value in the table, so there "
            "is nothing to change it to. Pass the whole table as `background` (--background)."
        )
    return coded, prover, extents


def search_influence(
    request: Request, on: str, target: int, way: Way, settings: DependsSettings
) -> Searched[Influence]:
    """Find only whether an attribute can move a class's output in one way."""
    attribute = position_of(request.prepared.checked.user.table, on, "on")
    coded, prover, extents = _prover_of_pairs(request, attribute, settings, None)
    with asking_the_model():
        if found := Influence.find(coded, prover, request.frame, attribute, target, [way]):
            limited = uncovered(request.prepared, prover, extents, attribute)
            found = replace(found, uncovered=[prover.case.attributes[n].name for n in limited])
            ladders = coded.coding.ladders
            return with_context(found, request, coded, coded.rows, prover, extents, ladders)
    return search_influence(request.unread(UNCONFIRMED), on, target, way, settings)


def search_dependence(
    request: Request, on: str, target: Any, settings: DependsSettings, progress: Report | None
) -> Searched[DependenceFound]:
    """Find whether one attribute can change the prediction, and how it moves the output."""
    user = request.prepared.checked.user
    attribute, column = position_of(user.table, on, "on"), target_position(user.outputs, target)
    column = 1 if column is None and len(user.outputs.classes) == 2 else column
    coded, prover, extents = _prover_of_pairs(request, attribute, settings, progress)
    with asking_the_model():
        dependent = dependence(prover, attribute) if user.outputs.has_classes else None
        influence = Influence.find(coded, prover, request.frame, attribute, column)
        if influence is None or is_refuted(prover, request.prepared, coded.coding):
            return search_dependence(request.unread(UNCONFIRMED), on, target, settings, progress)
        rows, example = coded.rows, None
        if dependent is None:
            is_possible, sizes, shown, _ = influence.moving["changes"]
            is_known = (sizes > 0) | (is_possible is False)
            is_known |= np.isfinite(sizes) & influence.tries_every_level
            dependent = Dependent(sizes > 0, is_known, None, is_possible is not None)
            example = shown.frame if shown else None
        elif dependent.pair is not None:
            position = int(dependent.flips.argmax()) if dependent.flips.any() else None
            pair = pair_rows(rows, dependent.pair, position, attribute)
            rows = rows.followed_by([pair.codes], [pair.numbers])
            dependent = dependent._replace(pair=rows.exact.codes[-2:])
            example = user.over(rows.exact).frame(rows.exact.codes[-2:])
        answers = DependenceFound(dependent, example, influence)
        return with_context(answers, request, coded, rows, prover, extents, coded.coding.ladders)


class Dependence:
    """The result of `depends`, which says whether and how one attribute alone moves a prediction.

    It holds no model and no table. In a pickle, the examples' categories become plain values.

    Attributes:
        answer: `yes`, `no` or `unknown`. It says whether the attribute can change the class, or a
            regressor's prediction, of any possible row.
        rows: Whether it can, for each row of the table; `<NA>` where that is undecided.
        example: With `yes`, two rows that differ only in that attribute and in their predictions,
            as the model takes them. The first is from the table if any row of it will do.
        by_level: For each level, its `rows`, how many of them it `depends` in or are `undecided`,
            and the `share`. A number with over 20 values is cut into up to ten ranges.
        direction: Which way the output goes as the attribute rises, in your order of its levels.
            `up`, `down` and `none` are proven, `both` is shown by `pairs`, and `unknown` is
            neither. It is None if the attribute has no order, or no class was named.
        effect: Two bounds on the most that it alone can move the raw score, toward any class. Two
            rows reach the lower. The upper is proven, and is infinite for a black box.
        effect_unit: What `effect` is measured in. A model with no raw score has its output bounded.
        moves: For each way in which the output `changes`, `rises` and `falls`, whether that is
            `possible`; and among the table's `rows` that were tried, the `share` in which it does
            and the `largest` move.
        pairs: For each of those ways that is possible, two rows that show it.
        ranges_over: For each attribute, the values that a possible row may have.
        method: How the model was searched.
        unread: Why the model is a black box, whose answers may be undecided; or empty.
        notices: The warnings that were given.

    Example:
        >>> test = wc.depends(model, train, on="deg-malig")
        >>> len(set(model.predict(test.example)))
        2
    """

    def __init__(self, found: Searched[DependenceFound], on: str) -> None:
        (flips, is_known, _, is_proven), example, influence = found.answers
        labels, position = found.labels, found.labels.table.names.index(on)
        self.method, self.notices = found.method, found.notices
        self.unread = found.unread
        self.answer: Literal["yes", "no", "unknown"] = (
            "yes" if example is not None else "no" if is_proven else "unknown"
        )
        self.direction = influence.direction
        self.effect, self.effect_unit = influence.effect, influence.effect_unit
        self.moves = influence.table()
        self.pairs = {
            way: moving.example.frame for way, moving in influence.moving.items() if moving.example
        }
        self._influence_in_words = list(influence.sentences())
        rows = pd.Series(flips, labels.index, name="depends")
        self.rows = rows if is_known.all() else rows.astype("boolean").where(is_known)
        self.example = example
        self.ranges_over = labels.by_attribute(found.extents, "ranges_over")
        self._extent = extent_of_all(labels, found.extents)
        self._has_one_class = labels.has_classes and not np.ptp(found.predicted)
        self._is_whole = VALUES not in found.extents
        self._example_in_words = _example(found, labels, position)
        names, groups = _grouped(labels.table.attributes[position], found.rows[:, position])
        chosen = {"rows": groups, "depends": groups[flips], "undecided": groups[~is_known]}
        counts = {name: np.bincount(own, minlength=len(names)) for name, own in chosen.items()}
        by_level = pd.DataFrame(counts, pd.Index(names, name=on))
        self.by_level = by_level.assign(share=by_level["depends"] / by_level["rows"])

    def __getstate__(self) -> dict[str, Any]:
        pairs = {way: _without_categories(pair) for way, pair in self.pairs.items()}
        example = None if self.example is None else _without_categories(self.example)
        return vars(self) | {"example": example, "pairs": pairs}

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
            rows = f"the table's {counted(total, 'row')} ({share_text(count / total)})"
            points.append(f"It can in {count:,} of {rows}{doubt}.")
        elif self.answer != "no":
            points.append(f"It cannot in any of the table's {counted(total, 'row')}.")
        if self.answer == "unknown":
            points.append("The search could not rule out every other possible row.")
        return title, [*points, *self._example_in_words, *self._influence_in_words]

    def _table(self) -> tuple[list[str], list[list[Cell]]] | None:
        table = self.by_level
        if not table["depends"].any():
            return None
        if len(table) > _MOST_LEVELS:
            table = table.nlargest(_MOST_LEVELS, "rows")
        counts = ["rows", "depends", *["undecided"] * bool(table["undecided"].any())]
        cells: list[list[Cell]] = [
            [shortened(str(name)), *(f"{int(row[n]):,}" for n in counts), share_text(row["share"])]
            for name, row in table.iterrows()
        ]
        return [str(table.index.name), *counts, "share"], cells

    def _closing(self) -> str:
        is_proven = self.answer != "unknown" and not self.by_level["undecided"].any()
        is_proven &= self.direction != "unknown"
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


def _without_categories(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns' categories, which the model needs, but which are the whole table's."""
    coded = [name for name, dtype in rows.dtypes.items() if has_dictionary(dtype)]
    return rows.astype(dict.fromkeys(coded, object))


def _example(found: Searched[DependenceFound], labels: Labels, position: int) -> list[str]:
    flips, _, pair, _ = found.answers.dependent
    if pair is None:
        sentence = found.answers.influence.example_of("changes")
        return [sentence] if sentence and not labels.has_classes else []
    before, after = (found.class_names[n] for n in found.becomes)
    change = f"{moves(labels, *pair)}, and the prediction goes from {before} to {after}"
    if flips.any():
        return [f"For example, in row {labels.index[flips][0]}, {change}."]
    others = facts(labels, pair[0], np.arange(pair.shape[1]) != position)
    return [f"For example, take a row with {others}: {change}."]


def _grouped(attribute: Attribute, codes: Any) -> tuple[list[str], Indices]:
    """Name the rows' levels, or ranges of a number. Also return each row's place among them."""
    names, scale, keys = attribute.level_names(), scale_of(attribute), codes
    if attribute.numeric and scale is not None and len(names) > _MOST_LEVELS:
        is_missing = np.isnan(scale[codes])
        edges = np.quantile(codes[~is_missing], np.arange(1, _RANGES) / _RANGES, method="lower")
        keys = np.where(is_missing, _RANGES, np.searchsorted(edges, codes))
    ends = pd.Series(codes).groupby(keys).agg(["min", "max"]).to_numpy()
    spans = [names[low] if low == high else f"{names[low]} to {names[high]}" for low, high in ends]
    return spans, np.unique(keys, return_inverse=True)[1]
