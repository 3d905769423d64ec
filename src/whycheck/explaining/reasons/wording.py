"""A row's reasons as plain sentences."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Indices, Mask
from whycheck._errors import counted, joined, listed, shortened
from whycheck.explaining.labels import Labels, exact_names
from whycheck.explaining.obstacles import why_unread
from whycheck.explaining.reasons.extents import RANGE, VALUES, Extent
from whycheck.explaining.reasons.searches import RowReasons, Searched
from whycheck.proofs.changes import Changes
from whycheck.proofs.flips import UNDECIDED
from whycheck.proofs.ladders import scale_of
from whycheck.proofs.sets import Sufficient

MORE_BUDGET = "A larger `budget` (--budget) may settle more."
_MOST_NAMED = 20


def _some_joined(texts: Sequence[str], word: str = "and") -> str:
    """Join the texts, and count those that are too many to name."""
    if len(texts) > _MOST_NAMED:
        texts = [*texts[: _MOST_NAMED - 1], f"{len(texts) - _MOST_NAMED + 1:,} more"]
    return joined(texts, word)


def sentences(
    found: Searched[list[RowReasons]],
    position: int,
    becomes: Sequence[str],
    *,
    has_limits: bool,
) -> Iterator[str]:
    """Say one row's answers. `becomes` is the class after each change."""
    labels, row, answer = found.labels, found.rows[position], found.answers[position]
    if answer.sufficient:
        yield _sufficient(labels, row, answer.sufficient, found.extents)
    if answer.changes:
        within = " within the limits" if has_limits else ""
        yield from _changes(found, position, answer.changes, becomes, within)
    if answer.sizes is not None:
        yield _sizes(labels, answer.sizes, answer.searched)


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


def _sufficient(labels: Labels, row: Codes, found: Sufficient, extents: list[Extent]) -> str:
    free = {n: extents[n] for n in labels.order if not found.held[n]}
    if len(free) == len(row):
        return f"Every row gets this prediction, {scope(labels, free, 'the attributes')}."
    if not free and found.is_minimal:
        return "It takes the values of all the attributes to be sure of this prediction."
    if not free:
        return "It is undecided whether fewer than all the attributes are enough."
    others = scope(labels, free, f"the other attribute{'s' * (len(free) > 1)}")
    doubt = "" if found.is_minimal else " It is undecided whether fewer would do."
    return f"It is enough that {facts(labels, row, found.held)}, {others}.{doubt}"


def scope(labels: Labels, extents: Mapping[int, Extent], whose: str) -> str:
    """Say what these attributes, which go by the name `whose`, range over."""
    kinds, attributes = set(extents.values()), labels.table.attributes
    if kinds == {VALUES}:
        return f"for any of {VALUES} of {whose}"
    limited = [n for n, extent in extents.items() if extent == VALUES]
    text = f"whatever {whose} {'are' if whose.endswith('s') else 'is'}"
    if RANGE in kinds:
        # A category's range is its levels.
        text, limited = (
            f"for {whose} anywhere in {RANGE}",
            [n for n in limited if attributes[n].holds_numbers],
        )
    names = _some_joined([_name(labels, n) for n in limited])
    return f"{text}, with {names} at {VALUES}" if limited else text


def extent_of_all(labels: Labels, extents: list[Extent]) -> str:
    """Name what most attributes range over, and any that keep to the background's values."""
    if set(extents) == {VALUES}:
        return VALUES
    text = RANGE if RANGE in extents else "any value"
    if any(extent.endswith("none") for extent in extents):
        text += ", or a missing one"
    asides = ["whole numbers stay whole"] * any("whole" in extent for extent in extents)
    if limited := [_name(labels, n) for n in labels.order if extents[n] == VALUES]:
        asides += [f"for {_some_joined(limited)}, only {'its values' if text == RANGE else VALUES}"]
    return f"{text} ({'; '.join(asides)})" if asides else text


def _changes(
    searched: Searched[Any], position: int, found: Changes, becomes: Sequence[str], within: str
) -> Iterator[str]:
    labels, row = searched.labels, searched.rows[position]
    if not found.rows:
        extent = extent_of_all(labels, searched.change_extents)
        where = f"{within} and {extent}" if within else f" within {extent}"
        yield (
            f"No change{where} can alter the prediction."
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
        if attribute.ordered or (attribute.holds_numbers and not np.isin(scale, [0, 1]).all()):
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


def provenance(found: Searched[list[RowReasons]]) -> str:
    """Say how the answers were found, and what they range over."""
    answer, rows = found.answers[0], len(found.rows)
    text = f"All this is proven by {found.method}."
    if undecided := sum(not answer.is_proven for answer in found.answers):
        which = "" if rows == 1 else f" in {undecided:,} of {counted(rows, 'row')}"
        text = (
            f"This comes from {found.method}.{why_unread(found.unread)} Some answers are undecided"
            f"{which}; the others are proven. {MORE_BUDGET}"
        )
    if answer.sufficient or answer.sizes is not None:
        text += f" Reasons and flip sizes range over {extent_of_all(found.labels, found.extents)}."
    if answer.changes:
        extent = extent_of_all(found.labels, found.change_extents)
        text += f" Changes stay within {extent}, unless a limit gives others."
    return f"{text} The background has {counted(found.background_rows, 'row')}."
