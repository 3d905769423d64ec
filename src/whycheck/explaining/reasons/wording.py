"""Puts a row's reasons into plain sentences."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Indices, Mask
from whycheck._errors import counted, joined, listed, shortened
from whycheck.explaining.labels import Labels, exact_names, exact_text
from whycheck.explaining.obstacles import why_unread
from whycheck.explaining.reasons.extents import RANGE, VALUES, Extent
from whycheck.explaining.reasons.searches import RowReasons, Searched
from whycheck.explaining.reasons.settings import DIRECTIONS, ChangeSettings
from whycheck.proofs.changes import Changes
from whycheck.proofs.flips import UNDECIDED
from whycheck.proofs.limits import Limits
from whycheck.proofs.plausible import AttributeLink
from whycheck.proofs.room import Stretch
from whycheck.proofs.sets import Sufficient
from whycheck.tables.scales import Member, holds_plain_numbers
from whycheck.tables.table import Attribute

MORE_BUDGET = "A larger `budget` (--budget) may settle more."
_MOST_NAMED = 20
_YEARS = 1_800, 2_200
"""Numbers that all lie between these get no commas between their thousands."""


def _some_joined(texts: Sequence[str], word: str = "and") -> str:
    """Join the texts, and count those that are too many to name."""
    if len(texts) > _MOST_NAMED:
        texts = [*texts[: _MOST_NAMED - 1], f"{len(texts) - _MOST_NAMED + 1:,} more"]
    return joined(texts, word)


def sentences(
    found: Searched[list[RowReasons]], position: int, becomes: Sequence[str], *, has_limits: bool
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
    """State the chosen attributes' values, as in `a = 1 and b = x`."""
    held = [n for n in labels.order if chosen[n]]
    return _some_joined(
        [f"{_name(labels, n)} = {_levels(labels.table.attributes[n], row[[n]])[0]}" for n in held]
    )


def limits(settings: ChangeSettings) -> str:
    """State the limits as they were understood, so that a reader can check them."""
    parts = [f"{_some_joined([*map(shortened, settings.fixed)])} fixed"] if settings.fixed else []
    for name, allowed in settings.only.items():
        allowed = allowed.split(",") if isinstance(allowed, str) else allowed
        allowed = allowed if pd.api.types.is_list_like(allowed) else [allowed]
        levels = [str(level).strip() for level in allowed]
        ways = [level for level in levels if level in DIRECTIONS and levels[1:]]
        rest = _some_joined([level for level in levels if level not in ways[:1]], "or")
        parts.append(f"{shortened(name)} only {', to '.join([*ways[:1], rest])}")
    for name, step in settings.by.items():
        ends = [step] if isinstance(step, str) else ["" if n is None else str(n) for n in step]
        parts.append(f"{shortened(name)} by {'..'.join(ends)}")
    parts += [shortened(rule, 200) for rule in settings.require]
    return f" Limits on changes: {'; '.join(parts)}." if parts else ""


def links_in_force(limits: Limits) -> list[AttributeLink]:
    return [link for link in limits.links.links if not {link.first, link.second} <= {*limits.fixed}]


def links(limits: Limits) -> str:
    """Say which of the background's links the changes keep to."""
    names, used = [shortened(each.name) for each in limits.links.attributes], links_in_force(limits)
    ruling = [
        f"{names[link.first]} determines {names[link.second]}" for link in used if link.determines
    ]
    parts = [_some_joined(ruling)] if ruling else []
    if rare := [link for link in used if not link.determines]:
        pairs = counted(sum(int((~link.is_allowed).sum()) for link in rare), "pair")
        tied = sorted({names[n] for link in rare for n in (link.first, link.second)})
        parts.append(f"it all but lacks {pairs} of levels of {_some_joined(tied)}")
    shown = "; ".join(parts)
    return f" Plausible changes keep to what the background shows: {shown}." if parts else ""


def _name(labels: Labels, attribute: int) -> str:
    return _called(labels.table.attributes[attribute])


def _called(attribute: Attribute) -> str:
    return f"column {attribute.name}" if attribute.name.isdigit() else shortened(attribute.name)


def _levels(attribute: Attribute, codes: Codes) -> list[str]:
    """Name levels in full, to be typed back in; and in quotes where they would be invisible."""
    texts = [name.removesuffix(" 00:00:00") for name in exact_names(attribute, codes)]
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
        text = f"for {whose} anywhere in {RANGE}"
        limited = [n for n in limited if attributes[n].holds_numbers]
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
    asides += ["none leaves its dtype"] * any("number of" in extent for extent in extents)
    if limited := [_name(labels, n) for n in labels.order if extents[n] == VALUES]:
        asides += [f"for {_some_joined(limited)}, only {'its values' if text == RANGE else VALUES}"]
    return f"{text} ({'; '.join(asides)})" if asides else text


def _changes(
    searched: Searched[Any], position: int, found: Changes, becomes: Sequence[str], within: str
) -> Iterator[str]:
    labels, row = searched.labels, searched.rows[position]
    toward = searched.limits.toward
    kind = "plausible change" if links_in_force(searched.limits) else "change"
    if toward is not None and toward == searched.predicted[position]:
        yield f"No change is needed for {searched.class_names[toward]}."
    elif not found.options:
        extent = extent_of_all(labels, searched.change_extents)
        where = f"{within} and {extent}" if within else f" within {extent}"
        wanted = "" if toward is None else f"lead to {searched.class_names[toward]}"
        if found.is_smallest:
            yield f"No {kind}{where} can {wanted or 'alter the prediction'}."
        else:
            yield f"No {kind} was found{within}. It is undecided whether there is one."
    first = f"A smallest {kind}{within}"
    if not found.is_smallest:
        first = f"A {kind}{within}, perhaps not a smallest"
    for number, (option, outcome) in enumerate(zip(found.options, becomes, strict=True)):
        text = moves(labels, row, option.row, option.stretches)
        yield f"{'Or' if number else first}: {text}. The prediction becomes {outcome}."
    if found.options and found.is_smallest and not found.is_complete:
        yield "It is undecided whether there are nearer values or other changes."


def moves(
    labels: Labels, row: Codes, changed: Codes, stretches: Mapping[int, Stretch] | None = None
) -> str:
    """State a change, as in `raise a from 1 to 5 or more and change b from x to y`."""
    texts = [
        _move(member, member.codes[[row[n], changed[n]]], (stretches or {}).get(n))
        for n in labels.order
        if changed[n] != row[n]
        for member in labels.members(n)
        if member.codes[row[n]] != member.codes[changed[n]]
    ]
    return _some_joined(texts)


def _move(member: Member, codes: Indices, stretch: Stretch | None) -> str:
    attribute, verb = member.attribute, "change"
    old, new = _levels(attribute, codes.astype(np.int32))
    # A flag or a date is neither raised nor lowered.
    is_quantity = attribute.holds_numbers and not np.isin(member.scale, [0, 1]).all()
    if member.is_ordered and (attribute.ordered or is_quantity):
        before, after = (member.scale[(member.codes == code).argmax()] for code in codes)
        verb = "raise" if after > before else "lower" if after < before else verb
    texts = [old, new, exact_text(stretch.end) if stretch else new]
    if attribute.numeric and holds_plain_numbers(attribute):
        is_year = all(_YEARS[0] <= number <= _YEARS[1] for number in attribute.numbers()[codes, 0])
        texts = texts if is_year else list(map(_with_commas, texts))
    old, new, end = texts
    if stretch and end != new:
        is_down = stretch.end < attribute.numbers()[codes[1], 0]
        if stretch.is_endless:
            new += " or less" if is_down else " or more"
        else:
            new = f"between {end} and {new}" if is_down else f"between {new} and {end}"
    narrow = " (a narrow move)" if stretch and not stretch.has_room else ""
    return f"{verb} {_called(attribute)} from {old} to {new}{narrow}"


def _with_commas(number: str) -> str:
    return re.sub(r"(?<![\d.e+])\d{4,15}(?!\d)", lambda digits: f"{int(digits[0]):,}", number)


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
    if undecided and answer.changes and found.limits.sampled:
        names = _some_joined([_name(found.labels, n) for n in sorted(found.limits.sampled)])
        text += f" Only some of the numbers in the range of {names} can be tried."
    if answer.sufficient or answer.sizes is not None:
        text += f" Reasons and flip sizes range over {extent_of_all(found.labels, found.extents)}."
    if answer.changes:
        extent = extent_of_all(found.labels, found.change_extents)
        text += f" Changes stay within {extent}, unless a limit gives others."
    return f"{text} The background has {counted(found.background_rows, 'row')}."
