"""A row's reasons as plain sentences."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Indices, Mask
from whycheck._errors import counted, joined, listed, shortened
from whycheck.explaining.labels import Labels, exact_names, why_unread
from whycheck.explaining.reasons.searches import RowReasons, Searched
from whycheck.proofs.changes import Changes
from whycheck.proofs.flips import UNDECIDED
from whycheck.proofs.ladders import scale_of
from whycheck.proofs.sufficient import Sufficient

_MOST_NAMED = 20


def _some_joined(texts: Sequence[str], word: str = "and") -> str:
    """Join the texts, and count those that are too many to name."""
    if len(texts) > _MOST_NAMED:
        texts = [*texts[: _MOST_NAMED - 1], f"{len(texts) - _MOST_NAMED + 1:,} more"]
    return joined(texts, word)


def sentences(
    labels: Labels, row: Codes, found: RowReasons, becomes: Sequence[str], *, has_limits: bool
) -> Iterator[str]:
    """`becomes` is the class after each change."""
    if found.sufficient:
        yield _sufficient(labels, row, found.sufficient)
    if found.changes:
        yield from _changes(labels, row, found.changes, becomes, has_limits)
    if found.sizes is not None:
        yield _sizes(labels, found.sizes, found.searched)


def facts(labels: Labels, row: Codes, chosen: Mask) -> str:
    """`a = 1 and b = x`"""
    held = [n for n in labels.order if chosen[n]]
    return _some_joined([f"{_name(labels, n)} = {_levels(labels, n, row[[n]])[0]}" for n in held])


def limits(fixed: Sequence[str], only: Mapping[str, Any]) -> str:
    """The limits as they were understood, so that a reader can check them."""
    parts = [f"{_some_joined(list(map(shortened, fixed)))} fixed"] if fixed else []
    for name, allowed in only.items():
        if isinstance(allowed, str) and ".." not in allowed:
            allowed = allowed.split(",")
        levels = allowed if pd.api.types.is_list_like(allowed) else [allowed]
        parts.append(
            f"{shortened(name)} only {_some_joined([str(each).strip() for each in levels], 'or')}"
        )
    return f" Limits on changes: {'; '.join(parts)}." if parts else ""


def _name(labels: Labels, attribute: int) -> str:
    name = labels.table.names[attribute]
    return f"column {name}" if name.isdigit() else shortened(name)


def _levels(labels: Labels, attribute: int, codes: Codes) -> list[str]:
    """Name levels in full, to be typed back in; and in quotes where they would be invisible."""
    names = exact_names(labels.table.attributes[attribute], codes)
    texts = [name.removesuffix(" 00:00:00") for name in names]
    return [text if text and text == text.strip() else f'"{text}"' for text in texts]


def _sufficient(labels: Labels, row: Codes, found: Sufficient) -> str:
    others = int((~found.held).sum())
    if others == len(row):
        return "Every mix of the background's values gets this prediction."
    if not others and found.is_minimal:
        return "It takes the values of all the attributes to be sure of this prediction."
    if not others:
        return "It is undecided whether fewer than all the attributes are enough."
    rest = "the other attribute is" if others == 1 else "the other attributes are"
    doubt = "" if found.is_minimal else " It is undecided whether fewer would do."
    return f"It is enough that {facts(labels, row, found.held)}, whatever {rest}.{doubt}"


def _changes(
    labels: Labels, row: Codes, found: Changes, becomes: Sequence[str], has_limits: bool
) -> Iterator[str]:
    within = " within the limits" if has_limits else ""
    if not found.rows:
        yield (
            f"No change{within} can alter the prediction."
            if found.is_smallest
            else f"No change was found{within}. It is undecided whether there is one."
        )
    for option, (changed, outcome) in enumerate(zip(found.rows, becomes, strict=True)):
        first = (
            f"A smallest change{within}"
            if found.is_smallest
            else f"A change{within}, perhaps not a smallest"
        )
        moves = _some_joined(
            [move(labels, n, row, changed) for n in labels.order if changed[n] != row[n]]
        )
        yield f"{'Or' if option else first}: {moves}. The prediction becomes {outcome}."
    if found.rows and found.is_smallest and not found.is_complete:
        yield "It is undecided whether there are nearer values or other changes."


def move(labels: Labels, position: int, row: Codes, changed: Codes) -> str:
    attribute, verb = labels.table.attributes[position], "change"
    codes = np.array([row[position], changed[position]])
    if (scale := scale_of(attribute)) is not None:
        before, after = scale[codes]
        # A flag or a date is neither raised nor lowered.
        if attribute.ordered or (attribute.holds_numbers and len(scale) > 2):
            verb = "raise" if after > before else "lower" if after < before else verb
    old, new = _levels(labels, position, codes)
    return f"{verb} {_name(labels, position)} from {old} to {new}"


def _sizes(labels: Labels, sizes: Indices, searched: int) -> str:
    def named(size: int) -> str:
        return listed([_name(labels, n) for n in labels.order if sizes[n] == size], _MOST_NAMED)

    parts = [f"{size} for {named(size)}" for size in np.unique(sizes[sizes > 0])]
    if 0 in sizes:
        parts.append(f"none for {named(0) if sizes.any() else 'any attribute'}")
    if UNDECIDED in sizes:
        least = f", but more than {searched}," if searched else ""
        parts.append(f"undecided{least} for {named(UNDECIDED)}")
    return f"Flip sizes: {'; '.join(parts)}."


def provenance(found: Searched[Any], undecided: int) -> str:
    values = f"over the values in the background of {counted(found.background_rows, 'row')}"
    if not undecided:
        return f"All this is proven by {found.method}, {values}."
    rows = len(found.rows)
    which = "" if rows == 1 else f" in {undecided:,} of {counted(rows, 'row')}"
    return (
        f"This comes from {found.method}, {values}.{why_unread(found.unread)} Some answers are "
        f"undecided{which}; the others are proven. A larger `budget` (--budget) may settle more."
    )
