"""Runs the searches on a user's model, and says what kind of proof they gave."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from whycheck._arrays import Codes, Indices, distinct_rows
from whycheck._errors import InputError, listed
from whycheck._parallel import ParallelConfig
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.explaining.reasons.limits import checked_limits, position_of
from whycheck.explaining.reasons.settings import DependsSettings, ReasonsSettings
from whycheck.parsing.build import asking_the_model
from whycheck.parsing.user_model import UserModel
from whycheck.proofs.black_box import BlackBoxProver
from whycheck.proofs.changes import Changes, find_changes
from whycheck.proofs.dependence import Dependent, dependence
from whycheck.proofs.flips import UNDECIDED, enumerated_sizes, flip_sizes
from whycheck.proofs.ladders import Ladders
from whycheck.proofs.oracle import Prover
from whycheck.proofs.provers import proved
from whycheck.proofs.sufficient import Sufficient, sufficient_reason
from whycheck.report.progress import Report
from whycheck.tables.table import Table

Answers = TypeVar("Answers")


@dataclass(frozen=True, eq=False)
class Searched(Generic[Answers]):
    answers: Answers
    user: UserModel
    rows: Codes
    predicted: Indices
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


def search_reasons(
    given: ModelAndRows, settings: ReasonsSettings, progress: Report | None
) -> Searched[list[RowReasons]]:
    return _searched(given, partial(_reasons, given.user.table, settings), settings, progress)


def _reasons(table: Table, settings: ReasonsSettings, prover: Prover) -> list[RowReasons]:
    case, find, count = prover.case, settings.find, 1 + settings.alternatives
    fixed, limits = checked_limits(table, case.seen, settings.fixed, settings.only)
    ladders, (first, kinds) = Ladders(prover, limits), distinct_rows(case.rows)
    found: list[RowReasons] = []
    for position in case.parallel.tracked(first, len(first)):
        oracle = prover.oracle(case.rows[position], case.targets[position])
        sufficient = sufficient_reason(oracle) if "sufficient" in find else None
        changes = find_changes(oracle, ladders, count, fixed) if "changes" in find else None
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
    given: ModelAndRows,
    on: str,
    settings: DependsSettings,
    progress: Report | None,
    *,
    has_background: bool,
) -> Searched[Dependent]:
    attribute = position_of(given.user.table, on, "on")
    if given.user.table.sizes[attribute] < 2:
        raise InputError(
            f"`{on}` has only one value in the table, so there is nothing to change it to. Pass "
            "the whole table as `background` (--background)."
        )
    if not np.array_equal(given.training, given.rows):
        given = replace(given, training=given.user.table.codes)
    found = _searched(given, lambda prover: dependence(prover, attribute), settings, progress)
    is_no = found.answers.pair is None and found.answers.is_proven
    if is_no and not has_background and not np.ptp(found.predicted):
        raise InputError(
            "every row of the table gets one class, so it may lack the values at which "
            f"`{on}` matters. Pass the training rows as `background` (--background)."
        )
    return found


def _searched(
    given: ModelAndRows,
    work: Callable[[Prover], Answers],
    settings: DependsSettings,
    progress: Report | None,
) -> Searched[Answers]:
    user, rows = given.user, given.rows
    if not user.outputs.has_classes:
        raise InputError(
            "the model gives a number, not a class. Give the `threshold` (--threshold) above "
            "which your decision changes."
        )
    _require_groups(user.table, given.training, settings.groups)
    real, predicted = given.predict(rows)
    given = replace(given, model=given.model.confirmed(rows, real))
    case = replace(given.case(rows, predicted, 0), parallel=ParallelConfig(progress=progress))
    with asking_the_model():
        answers, prover = proved(case, work, is_strict=True, budget=settings.budget)
    unread = prover.obstacle if isinstance(prover, BlackBoxProver) else ""
    notices = tuple(given.notices(rows, real))
    return Searched(
        answers, user, rows, predicted, len(given.training), prover.method, unread, notices
    )


def _require_groups(table: Table, rows: Codes, groups: Container[str]) -> None:
    """Refuse flags that are named as `get_dummies` names them, and are never set together."""
    blocks: dict[str, list[int]] = {}
    for position, attribute in enumerate(table.attributes):
        is_flag = attribute.holds_numbers and np.array_equal(attribute.numbers(), [[0], [1]])
        if is_flag and "_" in attribute.name:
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
