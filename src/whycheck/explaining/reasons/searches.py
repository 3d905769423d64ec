"""Runs the searches on a user's model, and says what kind of proof they gave."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Indices, distinct_rows
from whycheck._errors import InputError, listed
from whycheck._parallel import ParallelConfig
from whycheck.explaining.prepared import Coding, PreparedModel, Request
from whycheck.explaining.reasons.extents import VALUES, Extent, extents_of, range_values
from whycheck.explaining.reasons.limits import checked_limits, position_of
from whycheck.explaining.reasons.settings import DependsSettings, ReasonsSettings
from whycheck.explaining.units import class_name
from whycheck.models.model import Outputs
from whycheck.parsing.build import asking_the_model
from whycheck.proofs.black_box import BlackBoxProver
from whycheck.proofs.changes import Changes, find_changes
from whycheck.proofs.dependence import Dependent, dependence
from whycheck.proofs.flips import UNDECIDED, enumerated_sizes, flip_sizes
from whycheck.proofs.ladders import Ladders
from whycheck.proofs.oracle import Prover, SumProver
from whycheck.proofs.provers import UNCONFIRMED
from whycheck.proofs.sufficient import Sufficient, sufficient_reason
from whycheck.report.progress import Report
from whycheck.tables.discretizer import Rows
from whycheck.tables.table import Table

Answers = TypeVar("Answers")


@dataclass(frozen=True, eq=False)
class Searched(Generic[Answers]):
    """What a search found, in the codes of a table that has the very values of its rows."""

    answers: Answers
    table: Table
    outputs: Outputs
    class_names: tuple[str, ...]
    rows: Codes
    predicted: Indices
    becomes: Indices
    """The class of each row that the answers hold, such as a change."""
    extents: list[Extent]
    """For each attribute, what the proofs range over."""
    background_rows: int
    method: str
    unread: str
    """Why the model's structure was not searched; empty if it was."""
    notices: tuple[str, ...]


class RowReasons(NamedTuple):
    """The answers for one row. Those that were not asked for are None."""

    sufficient: Sufficient | None
    changes: Changes | None
    sizes: Indices | None
    searched: int
    """An undecided attribute's flip size is more than this."""

    @property
    def is_proven(self) -> bool:
        return (
            (self.sufficient is None or self.sufficient.is_minimal)
            and (self.changes is None or self.changes.is_complete)
            and (self.sizes is None or UNDECIDED not in self.sizes)
        )


class DependenceFound(NamedTuple):
    dependent: Dependent
    example: pd.DataFrame | None
    """Its pair, as the model takes it."""


def search_reasons(
    prepared: PreparedModel,
    frame: pd.DataFrame,
    settings: ReasonsSettings,
    progress: Report | None,
    *,
    is_typed: bool = True,
) -> Searched[list[RowReasons]]:
    """Find what `settings` asks for, for each row of the frame."""
    request, offered = _with_range_ends(prepared, frame, settings, is_typed)
    coding, rows = request.coding, request.rows
    with asking_the_model():
        prover = _for_rows(coding.prover, request, settings, progress)
        fixed, limits = checked_limits(coding, offered, settings.fixed, settings.only)
        answers = _reasons(prover, rows, fixed, coding.ladders.within(limits), settings)
        if not prover.confirms_claims() and not isinstance(prover, BlackBoxProver):
            unread = prepared.as_black_box(UNCONFIRMED)
            return search_reasons(unread, frame, settings, progress, is_typed=is_typed)
        searches = [answer.changes for answer in answers if answer.changes]
        moved = rows.followed_by(
            [row for search in searches for row in search.rows],
            [numbers for search in searches for numbers in search.numbers],
        )
        found = _found(answers, request, moved, prover, extents_of(prepared, coding, prover))
    exact = iter(moved.exact.codes[len(rows) :])
    for position, answer in enumerate(answers):
        if answer.changes:
            changes = answer.changes._replace(rows=[next(exact) for _ in answer.changes.rows])
            answers[position] = answer._replace(changes=changes)
    return found


def _with_range_ends(
    prepared: PreparedModel, frame: pd.DataFrame, settings: ReasonsSettings, is_typed: bool
) -> tuple[Request, Codes]:
    """Code the rows, and further rows that bring the values which the user's ranges call for."""
    count = len(frame)
    if extra := range_values(prepared, settings.only):
        more = frame.iloc[[0] * max(map(len, extra.values()))].copy()
        for label, numbers in extra.items():
            more[label] = np.resize(numbers, len(more))
        # A model that refuses those values, as an encoder may, is searched without them.
        with suppress(InputError):
            coding, rows, outputs, predicted = _request(
                prepared, pd.concat([frame, more]), settings, False
            )
            return Request(coding, rows[:count], outputs[:count], predicted[:count]), rows.codes[
                count:
            ]
    request = _request(prepared, frame, settings, is_typed)
    return request, request.rows.codes[:0]


def _reasons(
    prover: Prover, rows: Rows, fixed: set[int], ladders: Ladders, settings: ReasonsSettings
) -> list[RowReasons]:
    case, find, count = prover.case, settings.find, 1 + settings.alternatives
    first, kinds = distinct_rows(np.hstack([rows.codes, rows.numbers.view(np.int64)]))
    found: list[RowReasons] = []
    for position in case.parallel.tracked(first, len(first)):
        oracle, numbers = (
            prover.oracle(case.rows[position], case.targets[position]),
            rows.numbers[position],
        )
        sufficient = sufficient_reason(oracle) if "sufficient" in find else None
        changes = (
            find_changes(oracle, ladders, count, fixed, numbers) if "changes" in find else None
        )
        if "flip_size" not in find:
            found.append(RowReasons(sufficient, changes, None, 0))
        elif prover.is_small and isinstance(prover, BlackBoxProver):
            found.append(RowReasons(sufficient, changes, np.array([UNDECIDED]), 0))
        else:
            found.append(RowReasons(sufficient, changes, *flip_sizes(oracle)))
    # One table of every possible row settles the flip sizes of all the rows that are left.
    left = [n for n, each in enumerate(found) if each.sizes is not None and UNDECIDED in each.sizes]
    if left and prover.is_small:
        for n, sizes in zip(left, enumerated_sizes(prover, case.rows[first[left]]), strict=True):
            found[n] = found[n]._replace(sizes=sizes)
    return [found[kind] for kind in kinds]


def search_dependence(
    prepared: PreparedModel,
    frame: pd.DataFrame,
    on: str,
    settings: DependsSettings,
    progress: Report | None,
    *,
    is_typed: bool = True,
) -> Searched[DependenceFound]:
    """Find whether one attribute can change the class. The frame counts as background too."""
    attribute = position_of(prepared.checked.user.table, on, "on")
    request = _request(prepared, frame, settings, is_typed)
    coding, rows = request.coding, request.rows
    if any(
        np.setdiff1d(codes, levels).size
        for codes, levels in zip(rows.codes.T, coding.prover.seen, strict=True)
    ):
        both = replace(
            coding.given, training=np.vstack([coding.given.training, rows.codes]), weights=None
        )
        coding = Coding(both, coding.discretizer, coding.binned)
    with asking_the_model():
        prover = _for_rows(coding.prover, request, settings, progress)
        extents = extents_of(prepared, coding, prover, of_pairs=True)
        if len(prover.levels[attribute]) < 2 and extents[attribute] == VALUES:
            raise InputError(
                f"`{on}` has only one value in the table, so there is nothing to change it to. "
                "Pass the whole table as `background` (--background)."
            )
        dependent = dependence(prover, attribute)
        if not prover.confirms_claims() and not isinstance(prover, BlackBoxProver):
            unread = prepared.as_black_box(UNCONFIRMED)
            return search_dependence(unread, frame, on, settings, progress, is_typed=is_typed)
        if dependent.pair is None:
            return _found(DependenceFound(dependent, None), request, rows, prover, extents)
        numbers = np.full(dependent.pair.shape, np.nan)
        if dependent.flips.any():
            numbers[:], numbers[1, attribute] = rows.numbers[dependent.flips.argmax()], np.nan
        with_pair = rows.followed_by([dependent.pair], [numbers])
        pair = with_pair.exact.codes[-2:]
        example = coding.given.user.over(with_pair.exact).frame(pair)
        return _found(
            DependenceFound(dependent._replace(pair=pair), example),
            request,
            with_pair,
            prover,
            extents,
        )


def _request(
    prepared: PreparedModel, frame: pd.DataFrame, settings: DependsSettings, is_typed: bool
) -> Request:
    user = prepared.checked.user
    if not user.outputs.has_classes:
        raise InputError(
            "the model gives a number, not a class. Give the `threshold` (--threshold) above "
            "which your decision changes."
        )
    _require_groups(user.table, prepared.checked.training, settings.groups)
    with asking_the_model():
        # Trees that cannot be searched are a black box, which only its values say anything about.
        is_searched = prepared.by_threshold and isinstance(prepared.by_threshold.prover, SumProver)
    return prepared.request(frame, by_threshold=bool(is_searched), is_typed=is_typed)


def _for_rows(
    prover: Prover, request: Request, settings: DependsSettings, progress: Report | None
) -> Prover:
    case = prover.case.anew(
        request.rows.codes, request.predicted, prover.case.seed, ParallelConfig(progress=progress)
    )
    return prover.for_case(case, settings.budget)


def _found(
    answers: Answers, request: Request, rows: Rows, prover: Prover, extents: list[Extent]
) -> Searched[Answers]:
    """Put the answers with all that shows them. `rows` is the request's, and then the answers'."""
    coding, count = request.coding, len(request.rows)
    user, others = coding.given.user, rows.codes[count:]
    return Searched(
        answers,
        rows.exact,
        user.outputs,
        class_names=tuple(class_name(user, n) for n in range(len(user.outputs.classes))),
        rows=rows.exact.codes[:count],
        predicted=request.predicted,
        becomes=coding.classes(others) if len(others) else request.predicted[:0],
        extents=extents,
        background_rows=len(prover.case.training),
        method=prover.method,
        unread=prover.obstacle if isinstance(prover, BlackBoxProver) else "",
        notices=tuple(coding.notices.about(request.rows.codes)),
    )


def _require_groups(table: Table, rows: Codes, groups: Container[str]) -> None:
    """Refuse flags that are named as `get_dummies` names them, and are never set together."""
    blocks: dict[str, list[int]] = {}
    for position, attribute in enumerate(table.attributes):
        may_be_flag = "_" in attribute.name and attribute.holds_numbers
        if may_be_flag and np.array_equal(attribute.numbers(), [[0], [1]]):
            blocks.setdefault(attribute.name.rpartition("_")[0], []).append(position)
    for block in blocks.values():
        names = [table.names[position] for position in block]
        is_declared = any(name in groups for name in names)
        if len(block) > 1 and not is_declared and rows[:, block].sum(axis=1).max() == 1:
            raise InputError(
                f"{listed(names, 4)} look like the one-hot columns of one attribute, and changed "
                "one by one they give impossible rows. Make them one attribute with `groups` "
                f"(--group). If they are separate, make one a group by itself: "
                f"`groups={ {names[0]: names[:1]} }`."
            )
