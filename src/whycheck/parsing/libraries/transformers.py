"""The transformers of scikit-learn and category_encoders that keep columns apart."""

from collections.abc import Callable, Hashable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from whycheck.models.expressions import Expression, compose, replaced, unknown
from whycheck.parsing.libraries import UNBOUNDED, Bound, Known

_SCALERS: dict[str, Callable[[Any], list[tuple[Any, Any]]]] = {
    "MaxAbsScaler": lambda step: [(np.divide, step.scale_)],
    "MinMaxScaler": lambda step: [(np.multiply, step.scale_), (np.add, step.min_)],
    "RobustScaler": lambda step: [(np.subtract, step.center_), (np.divide, step.scale_)],
    "StandardScaler": lambda step: [
        (np.subtract, step.mean_ if step.with_mean else None),
        (np.divide, step.scale_),
    ],
}
_MONOTONE_STEPS = (*_SCALERS, "Binarizer", "PowerTransformer", "QuantileTransformer")
_MONOTONE_UFUNCS = "arcsinh arctan cbrt ceil exp exp2 expm1 floor rint sign tanh trunc"
_UFUNC_BOUNDS: dict[str, Bound] = {
    **dict.fromkeys(_MONOTONE_UFUNCS.split(), UNBOUNDED),
    **dict.fromkeys(("log", "log2", "log10"), (0, False)),
    "log1p": (-1, False),
    "sqrt": (0, True),
}


def _ufunc_rises_from(step: Any) -> Bound | None:
    name = getattr(step.func, "__name__", "")
    is_numpys = step.func is getattr(np, name, None)
    return _UFUNC_BOUNDS.get(name) if is_numpys and not step.kw_args else None


def _rises_from(step: Any) -> Bound | None:
    name = type(step).__name__
    if name == "PowerTransformer" and step.method == "box-cox":
        return 0, False
    is_ordinal = name == "KBinsDiscretizer" and step.encode == "ordinal"
    return UNBOUNDED if is_ordinal or name in _MONOTONE_STEPS else None


def _express_products(step: Any, columns: list[Expression]) -> list[Expression]:
    factors = ([columns[n] for n in np.repeat(range(len(own)), own)] for own in step.powers_)
    multiply = partial(compose, np.multiply)
    # In its own order, so as to round alike.
    return [reduce(multiply, reversed(own)) if own else unknown() for own in factors]


def _express_columnwise(step: Any, columns: list[Expression]) -> list[Expression]:
    name = type(step).__name__
    if name in _SCALERS and not getattr(step, "clip", False):
        for function, numbers in _SCALERS[name](step):
            if numbers is not None:
                columns = list(map(partial(compose, function), columns, numbers))
        return columns
    if name == "SimpleImputer":
        fills, flagged = step.statistics_, step.indicator_.features_ if step.add_indicator else ()
        is_plain = fills.dtype == float and isinstance(step.missing_values, int | float)
        return [
            replaced(column, step.missing_values, fill) if is_plain else unknown(column)
            for column, fill in zip(columns, fills, strict=True)
            if step.keep_empty_features or not pd.isna(fill)
        ] + [unknown(columns[position]) for position in flagged]
    return list(map(unknown, columns)) if name in _MONOTONE_STEPS else []


def _is_elementwise(step: Any) -> bool:
    # A ufunc with a signature works along an axis, and `where` or `out` could bring in other cells.
    is_plain_ufunc = isinstance(step.func, np.ufunc) and step.func.signature is None
    return step.func is None or (is_plain_ufunc and not step.kw_args)


def _fitted_levels(encoder: Any) -> dict[Hashable, Any]:
    """Return the levels that one of category_encoders' was fitted on, by column."""
    mapping = (getattr(encoder, "ordinal_encoder", None) or encoder).mapping
    if not isinstance(mapping, dict):
        codes = {entry["col"]: entry["mapping"] for entry in mapping}
        # A gap has a negative code if training lacked one.
        mapping = {name: own[(own >= 0) | own.index.notna()] for name, own in codes.items()}
    return {name: levels.index for name, levels in mapping.items()}


KNOWN = (
    Known(
        "union",
        "sklearn",
        "FeatureUnion",
        "n_jobs transformer_list transformer_weights verbose verbose_feature_names_out",
        branches=lambda union: [(step, None) for _, step in union.transformer_list],
    ),
    Known(
        "column transformer",
        "sklearn",
        "ColumnTransformer",
        """force_int_remainder_cols n_jobs remainder sparse_threshold transformer_weights
        transformers verbose verbose_feature_names_out""",
        branches=lambda holder: [(step, columns) for _, step, columns in holder.transformers_],
    ),
    Known(
        "function transformer",
        "sklearn",
        "FunctionTransformer",
        """accept_sparse check_inverse feature_names_out func inv_kw_args inverse_func kw_args
        validate""",
        is_columnwise=_is_elementwise,
        rises_from=_ufunc_rises_from,
    ),
    Known(
        "polynomial",
        "sklearn",
        "PolynomialFeatures",
        "degree include_bias interaction_only order",
        expressions=_express_products,
    ),
    Known(
        "columnwise",
        "sklearn",
        """Binarizer KBinsDiscretizer MaxAbsScaler MinMaxScaler MissingIndicator OneHotEncoder
        OrdinalEncoder PowerTransformer QuantileTransformer RobustScaler SimpleImputer
        SplineTransformer StandardScaler TargetEncoder""",
        """add_indicator categories clip copy cv degree drop dtype encode encoded_missing_value
        error_on_new extrapolation feature_name_combiner feature_range features fill_value
        handle_missing handle_unknown ignore_implicit_zeros include_bias keep_empty_features knots
        max_categories method min_frequency missing_values n_bins n_knots n_quantiles order
        output_distribution quantile_method quantile_range random_state shuffle smooth sparse
        sparse_output standardize strategy subsample target_type threshold unit_variance
        unknown_value with_centering with_mean with_scaling with_std""",
        is_columnwise=lambda step: True,
        rises_from=_rises_from,
        keeps_order_if_sparse=lambda step: getattr(step, "output_distribution", "") != "normal",
        expressions=_express_columnwise,
    ),
    Known(
        "columnwise",
        "sklearn",
        """GenericUnivariateSelect RFE RFECV SelectFdr SelectFpr SelectFromModel SelectFwe
        SelectKBest SelectPercentile SequentialFeatureSelector VarianceThreshold""",
        """alpha cv direction estimator importance_getter k max_features min_features_to_select mode
        n_features_to_select n_jobs norm_order param percentile prefit score_func scoring step
        threshold tol verbose""",
        is_columnwise=lambda step: True,
    ),
    # Left out: `composite_cols`, which joins columns, and the hashing encoder, which sums them.
    Known(
        "category encoder",
        "category_encoders",
        """BackwardDifferenceEncoder BaseNEncoder BinaryEncoder CatBoostEncoder CountEncoder
        GLMMEncoder GrayEncoder HelmertEncoder JamesSteinEncoder LeaveOneOutEncoder MEstimateEncoder
        OneHotEncoder OrdinalEncoder PolynomialEncoder QuantileEncoder RankHotEncoder SumEncoder
        SummaryEncoder TargetEncoder WOEEncoder""",
        """a base binomial_target cols combine_min_nan_groups drop_invariant handle_missing
        handle_unknown hierarchy index_start keep_components m mapping min_group_name min_group_size
        min_samples_leaf model normalize quantile quantiles random_state randomized regularization
        return_df sigma smoothing use_cat_names verbose""",
        is_columnwise=lambda step: True,
        levels=_fitted_levels,
    ),
)
