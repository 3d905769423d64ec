"""The public `reasons`, and what it gives back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console, ConsoleOptions, RenderableType

from whycheck._errors import InputError, counted, notify
from whycheck.plugins.host import as_guest
from whycheck.proofs.flips import UNDECIDED
from whycheck.report.notebook import notebook_html
from whycheck.report.progress import call_progress
from whycheck.report.terminal import as_text, bullets, plain
from whycheck.studies.reasons.searches import RowReasons, Searched, search_reasons
from whycheck.studies.reasons.settings import Question, ReasonsSettings
from whycheck.studies.reasons.wording import limits, provenance, sentences
from whycheck.studies.user_model import class_name
from whycheck.studies.user_rows import Labels, explained_against
from whycheck.tables.export import csv_bytes, write_atomically
from whycheck.tables.table import MISSING

MOST_SHOWN = 10


class Reasons:
    """What suffices for each row's class, and what would change it.

    Everything has the rows' own index. An answer that `find` left out is None.
    """

    def __init__(
        self,
        found: Searched[list[RowReasons]],
        labels: Labels,
        settings: ReasonsSettings,
        most_shown: int = MOST_SHOWN,
    ) -> None:
        self._found, self._labels, self._most_shown = found, labels, most_shown
        self._limits, index = limits(settings.fixed, settings.only), labels.index
        self.method, self.notices = found.method, found.notices
        self.predicted = labels.classes(found.predicted, "predicted").set_axis(index)
        self.proven = pd.Series([each.is_proven for each in found.answers], index, name="proven")
        """Whether no search for the row ran out of budget."""

        held = [each.sufficient.held for each in found.answers if each.sufficient]
        self.sufficient = labels.frame(np.array(held)) if held else None
        """Rows x attributes: while these keep their values, the class cannot change."""
        sizes = [each.sizes for each in found.answers if each.sizes is not None]
        whole = labels.frame(np.array(sizes)).astype("Int64") if sizes else None
        self.flip_size = None if whole is None else whole.mask(whole == UNDECIDED)
        """The size of the smallest minimal flip set with the attribute; 0 none; <NA> undecided."""

        changes = [each.changes for each in found.answers if each.changes]
        self._owners = np.array([n for n, each in enumerate(changes) for _ in each.rows], dtype=int)
        self._options = np.array([n for each in changes for n in range(len(each.rows))], dtype=int)
        self._changed = np.reshape(
            [row for each in changes for row in each.rows], (-1, len(labels.names))
        ).astype(np.int32)
        self._becomes = (
            found.user.own_classes(self._changed) if len(self._changed) else self._owners
        )
        self.changes = self._changes() if changes else None
        """A line for each attribute of each change. Option 0 is a smallest change."""
        known = [bool(each.rows) if each.rows or each.is_smallest else None for each in changes]
        self.can_change = pd.Series(known, index, "boolean", "can_change") if changes else None
        """Whether any change within the limits alters the class; <NA> if that is undecided."""

    @as_guest
    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write all the answers, with a line for each attribute of each row."""
        try:
            write_atomically(Path(path).expanduser(), csv_bytes(self.to_frame(), is_mixed=True))
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}.") from None

    def to_frame(self) -> pd.DataFrame:
        """All the answers, with a line for each attribute of each row."""
        labels, rows = self._labels, self._found.rows
        row, place = np.indices(rows.shape).reshape(2, -1)
        columns: dict[str, Any] = {"row": labels.index.to_flat_index()[row]}
        for each in (self.predicted, self.proven, self.can_change):
            columns |= {} if each is None else {str(each.name): each.array[row]}
        columns |= {"attribute": labels.names[place], "value": labels.values(rows).ravel()}
        for name, frame in (("sufficient", self.sufficient), ("flip_size", self.flip_size)):
            if frame is not None:
                columns[name] = pd.array(frame.to_numpy().ravel(), frame.dtypes.iloc[0])
        values, becomes = labels.values(self._changed), labels.classes(self._becomes, "becomes")
        # An empty cell says that the attribute stays as it is.
        values[pd.isna(values)] = MISSING
        values[values == ""] = '""'
        change, moved = np.nonzero((self._changed != rows[self._owners])[:, labels.order])
        for option in np.unique(self._options):
            own = self._options[change] == option
            for name, cells in (
                ("new", values[change, moved]),
                ("becomes", becomes.to_numpy()[change]),
            ):
                column = np.full(rows.shape, None, dtype=object)
                column[self._owners[change[own]], moved[own]] = cells[own]
                columns[f"{name}_{option}"] = pd.Series(column.ravel(), dtype=object)
        return pd.DataFrame(columns)

    def _changes(self) -> pd.DataFrame:
        labels, before = self._labels, self._found.rows[self._owners]
        cells = change, place = np.nonzero((self._changed != before)[:, labels.order])
        columns = {
            "row": labels.index.to_flat_index()[self._owners[change]],
            "option": self._options[change],
            "attribute": labels.names[place],
            "old": pd.Series(labels.values(before)[cells], dtype=object),
            "new": pd.Series(labels.values(self._changed)[cells], dtype=object),
            "becomes": labels.classes(self._becomes[change], "becomes"),
        }
        return pd.DataFrame(columns)

    def _paragraphs(self) -> Iterator[tuple[str, list[str]]]:
        found, labels = self._found, self._labels
        for n, label in enumerate(labels.index[: self._most_shown]):
            becomes = self._becomes[self._owners == n]
            points = sentences(
                labels, found.rows[n], found.answers[n], becomes, has_limits=bool(self._limits)
            )
            yield (
                f"Row {label}: predicted {class_name(found.user, found.predicted[n])}",
                list(points),
            )

    def _closing(self) -> str:
        found, count = self._found, len(self.proven)
        text = provenance(found.method, found.background_rows, int((~self.proven).sum()), count)
        if self.changes is not None:
            text += self._limits
        if self.flip_size is not None:
            text += (
                " A flip size of 1 means that the attribute alone can alter the prediction; 2, "
                "that it can together with one other; and so on"
            )
            text += ", whatever the limits." if self._limits else "."
        if len(self._changed):
            text += " A change describes the model, and need not be one that could really happen."
        if count > self._most_shown:
            text += f" These are the first {self._most_shown} of {counted(count, 'row')}."
        return text

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> Iterator[RenderableType]:
        for title, points in self._paragraphs():
            yield from (plain(title, "bold"), bullets(points), plain(""))
        yield plain(self._closing())

    def __repr__(self) -> str:
        return as_text([self])

    def _repr_html_(self) -> str:
        return notebook_html(self._paragraphs(), [self._closing(), *self.notices])


@ReasonsSettings.documents()
@as_guest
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
    why = Reasons(found, Labels(found.user, frame.index, frame.columns), settings)
    for notice in why.notices:
        notify(notice)
    return why
