"""Runs somebody else's function as an explainer, and reads its values, pairs or sets.

Values for pairs give attributions too, where their form allows. shapiq's larger terms are shared
among their members if its index adds up, and an array gives its diagonal plus half of each pair. A
set holds names of attributes, or names or positions of columns. A Boolean array counts both as sets
and as attributions.
"""

import inspect
import sys
from collections.abc import Callable, Sequence, Set
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats, Indices, Mask
from whycheck._errors import InputError, listed, shortened
from whycheck.explainers.base import Attributions, Traits
from whycheck.games.case import Case
from whycheck.games.view import view_of
from whycheck.plugins.fingerprint import fingerprint_code
from whycheck.plugins.host import seeded_globals
from whycheck.plugins.specs import entry_points_of

OPTIONAL_ARGUMENTS = ("background", "target", "groups", "rng", "seed")
_PAIR_COLUMNS = {"row", "first", "second", "value"}
_FORMS = (
    "Return numbers for rows x columns, or for rows x columns x columns; or a list that has, for "
    "each row, shapiq's result or a `set` of attributes"
)
_ADD_UP = ("k-SII", "STII", "FSII", "Moebius")
"""shapiq's indices that give Shapley values when each term is shared among its members."""


@dataclass(frozen=True, eq=False)
class FunctionExplainer:
    function: Callable[..., Any]
    name: str
    label: str

    @cached_property
    def traits(self) -> Traits:
        output = inspect.signature(self.function).parameters.get("output")
        stated = getattr(self.function, "keywords", {}).get("output", output and output.default)
        return Traits(
            nameable=":" in self.name or self.name in entry_points_of("explainers"),
            stated_output="logit" if isinstance(stated, str) and stated == "logit" else None,
        )

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.function).bind(None, None, **dict.fromkeys(self._wanted()))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"explainer `{self.label}` cannot be called as f(model, rows): {error}. "
                f"After those two it may take, by name: {listed(OPTIONAL_ARGUMENTS)}."
            ) from None

    def fingerprint(self) -> str:
        return fingerprint_code(self.function)

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        had_torch = "torch" in sys.modules
        returned = self._call(case, deepcopy(rng))
        if "torch" in sys.modules and not had_torch:
            # The function imported torch itself, too late for its generator to be seeded.
            case.queries.log.clear()
            returned = self._call(case, rng)
        view, names = view_of(case), [attribute.name for attribute in case.attributes]
        classes = len(case.model.outputs.classes)
        return _as_attributions(
            returned, _Asked(len(case.rows), view._columns, view._owners, names, classes)
        )

    def _call(self, case: Case, rng: np.random.Generator) -> Any:
        view, seed = view_of(case), int(rng.integers(2**31))
        columns = pd.Index(view._columns)
        offered: dict[str, Callable[[], Any]] = {
            "background": lambda: view._frame(case.unweighted),
            "target": case.targets.copy,
            "groups": lambda: {
                attribute.name: list(columns[view._owners == position])
                for position, attribute in enumerate(case.attributes)
            },
            "rng": lambda: rng,
            "seed": lambda: seed,
        }
        arguments = {name: offered[name]() for name in self._wanted()}
        with seeded_globals(seed):
            return self.function(view, view._frame(case.rows), **arguments)

    def _wanted(self) -> list[str]:
        """The optional arguments that the function names, less those the user has bound."""
        parameters = list(inspect.signature(self.function).parameters.values())
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        first_two = {parameter.name for parameter in parameters[:2] if parameter.kind < 2}
        named = {parameter.name for parameter in parameters}
        taken = {*getattr(self.function, "keywords", ()), *first_two}
        return [n for n in OPTIONAL_ARGUMENTS if (takes_any or n in named) and n not in taken]


@dataclass(frozen=True, eq=False)
class _Asked:
    """What the function was asked to explain."""

    rows: int
    columns: list[Any]
    owners: Indices
    """Each column's attribute. An attribute's columns need not be adjacent."""
    attributes: list[str]
    classes: int

    @cached_property
    def _owner_of(self) -> dict[Any, int]:
        of_attributes = {name: place for place, name in enumerate(self.attributes)}
        return of_attributes | dict(zip(self.columns, self.owners.tolist(), strict=True))

    def by_attribute(self, found: Attributions) -> Attributions:
        """Add up a result for columns. One for attributes stays as it is."""
        is_by_column = found.values.shape[1] == len(self.columns)
        return found.by_attribute(self.owners) if is_by_column else found

    def find(self, member: Any) -> int:
        """Return the attribute that a name, or a column's position, stands for."""
        if member in self._owner_of:
            return self._owner_of[member]
        if isinstance(member, Integral) and 0 <= int(member) < len(self.columns):
            return int(self.owners[int(member)])
        raise ValueError(
            f"the explainer returned `{shortened(str(member))}`, which is not an attribute, a "
            f"column or a column's position. The attributes are {listed(self.attributes)}"
        )


def _as_attributions(returned: Any, asked: _Asked) -> Attributions:
    if returned is None:
        raise ValueError("the explainer returned None")
    if hasattr(returned, "detach"):
        returned = returned.detach().cpu()
    if _is_shapiq(returned):
        returned = [returned]
    if isinstance(returned, list | tuple | pd.Series) and len(returned):
        for is_kind, read in ((_is_shapiq, _from_shapiq), (_is_set, _from_sets)):
            if all(map(is_kind, returned)):
                if len(returned) != asked.rows:
                    raise ValueError(
                        f"the explainer returned a list of {len(returned):,}, not one for each of "
                        f"the {asked.rows:,} rows"
                    )
                return read(list(returned), asked)
        returned = [_by_name(result, asked) for result in returned]
    if isinstance(returned, pd.DataFrame):
        if set(returned.columns) >= _PAIR_COLUMNS and not set(asked.columns) >= _PAIR_COLUMNS:
            return _from_pair_table(returned, asked)
        returned = _in_order(returned, asked)
    elif isinstance(getattr(returned, "values", None), np.ndarray):
        returned = returned.values  # As in a shap.Explanation.
    try:
        array = np.asarray(returned)
    except ValueError:
        raise ValueError(f"the explainer returned rows of different lengths. {_FORMS}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"the explainer returned {shortened(repr(returned))}. {_FORMS}")
    return asked.by_attribute(_from_array(array, asked))


def _by_name(result: Any, asked: _Asked) -> Any:
    """One row's Series or square DataFrame in the model's order, if it has the model's names."""
    for order in (asked.columns, asked.attributes):
        if isinstance(result, pd.Series | pd.DataFrame) and all(
            set(labels) == set(order) for labels in result.axes
        ):
            return result.loc[order] if result.ndim == 1 else result.loc[order, order]
    return result


def _in_order(frame: pd.DataFrame, asked: _Asked) -> pd.DataFrame:
    if set(frame.index) == set(range(asked.rows)):
        frame = frame.sort_index()
    for order in (asked.columns, asked.attributes):
        if set(order) == set(frame.columns):
            return frame[order]
    if frame.columns.isin(range(frame.shape[1])).all() and frame.columns.is_unique:
        return frame.sort_index(axis=1)
    raise ValueError(
        f"the explainer returned the columns {listed(frame.columns)}, "
        f"but the model's are {listed(asked.columns)}"
    )


def _from_array(array: Any, asked: _Asked) -> Attributions:
    values = array.astype(np.float64)
    widths = (len(asked.columns), len(asked.attributes))
    if values.shape in [(asked.rows, width, width) for width in widths] and (
        # With as many classes as columns, it could also be each class's attributions.
        values.shape[2] != asked.classes or _is_of_pairs(values)
    ):
        # As in shap, a pair's value is split between its two cells, and a row sums to a value.
        # With nothing on the diagonal, there are values only for pairs.
        has_values = bool(np.diagonal(values, axis1=1, axis2=2).any())
        sums = (values.sum(axis=1) + values.sum(axis=2)) / 2
        return Attributions(sums, pairs=_pairs(values), has_values=has_values)
    if values.shape not in [(asked.rows, width) for width in widths]:
        advice = ""
        if values.shape[1:] == (widths[0] + 1,) * 2:
            advice = ". Leave out the last row and column, which hold the base value"
        elif values.ndim > 2:
            advice = ". Select each row's `target` class"
        raise ValueError(
            f"the explainer returned shape {values.shape}, not {(asked.rows, widths[0])}{advice}"
        )
    return Attributions(values, sets=array if array.dtype == bool else None)


def _is_of_pairs(matrices: Floats) -> bool:
    """Whether each is symmetric, or fills only one of its triangles."""
    gaps = np.abs(matrices - matrices.transpose(0, 2, 1))
    is_symmetric = gaps.max() <= 1e-4 * np.abs(matrices).max()
    return bool(is_symmetric or not np.tril(matrices, -1).any() or not np.triu(matrices, 1).any())


def _pairs(matrices: Floats) -> Floats:
    first, second = np.triu_indices(matrices.shape[1], 1)
    return matrices[:, first, second] + matrices[:, second, first]


def _is_shapiq(result: Any) -> bool:
    return hasattr(result, "dict_values") and hasattr(result, "n_players")


def _from_shapiq(results: Sequence[Any], asked: _Asked) -> Attributions:
    players = results[0].n_players
    for result in results:
        if not players == result.n_players in (len(asked.columns), len(asked.attributes)):
            raise ValueError(
                f"the explainer returned interaction values of {result.n_players} players, "
                f"but the model has {len(asked.columns)} columns"
            )
    values, matrices = np.zeros((asked.rows, players)), np.zeros((asked.rows, players, players))
    for row, result in enumerate(results):
        for members, value in result.dict_values.items():
            if len(members) == 1 or (members and result.index in _ADD_UP):
                values[row, list(members)] += value / len(members)
            if len(members) == 2:
                matrices[row, members[0], members[1]] = value
    if all(result.max_order < 2 for result in results):
        return asked.by_attribute(Attributions(values))
    has_values, note = all(result.min_order < 2 for result in results), ""
    if has_values and (index := results[0].index) not in ("SII", *_ADD_UP):
        note = f"its attributions are only the first-order terms of {index}"
    found = Attributions(values, note, pairs=_pairs(matrices), has_values=has_values)
    return asked.by_attribute(found)


def _from_pair_table(table: pd.DataFrame, asked: _Asked) -> Attributions:
    """As in `Explanation.interactions`. A pair that is left out has the value 0."""
    if not table["row"].isin(range(asked.rows)).all():
        raise ValueError("the explainer's column `row` must hold labels of the index of `rows`")
    count = len(asked.attributes)
    first, second = ([*map(asked.find, table[side])] for side in ("first", "second"))
    matrices = np.zeros((asked.rows, count, count))
    cells = tuple(np.array([table["row"], first, second], dtype=np.int64))
    np.add.at(matrices, cells, table["value"].to_numpy(np.float64))
    return Attributions(np.zeros((asked.rows, count)), pairs=_pairs(matrices), has_values=False)


def _is_set(result: Any) -> bool:
    """A list of numbers is not one, since it may be a row's attributions."""
    if isinstance(result, list | tuple | np.ndarray | pd.Index):
        return np.ndim(result) == 1 and all(isinstance(each, str) for each in result)
    return isinstance(result, Set)


def _from_sets(results: Sequence[Any], asked: _Asked) -> Attributions:
    sets: Mask = np.zeros((asked.rows, len(asked.attributes)), dtype=bool)
    for row, members in enumerate(results):
        sets[row, [*map(asked.find, members)]] = True
    return Attributions(sets.astype(np.float64), sets=sets, has_values=False)
