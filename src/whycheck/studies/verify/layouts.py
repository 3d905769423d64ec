"""The ways in which stored numbers can be read as rows x classes x attributes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck._errors import InputError, counted, listed, suggestion
from whycheck.metrics.stored import rounding_errors
from whycheck.models.columns import Columns, as_numbers
from whycheck.parsing.user_model import UserModel
from whycheck.reading.stored_values import StoredValues

_AFFIX = re.compile(r"^shap([ _.]values?)?[ _.]|[ _.]shap([ _.]values?)?$", re.I)
_JOINS = "_="
_NO_ATTRIBUTE = -1
_STANDARD_ERRORS = 4
_GROUP = (
    "If the values were summed over one-hot columns, name each attribute's columns with `groups=` "
    "or --group."
)


@dataclass(frozen=True, eq=False)
class Layout:
    """One reading of the stored numbers. It has one class, or all the model's."""

    text: str
    values: Floats
    """Rows x classes x attributes."""
    rounding: Floats
    """The root of the sum of squares of the largest rounding errors behind each value."""
    sums: Floats
    """Rows x classes, less the base value."""
    sum_rounding: Floats
    """How far rounding may have moved each sum."""
    base: Floats | None
    """Rows x classes."""
    is_absent: Mask
    """The attributes that have no column, and count as 0."""


class _Arrangement(NamedTuple):
    text: str
    owners: Indices
    """The attribute of each column."""


class ColumnOwners:
    """Finds the attribute behind each stored column, by its name or by its position."""

    def __init__(self, user: UserModel) -> None:
        self.user, self.table = user, user.table

    def by_name(self, names: list[str]) -> dict[str, int]:
        """Return the owner of each name that has one."""
        if self.are_for_one_class(names):
            return self._plainly(names)
        return {name: owner for each in self.by_class(names) for name, owner in each.items()}

    def by_class(self, names: list[str]) -> list[dict[str, int]]:
        """List each class's owners of names such as `age_yes`, if every attribute has them."""
        classes = self.user.outputs.classes if self.user.outputs.has_classes else ()
        endings = [f"_{each}" for each in classes]
        free = [name for name in names if self._whole(name) is None]
        stems = [[name.removesuffix(end) for name in free if name.endswith(end)] for end in endings]
        shared = set.intersection(*map(set, stems)) if stems else set()
        owners = self._plainly(sorted(shared))
        if not set(owners.values()) >= set(range(len(self.table.attributes))):
            return []
        return [{stem + end: owner for stem, owner in owners.items()} for end in endings]

    def are_for_one_class(self, names: list[str]) -> bool:
        """False if the names end in classes, unless they may all be one-hot columns as well."""
        by_class = self.by_class(names)
        return not by_class or by_class[0].keys() <= self._plainly(names).keys()

    def _plainly(self, names: list[str]) -> dict[str, int]:
        """Match names without classes. Beside `shap_age`, a plain `age` is the data."""
        marked = {name: _AFFIX.sub("", name) for name in names if self._whole(name) is None}
        found = self._matched({name: bare for name, bare in marked.items() if bare != name})
        return found or self._matched({name: name for name in names})

    def add_up_inputs(self, values: Floats) -> Floats:
        """Add up by attribute the last axis, which has the columns that the estimator takes."""
        owners = self._encoded[1] if self._encoded else next(self.by_position()).owners
        return _by_attribute(values, owners, len(self.table.attributes))

    def by_position(self) -> Iterator[_Arrangement]:
        """Yield the orders of columns that a model's explainer may have kept."""
        own = self.user.owners
        yield _Arrangement("the model's columns", own)
        yield _Arrangement("attributes", pd.unique(own))
        if self._encoded:
            yield _Arrangement("the Pipeline's encoded columns", self._encoded[1])
            return
        # As `get_dummies` does, which puts the numbers first.
        levels = [each.levels for each in self.table.attributes]
        texts = {n: levels[n].select_dtypes(["object", "string", "category"]) for n in own}
        numbers = [n for n in own if texts[n].empty]
        counts = [
            (n, len(column.cat.categories) if column.dtype == "category" else column.count())
            for n, frame in texts.items()
            for _, column in frame.items()
        ]
        for dropped in (0, 1):
            dummies = [n for n, count in counts for _ in range(count - dropped)]
            yield _Arrangement("one-hot columns", np.array([*numbers, *dummies], dtype=np.int64))

    def _matched(self, bare_names: dict[str, str]) -> dict[str, int]:
        encoded = dict(zip(*self._encoded, strict=False)) if self._encoded else {}
        found = {name: int(encoded[bare]) for name, bare in bare_names.items() if bare in encoded}
        if len(found) == len(encoded) > 0:
            return found
        wholes = {name: self._whole(bare) for name, bare in bare_names.items()}
        found = {name: owner for name, owner in wholes.items() if owner is not None}
        whole = set(found.values())
        for name, bare in bare_names.items():
            owner = int(encoded[bare]) if bare in encoded else self._of_one_hot(bare)
            if name not in found and owner is not None and owner not in whole:
                found[name] = owner
        return found

    def _whole(self, name: str) -> int | None:
        """Find the attribute that has this name, or a column of this name."""
        spellings = (name, _key(name), _key(name.partition("__")[2]))
        return next((self._names[each] for each in spellings if each in self._names), None)

    def _of_one_hot(self, name: str) -> int | None:
        """Find the attribute with the longest name that starts this: `sex` for `sex_Male`."""
        for key in (_key(name), _key(name.partition("__")[2])):
            for end in reversed(range(len(key))):
                owner = self._names.get(key[:end]) if key[end] in _JOINS else None
                if owner is not None and not self.table.attributes[owner].numeric:
                    return owner
        return None

    @cached_property
    def _names(self) -> dict[str, int]:
        exact = dict(zip(self.table.columns, self.table.owners.tolist(), strict=True))
        exact |= {name: position for position, name in enumerate(self.table.names)}
        return {_key(name): owner for name, owner in exact.items()} | exact

    @cached_property
    def _encoded(self) -> tuple[list[str], Indices] | None:
        """The names, if any, and the owners of the columns that a Pipeline's last step takes."""
        steps = self.user.steps
        if not steps.transformers or steps.mixing:
            return None

        def numbers(rows: Codes) -> Floats:
            return as_numbers(steps.transform(self.user.frame(rows)))

        names: list[str] = []
        with suppress(AttributeError, TypeError, ValueError):
            names = list(map(str, steps.transformers[-1].get_feature_names_out()))
        try:
            width = numbers(self.table.codes[:1]).shape[1]
            traced = list(Columns(numbers, self.table.sizes).traced(np.arange(width)))
        except Exception:
            # Such as text for CatBoost. Its columns may still go by their names.
            traced = [(n, _NO_ATTRIBUTE, np.zeros(1)) for n in range(len(names))]
        owners = np.array([owner for _, owner, _ in traced], dtype=np.int64)
        for column, _, values in traced:
            # A level that these rows lack never moves, yet may have a value.
            if len(np.unique(values)) == 1:
                name = names[column] if names else ""
                known = (self._whole(name), self._of_one_hot(name), _NO_ATTRIBUTE)
                owners[column] = next(each for each in known if each is not None)
        return (names, owners) if len(owners) else None


def _key(name: str) -> str:
    """A name as it is matched. numpy puts `# ` before a header, and LightGBM replaces spaces."""
    return name.casefold().removeprefix("# ").replace(" ", "_")


def layouts_of(stored: StoredValues, columns: ColumnOwners, rows: int) -> list[Layout]:
    """List every reading that fits the shape. Where there are several, the values must decide."""
    outputs, width = columns.user.outputs, len(columns.table.attributes)
    classes, layouts = len(outputs.classes) if outputs.has_classes else 1, []
    if stored.names is None:
        distinct = {order.owners.tobytes(): order for order in [*columns.by_position()][::-1]}
        arrangements = list(distinct.values())[::-1]
    else:
        names, by_class = [*stored.names, *stored.unused], columns.by_class(stored.names)
        places = [[*map(stored.names.index, of_class)] for of_class in by_class]
        if places and stored.values.shape == (rows, np.size(places)):
            # There is a column for each attribute and class.
            arrangement = _Arrangement("columns by name", np.array([*by_class[0].values()]))
            layouts = [_layout(stored, stored.values[:, places], arrangement, width)]
            if not columns.are_for_one_class(names):
                return layouts
        owners = columns.by_name(names)
        arrangements = [_Arrangement("columns by name", np.array([*map(owners.get, stored.names)]))]
    layouts[:0] = [
        _layout(stored, cube, arrangement, width, base_column)
        for cube in _cubes(stored, rows, classes)
        for arrangement in arrangements
        for base_column in _base_columns(stored, cube, len(arrangement.owners), classes)
    ]
    if not layouts:
        raise _misfit(stored, arrangements, rows, classes)
    return layouts


def _cubes(stored: StoredValues, rows: int, classes: int) -> Iterator[Floats]:
    """Yield the values as rows x classes x columns, in each order of axes that libraries use."""
    values = stored.values
    if values.ndim == 3:
        orders = [(0, 2, 1)] if stored.names else [(0, 2, 1), (0, 1, 2), (1, 0, 2)]
        cubes = [values.transpose(order) for order in orders]
    else:
        cubes = [values[:, None]]
        if classes > 1 and not stored.names and values.shape[1] % classes == 0:
            # LightGBM puts the classes side by side. Flattening shap's array interleaves them.
            cubes.append(values.reshape(len(values), classes, -1))
            cubes.append(values.reshape(len(values), -1, classes).transpose(0, 2, 1))
    return (each for each in cubes if len(each) == rows and each.shape[1] in (1, classes))


def _base_columns(stored: StoredValues, cube: Floats, owned: int, classes: int) -> list[int | None]:
    """List where a base value may lie among the columns. Nothing fits if the list is empty."""
    spare = cube.shape[2] - owned
    if spare != 1 or stored.names:
        return [] if spare else [None]
    is_first_level = len(np.unique(cube[:, :, 0].astype(np.float32))) <= classes
    return [-1, 0] if is_first_level else [-1]


def _by_attribute(numbers: Floats, owners: Indices, width: int) -> Floats:
    owned = np.flatnonzero(owners != _NO_ATTRIBUTE)
    membership = csr_array((np.ones(len(owned)), (owned, owners[owned])), (len(owners), width))
    sums = numbers.reshape(-1, numbers.shape[-1]) @ membership
    return np.asarray(sums).reshape(*numbers.shape[:-1], width)


def _layout(
    stored: StoredValues,
    cube: Floats,
    arrangement: _Arrangement,
    width: int,
    base_column: int | None = None,
) -> Layout:
    text, owners = arrangement
    by_column, base = cube, _base(stored, cube)
    text = f"{len(owners):,} values a row, for {text}"
    if base_column is not None:
        by_column, base = np.delete(cube, base_column, axis=2), cube[:, :, base_column]
        text = f"{text}, then a base value" if base_column else f"a base value, then {text}"
    if cube.shape[1] > 1:
        text += f", for each of {cube.shape[1]} classes"
    errors = rounding_errors(by_column)
    # Many errors hardly ever all lean one way.
    likely = _STANDARD_ERRORS * np.linalg.norm(errors, axis=2)
    return Layout(
        text,
        _by_attribute(by_column, owners, width),
        np.sqrt(_by_attribute(errors**2, owners, width)),
        by_column.sum(axis=2),
        np.minimum(errors.sum(axis=2), likely),
        base,
        ~np.isin(np.arange(width), owners),
    )


def _base(stored: StoredValues, cube: Floats) -> Floats | None:
    """Return base values that came apart from the values: for all, by class, by row, or by both."""
    if (base := stored.base) is None:
        return None
    rows, classes = cube.shape[:2]
    if base.size == rows * classes:
        return base.reshape(rows, classes)
    if base.size in (1, classes):
        return np.broadcast_to(base.ravel(), (rows, classes))
    raise InputError(
        f"{stored.source} has {counted(base.size, 'base value')}, for {counted(rows, 'row')} and "
        f"{classes} of the model's outputs."
    )


def absent_attributes(stored: StoredValues, columns: ColumnOwners) -> list[str]:
    """List the attributes that named values have no column for. A likely misspelling is refused."""
    if stored.names is None:
        return []
    names, present = columns.table.names, set(columns.by_name(stored.names).values())
    absent = [name for position, name in enumerate(names) if position not in present]
    flags = [each.name for each in columns.table.attributes if len(each.levels) <= 2]
    for column in stored.unused:
        whole = _AFFIX.sub("", column)
        parts = [name for name in flags if name.startswith(tuple(whole + x for x in _JOINS))]
        if parts and set(parts) <= set(absent):
            raise InputError(
                f"{stored.source} has `{column}`, but the model takes {listed(parts)}. {_GROUP} "
                f"Here that is --group {whole}={','.join(parts[:3])}{',...' if parts[3:] else ''}"
            )
    classes = "|".join(re.escape(str(name)) for name in columns.user.outputs.classes)
    stems, join = "|".join(map(re.escape, absent)), r"[\W_]+(class[\W_]*)?"
    pattern = re.compile(f"({stems}){join}({classes})|(class[\\W_]*)?({classes}){join}({stems})")
    by_class = next(filter(pattern.fullmatch, stored.unused), "")
    if absent and by_class and columns.user.outputs.has_classes:
        raise InputError(
            f"{stored.source} has columns such as `{by_class}`, which seem to be for one class "
            "each. Give every attribute a column for every class, named as ATTRIBUTE_CLASS. Or "
            "give the columns of one class alone, named as the attributes are."
        )
    if len(absent) == len(names):
        raise InputError(
            f"no column of {stored.source} is named after an attribute. It has "
            f"{listed(stored.unused)}, and the model takes {listed(names)}. Rename them, or "
            "leave the names out to match the columns by position."
        )
    for name in absent:
        if (hint := suggestion(name, stored.unused, "-")) != "-":
            raise InputError(f"{stored.source} has no column for `{name}`. {hint}")
    return absent


def _misfit(
    stored: StoredValues, arrangements: list[_Arrangement], rows: int, classes: int
) -> InputError:
    shape = stored.values.shape
    if rows not in shape[: len(shape) - 1]:
        held = counted(shape[0], "row") if len(shape) == 2 else f"the shape {shape}"
        return InputError(
            f"{stored.source} has {held}, but {counted(rows, 'row')} were given as explained. "
            "Give the rows that the values were made for, in the same order."
        )
    widths = " or ".join(f"{len(each.owners):,} ({each.text})" for each in arrangements)
    more = f", for one class or for all {classes}" if classes > 1 else ""
    is_narrow = shape[1] < min(len(each.owners) for each in arrangements)
    hint = f" {_GROUP}" if is_narrow else ""
    return InputError(
        f"{stored.source} has the shape {shape}, which does not fit the model. A row needs "
        f"{widths} values, and may start or end with a base value{more}.{hint}"
    )
