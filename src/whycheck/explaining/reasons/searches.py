"""Runs the searches on a user's model, and says what kind of proof they gave."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Indices, Mask, distinct_rows
from whycheck._errors import InputError, listed, shortened
from whycheck._parallel import ParallelConfig
from whycheck._progress import Report
from whycheck.explaining.labels import Labels
from whycheck.explaining.prepared import CodedRows, Coding, PreparedModel, Request
from whycheck.explaining.reasons.extents import RANGE, Extent, change_extents, extents_of
from whycheck.explaining.reasons.limits import checked_limits, wanted_class
from whycheck.explaining.reasons.ranges import range_rows, step_rows, with_sampled, with_step_ends
from whycheck.explaining.reasons.settings import DependsSettings, ReasonsSettings
from whycheck.explaining.units import class_name
from whycheck.parsing.build import asking_the_model
from whycheck.parsing.user_model import UserModel
from whycheck.proofs.black_box import BlackBoxProver
from whycheck.proofs.changes import Changes, can_meet, find_changes
from whycheck.proofs.constraints import Constraints
from whycheck.proofs.flips import UNDECIDED, enumerated_sizes, flip_sizes
from whycheck.proofs.ladders import Ladders
from whycheck.proofs.limits import Limits
from whycheck.proofs.oracle import Prover, SumProver
from whycheck.proofs.provers import UNCONFIRMED
from whycheck.proofs.sets import Sufficient, sufficient_reason
from whycheck.tables.discretizer import Rows
from whycheck.tables.table import Table

Answers = TypeVar("Answers")


@dataclass(frozen=True, eq=False)
class Searched(Generic[Answers]):
    """What a search found, in the codes of a table that has the very values of its rows."""

    answers: Answers
    labels: Labels
    class_names: tuple[str, ...]
    rows: Codes
    predicted: Indices
    becomes: Indices
    """The class of each row that the answers hold, such as a change."""
    extents: list[Extent]
    """For each attribute, what the proofs range over."""
    change_extents: list[Extent]
    limits: Limits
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
    request: Request, settings: ReasonsSettings, progress: Report | None, free: Mask | None = None
) -> Searched[list[RowReasons]]:
    """Find what `settings` asks for. `free` is rows x the attributes that changes may be in."""
    coded, prover, extents, ladders = _limited_search(request, settings, progress)
    rows = coded.rows
    free = np.ones(rows.codes.shape, bool) if free is None else free
    with asking_the_model():
        answers = _reasons(prover, ladders, settings, free)
        if is_refuted(prover, request.prepared, coded.coding):
            return search_reasons(request.unread(UNCONFIRMED), settings, progress, free)
        searches = [answer.changes for answer in answers if answer.changes]
        options = [option for search in searches for option in search.options]
        moved = rows.followed_by([each.row for each in options], [each.numbers for each in options])
        exact = iter(moved.exact.codes[len(rows) :])
        for position, search in enumerate(searches):
            options = [option._replace(row=next(exact)) for option in search.options]
            answers[position] = answers[position]._replace(changes=search._replace(options=options))
        return with_context(answers, request, coded, moved, prover, extents, ladders)


def check_limits(request: Request, settings: ReasonsSettings) -> int | None:
    """Refuse wrong limits before any long work. Return the class that they lead to, if any."""
    user = _with_classes(request.prepared)
    if settings.require:
        _limited_search(request, settings, None)
    elif settings.fixed or settings.only or settings.by:
        _limited_search(request._replace(frame=request.frame[:1]), settings, None)
    return wanted_class(user.outputs, settings.toward)


def _limited_search(
    request: Request, settings: ReasonsSettings, progress: Report | None
) -> tuple[CodedRows, Prover, list[Extent], Ladders]:
    """Code the rows and check the limits, which is all that comes before the first search."""
    _with_classes(prepared := request.prepared)
    ends = range_rows(prepared, settings.only), step_rows(prepared, settings.by, request.frame)
    if added := [frame for frame in ends if frame is not None]:
        request = request._replace(prepared=prepared.with_levels_of(pd.concat(added)))
    coded = coding, rows, _, _ = code_for_proofs(request, settings)

    def codes_of(frame: pd.DataFrame | None) -> Codes:
        found = frame is not None and coding.discretizer.encode(prepared.schema.columns_of(frame))
        return (found or rows[:0]).codes

    of_ranges, of_steps = map(codes_of, ends)
    with asking_the_model():
        prover = prover_for(coded, settings, progress)
        extents = extents_of(prepared, coding, prover)
        asked = settings if "changes" in settings.find else settings.replace(plausible=False)
        limits = with_step_ends(coding, checked_limits(coding, of_ranges, asked), of_steps)
        limits = with_sampled(request.prepared, coding, limits, extents)
        ranged = [n for n, extent in enumerate(extents) if extent == RANGE]
        ladders = coding.ladders.within(limits, rows, ranged)
        _require_a_way(prepared, prover, ladders)
    return coded, prover, extents, ladders


def _require_a_way(prepared: PreparedModel, prover: Prover, ladders: Ladders) -> None:
    """Refuse a requirement that neither a real row nor any change to these rows meets."""
    if (requirement := ladders.limits.requirement) is None:
        return
    for position, (row, own) in enumerate(zip(prover.case.rows, prover.case.targets, strict=True)):
        if can_meet(prover.oracle(row, own), Constraints(ladders, position)):
            return
    background = prepared.checked.user.table.to_frame(prepared.checked.training)
    if not requirement.rule.evaluate(background).any():
        raise InputError(
            "nothing can meet `require`. No row of the background does, and no change within the "
            f"other limits: {shortened(str(requirement.rule), 200)}"
        )


def _reasons(
    prover: Prover, ladders: Ladders, settings: ReasonsSettings, free: Mask
) -> list[RowReasons]:
    case, find, count, rows = prover.case, settings.find, 1 + settings.alternatives, ladders.rows
    first, kinds = distinct_rows(np.hstack([rows.codes, rows.numbers.view(np.int64), free]))
    found: list[RowReasons] = []
    for position in case.parallel.tracked(first.tolist(), len(first)):
        oracle = prover.oracle(case.rows[position], case.targets[position])
        sufficient, changes = sufficient_reason(oracle) if "sufficient" in find else None, None
        if "changes" in find:
            among = free[position].nonzero()[0].tolist()
            changes = find_changes(oracle, Constraints(ladders, position), count, among)
        sizes, searched = None, 0
        if "flip_size" in find:
            is_listed = prover.is_small and isinstance(prover, BlackBoxProver)
            sizes, searched = (np.array([UNDECIDED]), 0) if is_listed else flip_sizes(oracle)
        found.append(RowReasons(sufficient, changes, sizes, searched))
    # One table of every possible row settles the flip sizes of all the rows that are left.
    left = [n for n, each in enumerate(found) if each.sizes is not None and UNDECIDED in each.sizes]
    if left and prover.is_small:
        for n, sizes in zip(left, enumerated_sizes(prover, case.rows[first[left]]), strict=True):
            found[n] = found[n]._replace(sizes=sizes)
    return [found[kind] for kind in kinds]


def _with_classes(prepared: PreparedModel) -> UserModel:
    if not prepared.checked.user.outputs.has_classes:
        raise InputError(
            "the model gives a number, not a class. Give the `threshold` (--threshold) above "
            "which your decision changes."
        )
    return prepared.checked.user


def code_for_proofs(request: Request, settings: DependsSettings) -> CodedRows:
    prepared, user = request.prepared, request.prepared.checked.user
    _require_groups(user.table, prepared.checked.training, settings.groups)
    with asking_the_model():
        # Trees that cannot be searched are a black box, which only its values say anything about.
        is_searched = prepared.by_threshold and isinstance(prepared.by_threshold.prover, SumProver)
    coded = request.code(by_threshold=bool(is_searched))
    if (coded.rows.numbers[:, coded.coding.whole] % 1 > 0).any():
        # The rows show that a column of whole numbers takes fractions too, and so must the proofs.
        widened = request._replace(prepared=prepared.with_levels_of(request.frame))
        return widened.code(by_threshold=True)
    return coded


def prover_for(coded: CodedRows, settings: DependsSettings, progress: Report | None) -> Prover:
    prover, parallel = coded.coding.prover, ParallelConfig(progress=progress)
    case = prover.case.anew(coded.rows.codes, coded.predicted, prover.case.seed, parallel)
    return prover.for_case(case, settings.budget)


def is_refuted(prover: Prover, prepared: PreparedModel, coding: Coding) -> bool:
    """Tell whether the real model denies a witness that was found in its structure."""
    if isinstance(prover, BlackBoxProver):
        return False
    is_usual = coding is prepared.by_threshold
    return not prover.confirms_claims(prepared.predict_by_array if is_usual else None)


def with_context(
    answers: Answers,
    request: Request,
    coded: CodedRows,
    rows: Rows,
    prover: Prover,
    extents: list[Extent],
    ladders: Ladders,
) -> Searched[Answers]:
    """Put the answers with all that shows them. `rows` is the request's, and then the answers'."""
    coding, count = coded.coding, len(coded.rows)
    user, others = coding.given.user, rows.codes[count:]
    return Searched(
        answers,
        Labels(rows.exact, user.outputs, request.frame.index, request.frame.columns),
        class_names=tuple(class_name(user, n) for n in range(len(user.outputs.classes))),
        rows=rows.exact.codes[:count],
        predicted=coded.predicted,
        becomes=coding.classes(others) if len(others) else coded.predicted[:0],
        extents=extents,
        change_extents=change_extents(ladders, extents),
        limits=ladders.limits,
        background_rows=len(prover.case.training),
        method=prover.method,
        unread=_why_unsearched(prover, coding),
        notices=tuple(coding.notices.about(coded.rows.codes, (coded.outputs, coded.predicted))),
    )


def _why_unsearched(prover: Prover, coding: Coding) -> str:
    if not isinstance(prover, BlackBoxProver):
        return ""
    return prover.obstacle or "no search bounds a network" * bool(coding.given.model.network)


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
