"""The principal reasons for each row's decision, in the user's own codes and words."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whycheck._arrays import Mask
from whycheck._errors import InputError, counted, listed, shortened, suggestion
from whycheck._progress import Report
from whycheck._settings import one_or_many
from whycheck.explaining.attributions.settings import ExplainSettings
from whycheck.explaining.attributions.teams import team_values
from whycheck.explaining.labels import Labels
from whycheck.explaining.prepared import Request
from whycheck.explaining.reasons.searches import check_limits, search_reasons
from whycheck.explaining.reasons.settings import CodesSettings, ReasonsSettings
from whycheck.explaining.reasons.wording import moves
from whycheck.tables.table import Table

_STANDARD_ERRORS, _ROUNDING = 2, 1e-9
"""A reason's value is above so many of its errors, and above this share of the row's values."""


class _Code(NamedTuple):
    name: Any
    attributes: list[int]
    text: str | None = None


def find_reason_codes(
    request: Request,
    codes: Mapping[Any, Any] | None,
    settings: CodesSettings,
    of_values: ExplainSettings,
    progress: Report | None,
) -> tuple[pd.DataFrame, list[str]]:
    """Return a line for each reason of each row, and the notices."""
    user, frame = request.prepared.checked.user, request.frame
    players = sorted(_checked_codes(codes, user.table), key=lambda code: str(code.name))
    searching = ReasonsSettings(**vars(settings), find=["changes"], alternatives=0)
    toward = check_limits(request, searching)
    is_in = np.array(
        [np.isin(range(len(user.table.attributes)), code.attributes) for code in players]
    )
    firsts = is_in.argmax(axis=1)
    found, columns = team_values(
        request, firsts[is_in.argmax(axis=0)], settings.near, of_values, progress
    )

    values = found.values[:, columns[firsts]]
    errors = np.zeros(values.shape) if found.errors is None else found.errors[:, columns[firsts]]
    sizes = abs(values).sum(axis=1, keepdims=True)
    is_asked = found.predicted != toward
    is_clear = values > np.maximum(_STANDARD_ERRORS * errors, _ROUNDING * sizes)
    is_reason = is_clear & is_asked[:, None]
    # Values that differ only by rounding go by their codes' names.
    shares = np.where(is_reason, values / np.where(is_reason, sizes, 1), 0).round(12)
    order = np.argsort(-shares, axis=1, kind="stable")[:, : settings.top]
    row, rank = np.take_along_axis(is_reason, order, axis=1).nonzero()
    code, labels = order[row, rank], Labels(user.table, user.outputs, frame.index, frame.columns)

    table: dict[str, Any] = {
        "row": labels.index.to_flat_index()[row],
        "rank": rank + 1,
        "code": pd.Index([each.name for each in players], tupleize_cols=False)[code],
        "value": values[row, code],
    }
    notices = list(found.notices)
    if settings.can_change:
        lines = request._replace(frame=frame.iloc[row])
        table |= _changes(lines, searching, is_in[code], progress)
    table["predicted"] = labels.classes(found.predicted[row])
    table |= {"unit": found.measure, "error": errors[row, code]}
    if any(each.text is not None for each in players):
        texts = [str(each.name) if each.text is None else each.text for each in players]
        table["text"] = pd.array(texts, "string")[code]
    if not found.exact:
        notices.append(f"The values are estimates, so close ranks may be swapped.{found.obstacle}")
    if (is_left := is_asked & ~is_reason.any(axis=1)).any():
        remedy = "" if settings.near else " Compare with the rows `near` (--near) the cut-off."
        notices.append(
            f"No reason is given for {counted(is_left.sum(), 'row')} "
            f"({listed(frame.index[is_left], 5)}), since no code pushes further toward their class "
            f"than it does in the background.{remedy}"
        )
    return pd.DataFrame(table), notices


def _changes(
    lines: Request, settings: ReasonsSettings, free: Mask, progress: Report | None
) -> dict[str, Any]:
    """Search, for each row, the changes among its free attributes."""
    can_change: list[bool | None] = []
    texts: list[str | None] = []
    if len(free):
        found = search_reasons(lines, settings, progress, free)
        for row, answer in zip(found.rows, found.answers, strict=True):
            assert answer.changes is not None
            can_change.append(answer.changes.can_change)
            first = next(iter(answer.changes.options), None)
            texts.append(first and moves(found.labels, row, first.row, first.stretches))
    return {"can_change": pd.array(can_change, "boolean"), "change": pd.array(texts, "string")}


def _checked_codes(codes: Mapping[Any, Any] | None, table: Table) -> list[_Code]:
    """Return the user's codes, and one for each attribute that is in none."""
    if not isinstance(codes, Mapping | None):
        raise InputError('`codes` must give each code its attributes, as in {"History": ["late"]}.')
    found = [_checked_code(name, given, table) for name, given in (codes or {}).items()]
    owners: dict[int, Any] = {}
    for code in found:
        for position in code.attributes:
            if owners.setdefault(position, code) is not code:
                raise InputError(
                    f"`{table.names[position]}` is in the code `{owners[position].name}` and in "
                    f"`{code.name}`. An attribute can be in only one."
                )
    others = [_Code(name, [n]) for n, name in enumerate(table.names) if n not in owners]
    if taken := {str(code.name) for code in found} & {code.name for code in others}:
        raise InputError(
            f"the code `{min(taken)}` has the name of an attribute outside it. Rename it."
        )
    return found + others


def _checked_code(name: Any, given: Any, table: Table) -> _Code:
    called, text = f"the code `{shortened(str(name))}`", None
    if isinstance(given, Mapping):
        if unknown := given.keys() - {"attributes", "text"}:
            key = min(map(str, unknown))
            raise InputError(
                f"{called} has the key `{shortened(key)}`. "
                + suggestion(key, ["attributes", "text"])
            )
        given, text = given.get("attributes", []), given.get("text")
    if not (text is None or (isinstance(text, str) and text.strip())):
        raise InputError(f"the `text` of {called} must be text, in quotes, and not blank.")
    known = {name: [name] for name in table.columns} | {a.name: a.columns for a in table.attributes}
    named = sorted(given, key=str) if isinstance(given, set) else one_or_many(given)
    if unnamed := [column for column in map(str, named) if column not in known]:
        raise InputError(
            f"{called} names `{shortened(unnamed[0])}`, which is not a column of the model. "
            + suggestion(unnamed[0], dict.fromkeys([*table.names, *known]))
        )
    columns = {column for each in named for column in known[str(each)]}
    if not columns:
        raise InputError(f"{called} has no attributes. List its columns, or leave it out.")
    attributes = [n for n, each in enumerate(table.attributes) if columns & {*each.columns}]
    for attribute in (table.attributes[n] for n in attributes):
        if not columns.issuperset(attribute.columns):
            raise InputError(
                f"{called} has only a part of the group `{attribute.name}`. Name the group."
            )
    return _Code(name, attributes, text)
