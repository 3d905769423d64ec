"""LightGBM: its trees, from the text of its model file, and its Booster's columns and files."""

import re
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck._errors import InputError, NotSupported, listed
from whycheck.models.columns import as_numbers
from whycheck.parsing.booster_columns import (
    as_codes,
    category_positions,
    find_levels,
    recorded_categories,
    spelling_of,
    with_categories,
    without_base_values,
)
from whycheck.parsing.libraries import (
    Categories,
    Function,
    Known,
    LinkName,
    ModelFile,
    NativeModel,
    Purpose,
)
from whycheck.parsing.trees import ParsedTrees, Tree, as_members, set_bits

# The parts of a split's `decision_type`.
_ON_A_SET, _MISSING_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_ZERO = float(np.float32(1e-35))
_LINKS: dict[str, LinkName] = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile"), "identity"),
    **dict.fromkeys(("mape", "lambdarank", "rank_xendcg", "custom"), "identity"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exponential"),
    **dict.fromkeys(("binary", "cross_entropy", "multiclassova"), "logistic"),
    "multiclass": "softmax",
}
_FIELDS = """num_leaves num_cat split_feature split_gain threshold decision_type left_child
    right_child leaf_value leaf_weight leaf_count internal_value internal_weight internal_count
    cat_boundaries cat_threshold is_linear shrinkage"""
_LEVELS_COMPARED = 200


def parse_lightgbm(estimator: Any) -> ParsedTrees:
    booster = _booster_of(estimator)
    # scikit-learn's interface hands its settings to every prediction. A Booster does not.
    settings = {} if booster is estimator else estimator.get_params()
    if str(settings.get("pred_early_stop")).lower() not in ("none", "false"):
        raise NotSupported("`pred_early_stop` leaves out some trees for some rows")
    # This stops at the best iteration, as `predict` does.
    head, *texts = booster.model_to_string().partition("\nend of trees")[0].split("\nTree=")
    dumps = [dict(line.split("=", 1) for line in text.split("\n")[1:] if line) for text in texts]
    if any(each.get("is_linear") == "1" for each in dumps):
        raise NotSupported("its leaves hold linear models")
    if unknown := {name for each in dumps for name in each} - set(_FIELDS.split()):
        raise NotSupported(f"its trees have the field `{min(unknown)}`, which is not known")
    groups = booster.num_model_per_iteration()
    line = re.search(r"^objective=(.+)", head, re.MULTILINE)
    objective, *words = line[1].split() if line else ["custom"]
    options = dict(word.partition(":")[::2] for word in words)
    # Another option is `sqrt`, under which the sum is squared.
    link = _LINKS.get(objective) if options.keys() <= {"sigmoid", "num_class"} else None
    scale = float(options.get("sigmoid", 1))
    if "\naverage_output\n" in head:
        scale /= len(dumps) / groups
    trees = [_tree(each, n % groups, scale) for n, each in enumerate(dumps)]
    columns, kinds = (
        np.concatenate([_whole(each, name) for each in dumps])
        for name in ("split_feature", "decision_type")
    )
    takes_zero = kinds & (_ON_A_SET | _ZERO_IS_MISSING) == _ZERO_IS_MISSING
    zero_is_missing = np.isin(np.arange(booster.num_feature()), columns[takes_zero])
    if zero_is_missing[columns[~takes_zero]].any():
        raise NotSupported("only some of its trees take 0 for missing")

    def numbers(inputs: Any) -> Floats:
        found = _as_lightgbm_sees(inputs, booster.pandas_categorical)
        # It drops what is all but 0 from dense rows, and takes sparse ones as they are.
        zeros = found if hasattr(inputs, "toarray") else 0
        return np.where(abs(found) <= _ZERO, np.where(zero_is_missing, np.nan, zeros), found)

    def margins(inputs: Any) -> Floats:
        return np.asarray(scale * booster.predict(inputs, raw_score=True))

    had_gaps = columns[kinds & (_ZERO_IS_MISSING | _NAN_IS_MISSING) > 0]
    return ParsedTrees(
        trees,
        numbers,
        margins,
        link,
        scale,
        takes_numbers=True,
        missing_numbers=(-_ZERO, _ZERO) if zero_is_missing.any() else (),
        complete_columns=frozenset(np.setdiff1d(columns, had_gaps).tolist()),
        categories=partial(recorded_categories, booster, trees),
    )


def _booster_of(estimator: Any) -> Any:
    return getattr(estimator, "booster_", estimator)


def _whole(dump: dict[str, str], name: str) -> Any:
    return np.array(dump.get(name, "").split(), dtype=np.int64)


def _tree(dump: dict[str, str], group: int, scale: float) -> Tree:
    """The splits come first, and then the leaves, which LightGBM numbers from -1 down."""
    leaves, thresholds = (np.array(dump[n].split(), float) for n in ("leaf_value", "threshold"))
    kinds, bounds = _whole(dump, "decision_type"), _whole(dump, "cat_boundaries")
    on_sets, words = kinds & _ON_A_SET > 0, _whole(dump, "cat_threshold")
    # The threshold of a split on a set is the number of its bitset.
    bitsets = np.split(words, bounds[1:])
    sets = {int(n): set_bits(bitsets[int(thresholds[n])]) for n in np.flatnonzero(on_sets)}
    # Where training had no gaps, a gap is read as 0.
    had_gaps = kinds & (_ZERO_IS_MISSING | _NAN_IS_MISSING) > 0
    missing_left = np.where(had_gaps, kinds & _MISSING_LEFT > 0, thresholds >= 0) & ~on_sets
    left, right = (
        np.where(each < 0, len(kinds) + ~each, each)
        for each in (_whole(dump, "left_child"), _whole(dump, "right_child"))
    )
    blank = np.full(len(leaves), -1)
    return Tree(
        np.append(left, blank),
        np.append(right, blank),
        np.append(_whole(dump, "split_feature"), blank),
        np.append(np.where(on_sets, np.nan, thresholds), blank),
        np.append(missing_left, blank < 0),
        np.append(np.zeros(len(kinds)), scale * leaves)[:, None],
        group,
        as_members(sets),
    )


def _as_lightgbm_sees(inputs: Any, categories: list[list[Any]] | None) -> Floats:
    if not isinstance(inputs, pd.DataFrame):
        # It rounds an array of whole numbers to single precision.
        is_whole = isinstance(inputs, np.ndarray) and inputs.dtype.kind in "iu"
        return as_numbers(inputs, np.float32 if is_whole else np.float64)
    by_position = dict(zip(category_positions(inputs), categories or (), strict=False))
    return as_codes(inputs, by_position, np.float64)


class _Model(NativeModel):
    crashes_on_arrow = shap_crosses_splits = True

    def raw_score(self) -> Function:
        return partial(self.model.predict, raw_score=True)

    def contributions(self) -> Function:
        def contribute(inputs: Any) -> Floats:
            values = self.model.predict(inputs, pred_contrib=True)
            # Sparse inputs get a sparse matrix for each class.
            by_class = values if isinstance(values, list) else [values]
            return without_base_values(np.hstack([*map(as_numbers, by_class)]), inputs)

        return contribute


class _Booster(_Model):
    library = "LightGBM"
    unseen_levels = "Such a level counts as missing, as in LightGBM."
    predicts_numbers = True

    def purpose(self) -> Purpose:
        objective = self.model.dump_model(num_iteration=1).get("objective", "custom").split()[0]
        if _LINKS.get(objective) in ("logistic", "softmax"):
            return "probability"
        return "unknown" if objective in ("custom", "cross_entropy_lambda") else "quantity"

    def categories(self, frame: pd.DataFrame) -> Categories:
        """Find the columns of its lists of levels, which come in turn but have no names.

        Its `categorical_feature` lacks the ordered ones, and may add columns of integers.
        """
        lists = [pd.Index(levels) for levels in self.model.pandas_categorical or ()]
        places = category_positions(frame)
        is_as_fitted = len(places) == len(lists) and all(
            frame[frame.columns[place]].cat.categories.isin(levels).any()
            for place, levels in zip(places, lists, strict=True)
        )
        if lists and not is_as_fitted:
            places = _likeliest_places(self.model, frame, lists)
        return dict(zip(places, lists, strict=False))

    def typed(self, frame: pd.DataFrame) -> Mapping[Hashable, "pd.Series[Any]"]:
        return with_categories(frame, self.categories(frame))

    def settings(self) -> Mapping[str, Any]:
        return {"rounds": self.model.current_iteration(), **self.model.params}

    @staticmethod
    def wrote(file: ModelFile) -> bool:
        return file.start.startswith((b"tree\n", b"tree\r\n"))

    @staticmethod
    def load(package: Any, file: ModelFile) -> Any:
        text = file.path.read_text(encoding="utf-8-sig")
        # A model that was itself loaded may write no parameters, but it does write its last line.
        ends_whole = "\nend of trees" in text and "\npandas_categorical:" in text
        if "\nend of parameters" not in text and ("\nparameters:" in text or not ends_whole):
            raise ValueError("it is cut short")
        # With these sizes it parses in threads, where any error, even a changed line end, is fatal.
        return package.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))


def _likeliest_places(booster: Any, frame: pd.DataFrame, lists: list["pd.Index[Any]"]) -> list[int]:
    """Find the column of each list of levels. Refuse if another would fit as well."""
    fits = _fits(booster, frame, lists)
    places, others = _in_order(fits), fits.shape[1] - 1 - _in_order(fits[::-1, ::-1])[::-1]
    for levels, place, other in zip(lists, places, others, strict=True):
        # Levels 0, 1, 2, ... are their own codes, whichever column they belong to.
        if place != other and levels.tolist() != list(range(len(levels))):
            raise InputError(
                f"the model has the categories {listed(levels, 5)}, but does not say whether "
                f"they are those of `{frame.columns[place]}` or `{frame.columns[other]}`. "
                "In Python, pass a DataFrame with the dtypes that it was fitted on."
            )
    return list(places.tolist())


def _fits(booster: Any, frame: pd.DataFrame, lists: list["pd.Index[Any]"]) -> Floats:
    """Score, as lists x columns, how much speaks for that list being that column's levels."""
    ranges = booster.dump_model(num_iteration=1)["feature_infos"]
    fits = np.zeros((len(lists), frame.shape[1]))
    for position, name in enumerate(booster.feature_name()):
        # A column that was constant in training has no range.
        seen = ranges.get(name, {"min_value": 0, "max_value": 0, "values": []})
        if seen["min_value"] < -1 or seen["max_value"] % 1:
            fits[:, position] = -np.inf
            continue
        values = frame.iloc[:, position].dropna().unique().tolist()[:_LEVELS_COMPARED]
        is_text = any(isinstance(spelling_of(value), str) for value in values)
        for row, levels in enumerate(lists):
            if seen["max_value"] >= max(len(levels), 1):
                fits[row, position] = -np.inf
                continue
            share = np.mean(np.array(find_levels(values, levels)) >= 0) if values else 0
            # Values that the model never saw as numbers must have reached it as codes.
            needs_codes = is_text or any(spelling_of(value) > seen["max_value"] for value in values)
            fits[row, position] = share * (1 + needs_codes) + bool(seen["values"]) / 2
    return fits


def _in_order(fits: Floats) -> Any:
    """Pick a rising column for each row, with the best total; the first, on a tie."""
    totals = np.zeros((len(fits) + 1, fits.shape[1] + 1))
    totals[1:, 0] = -np.inf
    for row, fit in enumerate(fits):
        totals[row + 1, 1:] = np.maximum.accumulate((totals[row, :-1] + fit).round(9))
    places = [fits.shape[1]]
    for total in totals[:0:-1]:
        places.append(int(total[: places[-1] + 1].argmax()) - 1)
    return np.array(places[:0:-1])


_CLASSES = "Booster LGBMClassifier LGBMModel LGBMRanker LGBMRegressor"
KNOWN = (Known("lightgbm", "lightgbm", _CLASSES, None, parse=parse_lightgbm, booster=_booster_of),)
NATIVE = {"lightgbm.Booster": _Booster, "lightgbm.LGBMModel": _Model}
