"""The public `reasons`, and what it gives back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from rich.console import Console, ConsoleOptions, RenderableType

from whycheck._arrays import Codes, Indices
from whycheck._errors import InputError, counted, notify
from whycheck.explaining.coded_model import class_name
from whycheck.explaining.labels import ExactFrame, Labels
from whycheck.explaining.reasons.searches import RowReasons, Searched, search_reasons
from whycheck.explaining.reasons.settings import Question, ReasonsSettings
from whycheck.explaining.reasons.wording import limits, provenance, sentences
from whycheck.explaining.user_rows import explained_against
from whycheck.plugins.host import preserve_global_state
from whycheck.proofs.changes import Changes
from whycheck.proofs.flips import UNDECIDED
from whycheck.report.notebook import notebook_html
from whycheck.report.progress import call_progress
from whycheck.report.terminal import as_text, bullets, plain
from whycheck.tables.export import csv_bytes, write_atomically

MOST_SHOWN = 10


class Reasons:
    """What suffices for each row's class, and what would change it.

    Everything has the rows' own index. An answer that `find` left out is None. It holds those
    rows and their changes, but not the model or the background, so it is small when pickled.
    """

    def __init__(
        self,
        found: Searched[list[RowReasons]],
        labels: Labels,
        settings: ReasonsSettings,
        most_shown: int = MOST_SHOWN,
    ) -> None:
        index, answers = labels.index, found.answers
        self.method, self.notices = found.method, found.notices
        self.unread = found.unread
        """Why the model is a black box, whose answers may be undecided; or empty."""
        self.predicted = labels.classes(found.predicted, "predicted").set_axis(index)
        self.proven = pd.Series([answer.is_proven for answer in answers], index, name="proven")
        """Whether no search for the row ran out of budget."""

        held = [answer.sufficient.held for answer in answers if answer.sufficient]
        self.sufficient = labels.frame(np.array(held)) if held else None
        """Rows x attributes: while these keep their values, the class cannot change."""
        sizes = [answer.sizes for answer in answers if answer.sizes is not None]
        whole = labels.frame(np.array(sizes)).astype("Int64") if sizes else None
        self.flip_size = None if whole is None else whole.mask(whole == UNDECIDED)
        """The size of the smallest minimal flip set with the attribute; 0 none; <NA> undecided."""

        searches = [answer.changes for answer in answers if answer.changes]
        options = _Options.of(found, searches)
        self.changes = options.by_change(labels) if searches else None
        """A line for each attribute of each change. Option 0 is a smallest change."""
        known = [bool(one.rows) if one.rows or one.is_smallest else None for one in searches]
        self.can_change = pd.Series(known, index, "boolean", "can_change") if searches else None
        """Whether any change within the limits alters the class; <NA> if that is undecided."""

        self._frame = ExactFrame(self._by_cell(found.rows, labels) | options.by_cell(labels))
        stated_limits = limits(settings.fixed, settings.only)
        self._paragraphs = [
            _paragraph(found, labels, position, options, bool(stated_limits))
            for position in range(min(most_shown, len(index)))
        ]
        self._closing = self._closing_text(found, stated_limits)

    @preserve_global_state
    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write all the answers, with a line for each attribute of each row."""
        try:
            write_atomically(Path(path).expanduser(), csv_bytes(self._frame, is_mixed=True))
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}.") from None

    def to_frame(self) -> pd.DataFrame:
        """Give all the answers, with a line for each attribute of each row."""
        return self._frame.copy()

    def _by_cell(self, rows: Codes, labels: Labels) -> dict[str, Any]:
        row, place = np.indices(rows.shape).reshape(2, -1)
        columns: dict[str, Any] = {"row": labels.index.to_flat_index()[row]}
        for by_row in (self.predicted, self.proven, self.can_change):
            columns |= {} if by_row is None else {str(by_row.name): by_row.array[row]}
        columns |= {"attribute": labels.names[place], "value": labels.values(rows).ravel()}
        for name, frame in (("sufficient", self.sufficient), ("flip_size", self.flip_size)):
            if frame is not None:
                columns[name] = pd.array(frame.to_numpy().ravel(), frame.dtypes.iloc[0])
        return columns

    def _closing_text(self, found: Searched[Any], stated_limits: str) -> str:
        text, shown = provenance(found, int((~self.proven).sum())), len(self._paragraphs)
        if self.changes is not None:
            text += stated_limits
        if self.flip_size is not None:
            text += (
                " A flip size of 1 means that the attribute alone can alter the prediction; 2, "
                "that it can together with one other; and so on"
            )
            text += ", whatever the limits." if stated_limits else "."
        if self.changes is not None and len(self.changes):
            text += " A change describes the model, and need not be one that could really happen."
        if len(found.rows) > shown:
            text += f" These are the first {shown} of {counted(len(found.rows), 'row')}."
        return text

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> Iterator[RenderableType]:
        for title, points in self._paragraphs:
            yield from (plain(title, "bold"), bullets(points), plain(""))
        yield plain(self._closing)

    def __repr__(self) -> str:
        return as_text([self])

    def _repr_html_(self) -> str:
        return notebook_html(self._paragraphs, [self._closing, *self.notices])


class _Options(NamedTuple):
    """The changes of all rows, one after another."""

    rows: Codes
    """The rows that were asked about."""
    owners: Indices
    """For each change, the position of its row."""
    numbers: Indices
    """Its place among that row's changes."""
    changed: Codes
    becomes: Indices

    @classmethod
    def of(cls, found: Searched[Any], searches: list[Changes]) -> Self:
        places = [(row, n) for row, search in enumerate(searches) for n in range(len(search.rows))]
        owners, numbers = np.array(places, dtype=np.int64).reshape(-1, 2).T
        rows = [row for search in searches for row in search.rows]
        changed = np.array(rows, dtype=np.int32).reshape(-1, found.rows.shape[1])
        becomes = found.user.own_classes(changed) if rows else owners
        return cls(found.rows, owners, numbers, changed, becomes)

    def by_change(self, labels: Labels) -> pd.DataFrame:
        """Make a line for each attribute of each change."""
        before = self.rows[self.owners]
        cells = change, place = np.nonzero((self.changed != before)[:, labels.order])
        columns = {
            "row": labels.index.to_flat_index()[self.owners[change]],
            "option": self.numbers[change],
            "attribute": labels.names[place],
            "old": pd.Series(labels.values(before)[cells], dtype=object),
            "new": pd.Series(labels.values(self.changed)[cells], dtype=object),
            "becomes": labels.classes(self.becomes[change], "becomes"),
        }
        return ExactFrame(columns)

    def by_cell(self, labels: Labels) -> dict[str, Any]:
        """Make two columns for each option, with a line for each attribute of each row."""
        values, becomes = labels.values(self.changed), labels.classes(self.becomes, "becomes")
        names = labels.table.to_names(self.changed)[:, labels.order]
        # An empty cell says that the attribute stays as it is.
        values = np.where(pd.isna(values), names, values)
        values[values == ""] = '""'
        change, moved = np.nonzero((self.changed != self.rows[self.owners])[:, labels.order])
        contents, columns = (
            {"new": values[change, moved], "becomes": becomes.to_numpy()[change]},
            {},
        )
        for number in np.unique(self.numbers):
            chosen = self.numbers[change] == number
            for name, cells in contents.items():
                column = np.full(self.rows.shape, None, dtype=object)
                column[self.owners[change[chosen]], moved[chosen]] = cells[chosen]
                columns[f"{name}_{number}"] = pd.Series(column.ravel(), dtype=object)
        return columns


def _paragraph(
    found: Searched[list[RowReasons]],
    labels: Labels,
    position: int,
    options: _Options,
    has_limits: bool,
) -> tuple[str, list[str]]:
    classes = [found.predicted[position], *options.becomes[options.owners == position]]
    predicted, *becomes = (class_name(found.user, n) for n in classes)
    row, answer = found.rows[position], found.answers[position]
    points = sentences(labels, row, answer, becomes, has_limits=has_limits)
    return f"Row {labels.index[position]}: predicted {predicted}", list(points)


@ReasonsSettings.documents()
@preserve_global_state
def reasons(
    model: Any,
    rows: Any,
    *,
    background: Any = None,
    fixed: Sequence[Any] | None = None,
    only: Mapping[Any, Any] | None = None,
    alternatives: int | None = None,
    find: Question | Sequence[Question] | None = None,
    threshold: float | None = None,
    groups: Mapping[str, Sequence[Any]] | None = None,
    numeric: Sequence[str] | None = None,
    budget: int | None = None,
    progress: bool | Callable[[int, int], None] = True,
) -> Reasons:
    """Prove what suffices for each row's predicted class, and find what would change it.

    Args:
        model: Any model that `explain` takes. A regressor needs a `threshold`.
        rows: A DataFrame of the rows, as the model takes them; or one row.
        background: The rows whose values an attribute may take, usually the training rows.
            Without it, `rows` are used, and must be 100 or more, and not all of one class.
        fixed: Attributes that no change may touch.
        only: For an attribute, `"up"`, `"down"`, a range such as `"12..36"`, or a list of the
            levels that it may change to. Like `fixed`, it binds `changes` alone.
        alternatives: Other changes to find, beside a smallest; {alternatives} by default.
        find: Which of `sufficient`, `changes` and `flip_size` to work out; by default, all.
        threshold: The score or probability above which the second class is predicted.
        groups: Columns that form one attribute, such as a one-hot block, by its name.
        numeric: The columns that hold quantities. By default, those with over 10 numbers.
        budget: The nodes that a search may spend on each answer for a row; {budget} by default.
        progress: Whether a slow call shows a bar. Or a function, of the rows done and their total.
    """
    details = {"groups": groups, "numeric": numeric, "threshold": threshold, "budget": budget}
    wanted = {"fixed": fixed, "only": only, "alternatives": alternatives, "find": find}
    settings = ReasonsSettings.of(details | wanted)
    with call_progress("Searching") if progress is True else nullcontext(progress) as report:
        given, frame = explained_against(model, rows, background, settings)
        found = search_reasons(given, settings, report or None)
    why = Reasons(
        found, Labels(found.user.table, found.user.outputs, frame.index, frame.columns), settings
    )
    for notice in why.notices:
        notify(notice)
    return why
