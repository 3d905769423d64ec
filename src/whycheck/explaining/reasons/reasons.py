"""What `reasons` gives back."""

from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console, ConsoleOptions, RenderableType

from whycheck._errors import counted
from whycheck.explaining.labels import ExactFrame, level_values
from whycheck.explaining.reasons.options import Options
from whycheck.explaining.reasons.searches import RowReasons, Searched
from whycheck.explaining.reasons.settings import ReasonsSettings
from whycheck.explaining.reasons.wording import limits, links, links_in_force, provenance, sentences
from whycheck.plugins.host import preserve_global_state
from whycheck.proofs.flips import UNDECIDED
from whycheck.report.notebook import notebook_html
from whycheck.report.terminal import as_text, bullets, plain
from whycheck.tables.export import write_table

MOST_SHOWN = 10


class Reasons:
    """The result of `reasons`, which says what suffices for each row's class and what changes it.

    Everything has the rows' own index. An answer that `find` left out is None. A pickle holds those
    rows and their changes, but not the model or the background.

    Attributes:
        method: How the model was searched.
        unread: Why the model is a black box, whose answers may be undecided; or empty.
        notices: The warnings that were given.

    Example:
        >>> why = wc.reasons(model, train[:1], background=train)
        >>> why.sufficient.shape, why.can_change.tolist()
        ((1, 9), [True])
    """

    def __init__(
        self,
        found: Searched[list[RowReasons]],
        settings: ReasonsSettings,
        most_shown: int = MOST_SHOWN,
    ) -> None:
        self._found, self._labels = found, found.labels
        self._limits, self._most_shown = limits(settings), most_shown
        self._searches = [answer.changes for answer in found.answers if answer.changes]
        self._options = Options.of(found, self._searches)
        self.method, self.notices = found.method, found.notices
        self.unread = found.unread

    @cached_property
    def predicted(self) -> "pd.Series[Any]":
        """Each row's predicted class."""
        return self._labels.by_row(self._labels.classes(self._found.predicted), "predicted")

    @cached_property
    def proven(self) -> "pd.Series[bool]":
        """Whether no search for the row ran out of budget.

        Where one did, the reason still suffices, every change still alters the class, and every
        flip size that is given is exact. But a smaller reason, or a smaller change, may exist.
        """
        return self._labels.by_row([answer.is_proven for answer in self._found.answers], "proven")

    @cached_property
    def sufficient(self) -> pd.DataFrame | None:
        """A sufficient reason for each row, as a Boolean DataFrame of rows x attributes.

        While these keep their values, the class cannot change, and none of them can be left out.
        """
        held = [answer.sufficient.held for answer in self._found.answers if answer.sufficient]
        return self._labels.frame(np.array(held)) if held else None

    @cached_property
    def flip_size(self) -> pd.DataFrame | None:
        """The size of the smallest minimal flip set with the attribute; 0 none; <NA> undecided."""
        sizes = [answer.sizes for answer in self._found.answers if answer.sizes is not None]
        if not sizes:
            return None
        whole = self._labels.frame(np.array(sizes)).astype("Int64")
        return whole.mask(whole == UNDECIDED)

    @cached_property
    def ranges_over(self) -> "pd.Series[str]":
        """For each attribute, the values for which `sufficient` and `flip_size` hold."""
        return self._labels.by_attribute(self._found.extents, "ranges_over")

    @cached_property
    def changes(self) -> pd.DataFrame | None:
        """The changes that give another class, with a line for each column of each change.

        The columns are `row`, `option`, `attribute`, `old`, `new`, the class that it `becomes`, and
        for a number `low`, `high` and `has_room`. Option 0 changes the fewest attributes, and each
        option changes another minimal flip set. The class holds for every mix of numbers from `low`
        to `high`. Where no interval is proven, as for a black box or a member of a group, both
        equal `new`, and `has_room` is `<NA>`.
        """
        return self._options.by_change(self._labels) if self._searches else None

    @cached_property
    def links(self) -> pd.DataFrame:
        """The links that made changes plausible, among attributes with up to 50 values.

        The columns are `attribute`, `level`, `link`, `other` and `other_level`. The `link` is
        `determines`, or `excludes` for a pair of levels, which also has its `rows` in the
        background and those `expected` by chance. Links between fixed attributes are left out.
        """
        found, lines = self._found.limits.links, []
        for link in links_in_force(self._found.limits):
            name, other = (found.attributes[n].name for n in link[:2])
            if link.determines:
                lines.append((name, None, "determines", other, None, None, None))
                continue
            levels, others = (level_values(found.attributes[n], found.seen[n]) for n in link[:2])
            rows = link.counts
            expected = np.outer(rows.sum(axis=1), rows.sum(axis=0)) / rows.sum()
            lines += [
                (name, levels[n], "excludes", other, others[k], rows[n, k], expected[n, k])
                for n, k in np.argwhere(~link.is_allowed)
            ]
        columns = ["attribute", "level", "link", "other", "other_level", "rows", "expected"]
        table = pd.DataFrame(lines, columns=columns, dtype=object)
        return table.astype({"rows": "Int64", "expected": float})

    @cached_property
    def can_change(self) -> "pd.Series[Any] | None":
        """Whether any change within the limits alters the class; <NA> if that is undecided."""
        known = [search.can_change for search in self._searches]
        return pd.Series(known, self._labels.index, "boolean", "can_change") if known else None

    def __getstate__(self) -> dict[str, Any]:
        # All is worked out now, since the table that it comes from has the background's levels.
        members = vars(type(self)).items()
        state = {
            name: getattr(self, name)
            for name, member in members
            if isinstance(member, cached_property)
        }
        return state | {name: getattr(self, name) for name in ("method", "notices", "unread")}

    @preserve_global_state
    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write the table of `to_frame` as a CSV file.

        Args:
            path: The file to write.

        Example:
            >>> why = wc.reasons(model, train[:1], background=train)
            >>> why.to_csv("reasons.csv")
        """
        write_table(Path(path), self._frame, is_mixed=True)

    def to_frame(self) -> pd.DataFrame:
        """Give all the answers, with a line for each attribute of each row.

        Returns:
            A DataFrame of `row`, `predicted`, `proven`, `can_change`, `attribute`, `value`,
            `sufficient` and `flip_size`. Then `new_0`, `becomes_0`, `low_0` and `high_0` hold
            option 0, `new_1` starts option 1, and so on. Those are empty where the option leaves
            the attribute as it is. The last column is `ranges_over`.

        Example:
            >>> why = wc.reasons(model, train[:1], background=train)
            >>> len(why.to_frame())
            9
        """
        return self._frame.copy()

    @cached_property
    def _frame(self) -> pd.DataFrame:
        labels, rows = self._labels, self._found.rows
        row, place = np.indices(rows.shape).reshape(2, -1)
        columns: dict[str, Any] = {"row": labels.index.to_flat_index()[row]}
        for by_row in (self.predicted, self.proven, self.can_change):
            columns |= {} if by_row is None else {str(by_row.name): by_row.array[row]}
        columns |= {"attribute": labels.names[place], "value": labels.values(rows).ravel()}
        for name, frame in (("sufficient", self.sufficient), ("flip_size", self.flip_size)):
            if frame is not None:
                columns[name] = pd.array(frame.to_numpy().ravel(), frame.dtypes.iloc[0])
        extents = {"ranges_over": self.ranges_over.to_numpy()[place]}
        return ExactFrame(columns | self._options.by_cell(labels) | extents)

    @cached_property
    def _paragraphs(self) -> list[tuple[str, list[str]]]:
        found, options, paragraphs = self._found, self._options, []
        for position, label in enumerate(self._labels.index[: self._most_shown]):
            classes = [found.predicted[position], *options.becomes[options.owners == position]]
            predicted, *becomes = (found.class_names[n] for n in classes)
            points = sentences(found, position, becomes, has_limits=bool(self._limits))
            paragraphs.append((f"Row {label}: predicted {predicted}", list(points)))
        return paragraphs

    @cached_property
    def _closing(self) -> str:
        found, stated_limits = self._found, self._limits
        text, shown = provenance(found), len(self._paragraphs)
        if self.changes is not None:
            text += stated_limits + links(found.limits)
        if self.flip_size is not None:
            text += (
                " A flip size of 1 means that the attribute alone can alter the prediction; 2, "
                "that it can together with one other; and so on"
            )
            text += ", whatever the limits." if stated_limits else "."
        if self.changes is not None and len(self.changes):
            text += " A change describes the model, and need not be one that a person can make."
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
