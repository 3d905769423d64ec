"""An explanation in words and tables, for the terminal and for notebooks."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from rich.console import RenderableType

from whycheck._arrays import Floats
from whycheck._errors import counted
from whycheck.explaining.attributions.values import Explained
from whycheck.explaining.attributions.wording import (
    Digits,
    Share,
    headline,
    largest,
    provenance,
    shortfall,
    strongest_pairs,
    why_estimated,
)
from whycheck.explaining.labels import exact_names
from whycheck.explaining.obstacles import why_unread
from whycheck.report.document import Cell, Sheet
from whycheck.report.notebook import as_html, output_html, table_html
from whycheck.report.terminal import plain, tables

_MOST_ROWS, _MOST_ATTRIBUTES, _MOST_PAIRS = 10, 12, 5


def _sheets(found: Explained, index: pd.Index) -> Iterator[Sheet]:
    for position, label in enumerate(index[:_MOST_ROWS]):
        shares, digits = largest(found, position, _MOST_ATTRIBUTES), Digits.for_row(found, position)
        header, body = _table("attribute", found.measure, shares, digits, found.errors)
        caption = _caption(found, position, digits)
        yield Sheet(headline(found, position, label), caption, header, [body])
        if found.pairs is not None and found.pairs.size:
            yield _pair_sheet(found, position, label)


def _pair_sheet(found: Explained, position: int, label: object) -> Sheet:
    digits = Digits.for_pairs(found, position)
    shares = [
        Share(" and ".join(names), value, error)
        for names, value, error in strongest_pairs(found, position, _MOST_PAIRS)
        if digits.shows(value)
    ]
    header, body = _table("pair", found.measure, shares, digits, found.pair_errors)
    caption = "What a pair adds together, beyond what its attributes add apart."
    if not shares:
        verb = "is" if found.exact else "is estimated at"
        caption = f"Every pair's interaction {verb} {digits.plain(0)}."
    return Sheet(f"Row {label}: strongest interactions", caption, header, [body])


def _table(
    noun: str, measure: str, shares: list[Share], digits: Digits, errors: Floats | None
) -> tuple[list[str], list[list[Cell]]]:
    header = [noun, measure or "value"]
    body: list[list[Cell]] = [[each.name, digits.signed(each.value)] for each in shares]
    if errors is not None and errors.any():
        header.append("95% margin")
        for row, share in zip(body, shares, strict=True):
            row.append(digits.margin(share.error))
    return header, body


def _caption(found: Explained, position: int, digits: Digits) -> str:
    if found.changed is not None:
        return _change(found, position)
    base, output = found.base[position], found.outputs[position]
    if np.isnan(base):
        return ""
    gap, goes = shortfall(found, position), "go" if "log-odds" in found.measure else "goes"
    reached = digits.plain(output - gap)
    ending = f"; these attributions do not add up to that, and lead to {reached}" if gap else ""
    span = f"from a base of {digits.plain(base)} to {digits.plain(output)}"
    return f"The {found.measure} {goes} {span}{ending}."


def _change(found: Explained, position: int) -> str:
    assert found.changed is not None
    assert found.becomes is not None
    pair, steps = np.stack([found.rows[position], found.changed[position]]), []
    for moved in np.flatnonzero(pair[0] != pair[1]):
        attribute = found.table.attributes[moved]
        old, new = exact_names(attribute, pair[:, moved])
        steps.append(f"{attribute.name} from {old} to {new}")
    if not steps:
        return "No change that was tried alters the prediction."
    kind = "A smallest change" if found.are_smallest else "A change, perhaps not a smallest"
    becomes = found.model_outputs.classes[found.becomes[position]]
    return f"{kind}: {', and '.join(steps)}. The prediction becomes {becomes}."


def _closing(found: Explained) -> str:
    text = provenance(found) + why_estimated(found)
    if found.changed is not None and not found.are_smallest:
        text += why_unread(found.unread)
    if len(found.rows) > _MOST_ROWS:
        text += f" These are the first {_MOST_ROWS} of {counted(len(found.rows), 'row')}."
    return text


def explanation_blocks(found: Explained, index: pd.Index, width: int) -> Iterator[RenderableType]:
    for sheet in _sheets(found, index):
        yield plain(sheet.title, "bold")
        yield plain(f"{sheet.caption}\n" if sheet.caption else "")
        if sheet.rows:
            yield from tables(sheet.header, sheet.sections, width)
    yield plain(_closing(found))


def explanation_html(found: Explained, index: pd.Index) -> str:
    cards = "".join(
        f"<div style='margin:0 2em 1em 0;max-width:26em'><b>{as_html(sheet.title)}</b>"
        f"<p>{as_html(sheet.caption)}</p>"
        f"{table_html((sheet.header, sheet.rows)) if sheet.rows else ''}</div>"
        for sheet in _sheets(found, index)
    )
    body = f"<div style='display:flex;flex-wrap:wrap'>{cards}</div>"
    return output_html(body, [_closing(found), *found.notices])
