"""Proves or refutes each requirement on a model."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._errors import listed, shortened
from whycheck.explaining.attributions.wording import Digits
from whycheck.explaining.obstacles import why_unread
from whycheck.explaining.prepared import PreparedModel, Request
from whycheck.explaining.reasons.depends import OneValueError, search_dependence, search_influence
from whycheck.explaining.reasons.influence import Influence, share_text
from whycheck.explaining.reasons.ranges import further_rows
from whycheck.explaining.reasons.searches import Searched
from whycheck.explaining.reasons.settings import DependsSettings
from whycheck.explaining.reasons.wording import MORE_BUDGET, extent_of_all
from whycheck.proofs.effects import Way
from whycheck.studies.review.subject import Subject
from whycheck.tables.table import Table

_BREAKS: dict[str, Way] = {"unused": "changes", "up": "falls", "down": "rises"}


class _Outcome(NamedTuple):
    """A line of the table `requirements`."""

    attribute: str
    requirement: str
    status: str
    finding: str
    share: float = 0
    """Of the table's rows, in which it is broken."""
    largest: float = 0
    """The most by which one of them breaks it."""
    example: str = ""
    row: str = ""
    """The other values of the example's row."""
    ranges_over: str = ""


def check_requirements(subject: Subject, earlier: Subject | None) -> pd.DataFrame:
    """Check each on the table's values, and then, unless that refutes it, beyond them."""
    given = subject.settings
    asked = [*dict.fromkeys(given.unused, "unused").items(), *given.monotone.items()]
    outcomes = [_check(subject, earlier, name, requirement) for name, requirement in asked]
    return pd.DataFrame(outcomes, columns=list(_Outcome._fields))


def _check(subject: Subject, earlier: Subject | None, name: str, requirement: str) -> _Outcome:
    shown = f"`{shortened(name)}`"
    settings = DependsSettings(**subject.settings.pick("budget", "groups"))
    if name not in subject.user.table.names:
        finding = f"The model is not given {shown}."
        return _Outcome(name, requirement, "proven", finding, ranges_over="any value")

    def search(prepared: PreparedModel) -> _Outcome:
        request, way = Request(prepared, subject.frame), _BREAKS[requirement]
        found = search_influence(request, name, subject.target, way, settings)
        return _judge(found, found.answers, requirement)

    with suppress(OneValueError):
        if requirement == "unused":
            outcome = _use_in_table(subject, name, settings)
        else:
            outcome = search(subject.prepared)
        if outcome.status == "refuted":
            return outcome
    try:
        return search(_widened(subject, earlier, name))
    except OneValueError:
        return _Outcome(name, requirement, "undecided", f"{shown} has only one value to try.")


def _widened(subject: Subject, earlier: Subject | None, name: str) -> PreparedModel:
    """Return the model over more values than one table happens to have.

    Those are the earlier rows', further ones of this attribute, and fractions and gaps in columns
    of whole numbers or flags.
    """
    prepared, frames = subject.prepared, further_rows(subject.prepared, name)
    for frame in [earlier.frame, *frames] if earlier else frames:
        prepared = prepared.with_levels_of(frame, is_probe=True)
        checked = replace(prepared.checked, training=prepared.checked.user.table.codes)
        prepared = replace(prepared, checked=replace(checked, rows=checked.rows[:0]), before=None)
    checked, binned = prepared.checked, prepared.by_threshold
    flags = [
        n
        for n, route in prepared.routes.items()
        if checked.user.table.attributes[n].arrays[0].dtype == bool and route.levels is None
    ]
    if not (whole := [*binned.whole, *flags] if binned else []):
        return prepared
    attributes = tuple(
        replace(each, levels=each.levels.astype(np.float64)) if n in whole else each
        for n, each in enumerate(checked.user.table.attributes)
    )
    user = checked.user.over(Table(attributes, checked.training)).with_encoding()
    return PreparedModel.of(replace(checked, user=user, model=user))


def _use_in_table(subject: Subject, name: str, settings: DependsSettings) -> _Outcome:
    """Look for any effect of the attribute. If it has one, say how large, and on how many rows."""
    found = search_dependence(Request(subject.prepared, subject.frame), name, None, settings, None)
    (flips, is_known, _, _), _, influence = found.answers
    if (outcome := _judge(found, influence, "unused")).status != "refuted":
        return outcome
    share = "at least " * (not is_known.all()) + share_text(flips.mean())
    decisions = f" It can change the decision in {share}." * bool(
        found.labels.has_classes and flips.any()
    )
    example = outcome.example
    if influence.effect and (size := influence.effect[0]):
        moved = f"the {influence.effect_unit} by {Digits.for_size(size).plain(size)}"
        example += f" In some possible row it moves {moved}."
    return outcome._replace(finding=outcome.finding + decisions, example=example)


def _judge(found: Searched[Any], influence: Influence, requirement: str) -> _Outcome:
    way, name = _BREAKS[requirement], f"`{shortened(influence.name)}`"
    moving, limited = influence.moving[way], listed(influence.uncovered, 6)
    start = f"{f'With {name}' if way == 'changes' else f'As {name} rises'}, the {moving.output}"
    if moving.is_possible:
        status, finding = "refuted", f"{start} {way} {influence.extent_in_rows(way)}."
    elif moving.is_possible is None:
        cause = influence.why_unranked() or why_unread(found.unread) or f" {MORE_BUDGET}"
        status = "undecided"
        finding = f"{start} was not seen to {way[:-1]}, but that is not ruled out.{cause}"
    elif way == "changes" and limited:
        status = "undecided"
        finding = (
            f"{start} never changes for the values of {limited} that were tried, but may for "
            "others. To be sure, fit the model without that column."
        )
    else:
        status, finding = "proven", f"{start} never {way}."
        finding += f" That holds for the values of {limited} that were tried." * bool(limited)
    return _Outcome(
        influence.name,
        requirement,
        status,
        finding,
        moving.moved / moving.tried,
        float(np.nanmax(moving.sizes)),
        influence.example_of(way, shows_row=False),
        moving.example.others if moving.example else "",
        (extent_of_all(found.labels, found.extents) if limited else "any value")
        * (status == "proven"),
    )
