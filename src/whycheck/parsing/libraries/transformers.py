"""The transformers of scikit-learn and category_encoders that keep columns apart."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from whycheck.parsing.libraries import Known


def _is_elementwise(step: Any) -> bool:
    # A ufunc with a signature works along an axis, and `where` or `out` could bring in other cells.
    is_plain_ufunc = isinstance(step.func, np.ufunc) and step.func.signature is None
    return step.func is None or (is_plain_ufunc and not step.kw_args)


def _fitted_levels(encoder: Any) -> dict[Hashable, Any]:
    """Return the levels that one of category_encoders' was fitted on, by column."""
    mapping = (getattr(encoder, "ordinal_encoder", None) or encoder).mapping
    if not isinstance(mapping, dict):
        # A negative code stands for a gap or a level that training lacked.
        mapping = {entry["col"]: entry["mapping"][entry["mapping"] >= 0] for entry in mapping}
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
    ),
    Known(
        "polynomial", "sklearn", "PolynomialFeatures", "degree include_bias interaction_only order"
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
