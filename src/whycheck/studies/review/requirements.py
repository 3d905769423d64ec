"""Proves or refutes each requirement on a model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from whycheck._errors import shortened
from whycheck.explaining.obstacles import why_unread
from whycheck.explaining.prepared import Request
from whycheck.explaining.reasons.depends import search_dependence, search_direction
from whycheck.explaining.reasons.influence import Influence, share_text
from whycheck.explaining.reasons.settings import DependsSettings
from whycheck.explaining.reasons.wording import MORE_BUDGET, extent_of_all
from whycheck.proofs.effects import Way
from whycheck.studies.review.subject import Subject

_BREAKS: dict[str, Way] = {"unused": "changes", "up": "falls", "down": "rises"}
_STATUSES = {False: "proven", True: "refuted", None: "undecided"}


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
    ranges_over: str = "any value"


def check_requirements(subject: Subject) -> pd.DataFrame:
    return pd.DataFrame(_outcomes(subject), columns=list(_Outcome._fields))


def _outcomes(subject: Subject) -> Iterator[_Outcome]:
    request, given = Request(subject.prepared, subject.frame), subject.settings
    settings = DependsSettings(**given.pick("budget", "groups"))
    for name in dict.fromkeys(given.unused):
        if name not in subject.user.table.names:
            yield _Outcome(name, "unused", "proven", f"The model is not given `{shortened(name)}`.")
            continue
        found = search_dependence(request, name, None, settings, None)
        (flips, is_known, _, _), _, influence = found.answers
        extent = extent_of_all(found.labels, found.extents)
        outcome = _judge(influence, "unused", extent, found.unread)
        if outcome.status == "refuted" and found.labels.has_classes and flips.any():
            share = "at least " * (not is_known.all()) + share_text(flips.mean())
            finding = f"{outcome.finding} It can change the decision in {share}."
            outcome = outcome._replace(finding=finding)
        yield outcome
    for name, direction in given.monotone.items():
        way = _BREAKS[direction]
        searched = search_direction(request, name, subject.target, way, settings)
        extent = extent_of_all(searched.labels, searched.extents)
        yield _judge(searched.answers, direction, extent, searched.unread)


def _judge(influence: Influence, requirement: str, extent: str, unread: str) -> _Outcome:
    way, name = _BREAKS[requirement], f"`{shortened(influence.name)}`"
    moving = influence.moving[way]
    status, output = _STATUSES[moving.is_possible], moving.output
    start = f"With {name}, the {output}" if way == "changes" else f"As {name} rises, the {output}"
    if status == "refuted":
        finding = f"{start} {way} {influence.extent_in_rows(way)}."
    elif status == "proven":
        finding = (
            f"{name} has no effect on the {output}."
            if way == "changes"
            else f"{start} never {way}."
        )
    else:
        remedy = why_unread(unread) or f" {MORE_BUDGET}"
        finding = f"{start} was not seen to {way[:-1]}, but that is not ruled out.{remedy}"
    example = influence.example_of(way, shows_row=False)
    if way == "changes" and status != "proven":
        example = f"{influence.effect_in_words()} {example}".strip()
    return _Outcome(
        influence.name,
        requirement,
        status,
        finding,
        moving.moved / moving.tried,
        float(np.nanmax(moving.sizes)),
        example,
        moving.example.others if moving.example else "",
        extent,
    )
