"""Keeps the meaning of a model's settings that name classes or columns.

The study numbers the classes from 0, and each encoding makes columns of its own.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sized
from dataclasses import replace
from typing import Any

from whycheck._errors import InputError, listed, shortened
from whycheck.fitting.families import Family
from whycheck.studies.encodings.sample import Sample
from whycheck.tables.encoding import Encoding

_BY_CLASS = {"class_weight", "class_weights", "class_prior", "priors"}
_OF_CLASS_1 = {"scale_pos_weight"}
_CATEGORIES = {"cat_features", "categorical_feature", "categorical_features", "feature_types"}
_BY_COLUMN = {
    "feature_contri",
    "feature_weights",
    "ignored_features",
    "interaction_constraints",
    "interaction_cst",
    "max_bin_by_feature",
    "monotone_constraint",
    "monotone_constraints",
    "monotonic_cst",
}


def with_weighted_class_last(data: Sample, families: list[Family]) -> Sample:
    """Number the classes so that any `scale_pos_weight` weights the class that is meant."""
    if data.positive is None or not any(_given(family, _OF_CLASS_1) for family in families):
        return data
    is_flag = set(data.classes) in ({"0", "1"}, {"False", "True"})
    meant = max(data.classes) if is_flag else data.classes[data.positive]
    if meant == data.classes[1]:
        return data
    return replace(
        data, labels=1 - data.labels, classes=data.classes[::-1], positive=1 - data.positive
    )


def renumbered(family: Family, data: Sample) -> Family:
    """Put the study's numbers for the classes in a family's settings, and drop its categories."""
    changes: dict[str, Any] = dict.fromkeys(_declared_categories(family))
    for setting, given in _given(family, _BY_CLASS).items():
        where = f"`{setting}` of {family.label}"
        if isinstance(given, Mapping):
            weights = dict(sorted(_by_number(given, data, where).items()))
            # CatBoost orders its probabilities as its `class_weights` are.
            if weights != given or setting.endswith("class_weights"):
                changes[setting] = weights
        elif len(given) == len(data.sorted_classes):
            ordered = [given[data.sorted_classes.index(name)] for name in data.classes]
            if ordered != list(given):
                changes[setting] = ordered
    return replace(family, settings={**family.settings, **changes}) if changes else family


def _by_number(weights: Mapping[Any, Any], data: Sample, where: str) -> dict[int, Any]:
    names = {key: _class_name(key) for key in weights}
    if unknown := [name for name in names.values() if name not in data.sorted_classes]:
        # Positions are clear only where the study numbers the classes as a label encoder does.
        if data.classes == data.sorted_classes and set(weights) <= set(range(len(data.classes))):
            return dict(weights)
        raise InputError(
            f"{where} names `{shortened(unknown[0])}`, but the classes of {data.name} are "
            f"{listed(data.sorted_classes)}."
        )
    return {
        data.classes.index(name): weights[key]
        for key, name in names.items()
        if name in data.classes
    }


def _class_name(key: Any) -> str:
    return str(int(key) if isinstance(key, float) and key.is_integer() else key).strip()


def misplaced(family: Family, encoding: Encoding) -> str:
    """Say why a setting would land on other columns under this encoding, if one would."""
    has_moved = any(block.shape[1] != 1 for block in encoding.blocks)
    for setting, given in _given(family, _BY_COLUMN).items():
        if isinstance(given, Mapping) and any(isinstance(key, str) for key in given):
            return f"encoded columns lose their names, so give `{setting}` by position"
        if has_moved:
            return f"`{setting}` goes by the positions of columns, which this encoding changes"
    return ""


def readings(family: Family, data: Sample) -> Iterator[str]:
    """Say how each such setting is read, since a user may have meant another class or column."""
    for setting, given in _given(renumbered(family, data), _BY_CLASS).items():
        by_number = given.items() if isinstance(given, Mapping) else enumerate(given)
        names = dict(enumerate(data.classes))
        shown = [f"{value} for `{names[n]}`" for n, value in by_number if n in names]
        yield f"`{setting}` of {family.label} is {listed(shown)}."
    if data.positive is not None:
        for setting in _given(family, _OF_CLASS_1):
            yield f"`{setting}` of {family.label} weights the class `{data.classes[1]}`."
    for setting in _declared_categories(family):
        yield (
            f"`{setting}` of {family.label} is left out, since the encoding decides that. "
            "Under `native`, the model splits on every category."
        )
    for setting in _given(family, _BY_COLUMN):
        order = listed(attribute.name for attribute in data.table.attributes)
        yield f"`{setting}` of {family.label} counts the attributes in this order: {order}."


def _declared_categories(family: Family) -> list[str]:
    # A step of a Pipeline may be given categories that an earlier step makes.
    return [setting for setting in _given(family, _CATEGORIES) if "__" not in setting]


def _given(family: Family, names: Collection[str]) -> dict[str, Any]:
    """Return the settings of those names that are in use, in the estimator or any step of it."""
    return {
        setting: value
        for setting, value in {**family.prototype.get_params(), **family.settings}.items()
        if setting.rpartition("__")[2] in names and _is_in_use(value)
    }


def _is_in_use(value: Any) -> bool:
    if isinstance(value, str):
        # XGBoost takes "(0,1)", while a word such as "balanced" names nothing.
        return bool(re.search(r"\d", value))
    return len(value) > 0 if isinstance(value, Sized) else value is not None
