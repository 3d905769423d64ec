"""Checks that a third party's explainer keeps the conventions that scores rely on."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices
from whycheck._errors import InputError, NotSupported
from whycheck._progress import show_progress
from whycheck.explainers.base import AttributionMethod, Attributions
from whycheck.explainers.registry import resolve_explainers
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.metrics.ranking import require_finite
from whycheck.models.network import Network, NetworkModel
from whycheck.plugins.calls import describe_failure
from whycheck.plugins.host import preserve_global_state
from whycheck.shapley.pairs import pair_place
from whycheck.tables.encoding import signed_encoding
from whycheck.tables.table import Table

_ROWS = np.arange(0, 48, 5)
_CAUSE, _LAST, _COLOUR = 1, 3, 4


class _Doubt(Exception):
    """A fair explainer may do this, but its author should know."""


def _case_of(network: Network, rows: Indices) -> Case:
    flags = pd.DataFrame(product([0, 1], repeat=4), columns=["before", "cause", "after", "last"])
    frame = flags.merge(pd.DataFrame(np.eye(3), columns=["red", "green", "blue"]), how="cross")
    table = Table.from_frame(frame, {"colour": ["red", "green", "blue"]})
    model = NetworkModel.of(network, signed_encoding(table, table.codes))
    codes = table.codes[rows]
    return Case(Queries(model), table.attributes, codes, model.decide(codes), table.codes, seed=0)


def _case(rows: Indices = _ROWS, classes: int = 2) -> Case:
    """Build a network that reads only `cause` for two classes, or only `colour` for three."""
    reads = np.zeros((7, classes))
    if classes == 2:
        reads[_CAUSE] = -1, 1
    else:
        reads[_COLOUR:] = np.eye(3)
    # The ReLUs stay on, so every method has the same right answer.
    biases = np.full(classes, 2.0), np.full(classes, -2.0)
    return _case_of(Network((reads, np.eye(classes)), biases), rows)


def _xor_case() -> Case:
    """Build a network that computes `cause xor last`."""
    reads = np.zeros((7, 2))
    reads[[_CAUSE, _LAST]] = [[1, -1], [-1, 1]]
    onward = np.array([[-1.0, 1], [-1, 1]])
    return _case_of(Network((reads, onward), (np.zeros(2), np.array([1.0, -1]))), _ROWS)


def _explained(explainer: AttributionMethod, case: Case) -> Attributions:
    return explainer.explain(case, np.random.default_rng(0))


def _numbers(explainer: AttributionMethod, case: Case) -> Floats:
    """Return all that it gives for each row. A set's members have the value 1."""
    found = _explained(explainer, case)
    return require_finite(np.hstack([v for v in (found.values, found.pairs) if v is not None]))


def _require_first(explainer: AttributionMethod, case: Case, cause: int) -> None:
    values = require_finite(_explained(explainer, case).values)
    wrong = values[:, cause] <= np.delete(values, cause, axis=1).max(axis=1)
    if wrong.any():
        hint = ""
        if (values[wrong, cause] < 0).all():
            hint = "; larger must mean more support for the row's `target`"
        raise ValueError(
            f"the only attribute that the model reads is not first in {wrong.sum()} of "
            f"{len(wrong)} rows{hint}"
        )


def _pairs(explainer: AttributionMethod, case: Case) -> Floats:
    if (pairs := _explained(explainer, case).pairs) is None:
        raise ValueError("it returns values for pairs in some calls, and not in others")
    return require_finite(pairs)


def _require_pair_first(explainer: AttributionMethod) -> None:
    case = _xor_case()
    sizes, pair = np.abs(_pairs(explainer, case)), pair_place(_CAUSE, _LAST, len(case.attributes))
    if (wrong := sizes[:, pair] <= np.delete(sizes, pair, axis=1).max(axis=1)).any():
        raise ValueError(
            f"for a model of `cause xor last`, that pair is not the largest in {wrong.sum()} of "
            f"{len(wrong)} rows"
        )


def _require_set(explainer: AttributionMethod, case: Case, causes: list[int]) -> None:
    if (sets := _explained(explainer, case).sets) is None:
        raise ValueError("it returns sets in some calls, and not in others")
    needed = " and ".join(f"`{case.attributes[each].name}`" for each in causes)
    if lacking := (~sets[:, causes]).any(axis=1).sum():
        raise ValueError(
            f"the class depends on {needed}, so the set is not sufficient in {lacking} of "
            f"{len(sets)} rows"
        )
    if spare := np.delete(sets, causes, axis=1).any(axis=1).sum():
        raise _Doubt(
            f"the model reads only {needed}, so the set is not minimal in {spare} of "
            f"{len(sets)} rows"
        )


def _require_repeatable(explainer: AttributionMethod) -> None:
    if not np.allclose(_numbers(explainer, _case()), _numbers(explainer, _case())):
        raise ValueError("two calls differ; draw from `rng` or `seed`, and keep no state")


def _require_independent_rows(explainer: AttributionMethod) -> None:
    among_all, among_some = _numbers(explainer, _case()), _numbers(explainer, _case(_ROWS[:2:-1]))
    if not np.allclose(among_all[:2:-1], among_some):
        raise _Doubt("a row's values change with the rows that are explained beside it")


def _require_picklable(explainer: AttributionMethod) -> None:
    try:
        cloudpickle.loads(cloudpickle.dumps(explainer))
    except Exception as error:
        raise _Doubt(f"it will run on one core, with no time limit ({error})") from None


def _checks(explainer: AttributionMethod) -> Iterator[tuple[str, Callable[[], object]]]:
    """Give the name and the function of each check that applies to what the explainer returns."""
    returned = Attributions(np.zeros((0, 0)))
    # Whatever goes wrong here, the first check meets it again and reports it.
    with suppress(Exception, SystemExit):
        returned = _explained(explainer, _case())
    ranks_attributes = returned.has_values and returned.sets is None
    if ranks_attributes:
        yield "gives a finite value for each attribute", lambda: _numbers(explainer, _case())
    if returned.pairs is not None:
        yield "gives a finite value for each pair", lambda: _pairs(explainer, _case())
    yield "explains a single row", lambda: _numbers(explainer, _case(_ROWS[:1]))
    first, as_set = partial(_require_first, explainer), partial(_require_set, explainer)
    if ranks_attributes:
        yield "puts the only cause first for either class", lambda: first(_case(), _CAUSE)
        yield "handles three classes and a one hot group", lambda: first(_case(classes=3), _COLOUR)
    if returned.pairs is not None:
        yield "puts the only interacting pair first", lambda: _require_pair_first(explainer)
    if returned.sets is not None:
        of_three = partial(as_set, _case(classes=3), [_COLOUR])
        yield "gives the only cause as its set", lambda: as_set(_case(), [_CAUSE])
        yield "gives a one hot group as its set among three classes", of_three
        yield "gives both inputs of an xor as its set", lambda: as_set(_xor_case(), [_CAUSE, _LAST])
    yield "repeats under the same seed", lambda: _require_repeatable(explainer)
    yield "does not depend on the other rows", lambda: _require_independent_rows(explainer)
    yield "can be sent to other processes", lambda: _require_picklable(explainer)


@preserve_global_state
@show_progress("Checking")
def check_explainer(explainer: Any, *, strict: bool = True) -> pd.DataFrame:
    """Try an explainer on small networks whose right answer is beyond doubt.

    It catches wrong signs, shapes and seeding. Values for pairs must put the pair of an XOR first.
    A set fails if it is not sufficient, and gets a warning if it is not minimal.

    Args:
        explainer: A function `f(model, rows)`, or the name of one explainer.
        strict: Whether a failure raises an AssertionError, as by default, so one call makes a test.

    Returns:
        A DataFrame of each `check`, its `status` (`ok`, `warning`, `skipped` or `failed`) and a
        `note`.

    Example:
        >>> def mine(model, rows, target):
        ...     return rows * model.gradient(rows, target)
        >>> "failed" in set(wc.check_explainer(mine, strict=False)["status"])
        False
    """
    named = resolve_explainers([explainer])
    if len(named) > 1:
        raise InputError(f"name one explainer, not {len(named)}.")
    records = []
    for name, check in _checks(named[0]):
        status, note = "ok", ""
        try:
            check()
        except (NotSupported, _Doubt) as reason:
            status, note = "warning" if isinstance(reason, _Doubt) else "skipped", str(reason)
        except (Exception, SystemExit) as error:
            status, note = "failed", describe_failure(error)
        records.append((name, status, note))
    if all(status == "skipped" for _, status, _ in records[:-1]):
        records[0] = (records[0][0], "failed", f"it declined every case: {records[0][2]}")
    failures = [f"\n- {check}: {note}" for check, status, note in records if status == "failed"]
    if strict and failures:
        raise AssertionError(f"`{named[0].label}` fails these checks:{''.join(failures)}")
    return pd.DataFrame(records, columns=["check", "status", "note"])
