"""Says what to know about a model before trusting any explanation of some rows."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck._errors import counted, listed
from whycheck.parsing.decision import follows_largest_output
from whycheck.parsing.known import as_native, has_reader
from whycheck.parsing.levels import recorded_levels
from whycheck.parsing.user_model import UserModel

_FIRST_ROWS, _SPREAD_ROWS = 100, 2**13


@dataclass(frozen=True, eq=False)
class Notices:
    """Works out once what the background and the levels call for, and then serves any rows."""

    user: UserModel
    training: Codes
    predict: Callable[[Codes], Floats]
    """Gives the model's outputs, as quickly as can be."""
    skipped: Collection[int] = ()
    """The attributes whose levels stand for intervals, which no row is the first to have."""

    def about(self, rows: Codes, known: tuple[Floats, Indices] | None = None) -> Iterator[str]:
        """Yield every notice for these rows, whose outputs and classes may be `known`."""
        yield from self.about_rows(rows) or self._about_background
        yield from self._about_model
        user = self.user
        if self._may_overrule and len(rows):
            outputs, classes = known or (user.predict(rows), user.own_classes(rows))
            if count := int((classes != user.outputs.decide(outputs)).sum()):
                yield (
                    f"In {counted(count, 'row')}, `predict` gives another class than the one with "
                    f"the highest {user.outputs.kind}. The class of `predict` is the one used here."
                )

    def about_rows(self, rows: Codes) -> list[str]:
        """List the notices that only some rows call for."""
        starts, is_notable = self._notable
        return list(self._about_levels(rows)) if is_notable[starts + rows].any() else []

    @cached_property
    def _may_overrule(self) -> bool:
        user = self.user
        return (
            not has_reader(user.steps.estimator)
            and user.deciding is not user
            and follows_largest_output(user)
        )

    @cached_property
    def _is_seen(self) -> list[Mask]:
        by_attribute = zip(self.training.T, self.user.sizes, strict=True)
        return [np.bincount(codes, minlength=size) > 0 for codes, size in by_attribute]

    @cached_property
    def _unknown(self) -> list[tuple[str, int, dict[int, str]]]:
        """Columns with levels that the model was not fitted on: name, attribute, levels by code."""
        table, unknown = self.user.table, []
        frame = self.user.frame_every_level()
        for label, levels in recorded_levels(self.user.source, frame).items():
            names = {str(level) for level, is_known in levels if not is_known}
            if names and label in frame:
                owner = table.owners[table.columns.index(str(label))]
                texts = enumerate(map(str, frame[label][: table.sizes[owner]]))
                by_code = {code: text for code, text in texts if text in names}
                unknown.append((str(label), int(owner), by_code))
        return unknown

    @cached_property
    def _is_new(self) -> list[Mask]:
        """For each attribute, the categories that the background lacks."""
        by_attribute = enumerate(zip(self.user.table.attributes, self._is_seen, strict=True))
        return [
            ~is_seen & (not attribute.numeric and n not in self.skipped)
            for n, (attribute, is_seen) in by_attribute
        ]

    @cached_property
    def _notable(self) -> tuple[Indices, Mask]:
        """Where each attribute's levels start, and those that are named if a row has them."""
        starts, is_notable = np.cumsum([0, *self.user.sizes[:-1]]), np.concatenate(self._is_new)
        for _, owner, names in self._unknown:
            is_notable[starts[owner] + np.array(list(names), np.int64)] = True
        return starts, is_notable

    @cached_property
    def _about_background(self) -> list[str]:
        return list(self._about_levels(self.training[:0]))

    def _about_levels(self, rows: Codes) -> Iterator[str]:
        """Name the rows' unseen levels. The background's are only counted, as it is private."""
        named, private = [], []
        for column, owner, names in self._unknown:
            in_rows = dict.fromkeys(names[n] for n in np.unique(rows[:, owner]) if n in names)
            named += [f"{column}={name}" for name in in_rows]
            in_background = {name for code, name in names.items() if self._is_seen[owner][code]}
            if others := in_background.difference(in_rows):
                private.append(f"{counted(len(others), 'level')} of {column} in the background")
        if named or private:
            treatment = as_native(self.user.source).unseen_levels
            yield f"The model was not fitted on {listed(named + private)}. {treatment}"
            return
        unseen = [
            f"{attribute.name}={attribute.level_names()[code]}"
            for attribute, is_new, codes in zip(
                self.user.table.attributes, self._is_new, rows.T, strict=True
            )
            for code in np.unique(codes[is_new[codes]])
        ]
        if unseen:
            yield f"The background has no row with {listed(unseen)}."

    @cached_property
    def _about_model(self) -> list[str]:
        user, outputs = self.user, self.user.outputs
        notices = list(as_native(user.source).notices())
        is_declared = (
            user.call.labelling
            or user.call.is_classifier
            or hasattr(user.source, "decision_function")
        )
        if outputs.kind == "margin" and not is_declared:
            notices.append(
                f"The model gives {len(outputs.classes)} numbers a row that are no class "
                "probabilities. Each is explained in its own units, and the highest names the "
                "class."
            )
        if outputs.cut is None or (user.call.is_regressor and not outputs.has_classes):
            return notices
        # The first rows nearly always show both classes, which spares a call on them all.
        spread = self.training[:: len(self.training) // _SPREAD_ROWS + 1]
        is_enough = len(spread) == len(self.training) or not outputs.has_classes
        for rows in (self.training[:_FIRST_ROWS], spread, self.training)[: 2 if is_enough else 3]:
            scores = self.predict(rows)[:, 1]
            if outputs.has_classes and scores.min() <= outputs.cut < scores.max():
                return notices
        span = f"from {scores.min():,.6g} to {scores.max():,.6g}"
        if not outputs.has_classes:
            return [
                *notices,
                f"The model gives a number ({span}), not a class, and is explained in those units. "
                "If a decision rests on it, give its `threshold`, or return a column for each "
                "class.",
            ]
        return [
            *notices,
            f"The model's {outputs.kind} runs {span} in the background, always on one side of the "
            f"threshold {outputs.cut:g}. If that is not your cut, change `threshold`.",
        ]
