"""The classes and settings of other libraries whose predictions whycheck understands.

A proof rests on this list, because trying rows cannot clear anything else: a subclass or a new
setting may touch one row in a million. Add a name only after reading how its library predicts.
"""

import inspect
from functools import cache
from typing import Any, Literal, NamedTuple

Role = Literal[
    "forest",
    "boosting",
    "histograms",
    "linear",
    "lightgbm",
    "xgboost",
    "catboost",
    "perceptron",
    "pipeline",
    "search",
    "frozen",
    "threshold",
    "union",
    "column transformer",
    "function transformer",
    "columnwise",
    "category encoder",
]


class _Known(NamedTuple):
    role: Role
    library: str
    classes: str
    settings: str | None
    """Those that only shape training, or that the role's reader heeds.

    None for a library whose model file, which is what is read, settles every prediction.
    """


_TREE_SETTINGS = """ccp_alpha criterion max_depth max_features max_leaf_nodes min_impurity_decrease
    min_samples_leaf min_samples_split min_weight_fraction_leaf n_estimators random_state verbose
    warm_start"""
_FOREST_SETTINGS = f"""{_TREE_SETTINGS} bootstrap class_weight max_samples monotonic_cst n_jobs
    oob_score replacement sampling_strategy splitter"""
_PIPELINE_SETTINGS = "memory steps transform_input verbose"
_KNOWN = (
    _Known(
        "forest",
        "sklearn",
        """DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor
        ExtraTreesClassifier ExtraTreesRegressor RandomForestClassifier RandomForestRegressor""",
        _FOREST_SETTINGS,
    ),
    _Known("forest", "imblearn", "BalancedRandomForestClassifier", _FOREST_SETTINGS),
    _Known(
        "boosting",
        "sklearn",
        "GradientBoostingClassifier GradientBoostingRegressor",
        f"""{_TREE_SETTINGS} alpha init learning_rate loss n_iter_no_change subsample tol
        validation_fraction""",
    ),
    _Known(
        "histograms",
        "sklearn",
        "HistGradientBoostingClassifier HistGradientBoostingRegressor",
        """categorical_features class_weight early_stopping interaction_cst l2_regularization
        learning_rate loss max_bins max_depth max_features max_iter max_leaf_nodes min_samples_leaf
        monotonic_cst n_iter_no_change quantile random_state scoring tol validation_fraction verbose
        warm_start""",
    ),
    _Known(
        "linear",
        "sklearn",
        """ARDRegression BayesianRidge ElasticNet ElasticNetCV GammaRegressor HuberRegressor Lars
        LarsCV Lasso LassoCV LassoLars LassoLarsCV LassoLarsIC LinearDiscriminantAnalysis
        LinearRegression LinearSVC LinearSVR LogisticRegression LogisticRegressionCV
        OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV PassiveAggressiveClassifier
        PassiveAggressiveRegressor Perceptron PoissonRegressor QuantileRegressor Ridge RidgeCV
        RidgeClassifier RidgeClassifierCV SGDClassifier SGDRegressor TheilSenRegressor
        TweedieRegressor""",
        """C Cs alpha alpha_1 alpha_2 alpha_init alpha_per_target alphas average class_weight
        compute_score copy copy_X covariance_estimator criterion cv dual early_stopping eps epsilon
        eta0 fit_intercept fit_path gcv_mode intercept_scaling jitter l1_ratio l1_ratios lambda_1
        lambda_2 lambda_init learning_rate link loss max_iter max_n_alphas max_subpopulation
        multi_class n_alphas n_components n_iter_no_change n_jobs n_nonzero_coefs n_subsamples
        noise_variance penalty positive power power_t precompute priors quantile random_state refit
        scoring selection shrinkage shuffle solver solver_options store_covariance store_cv_results
        store_cv_values threshold_lambda tol use_legacy_attributes validation_fraction verbose
        warm_start""",
    ),
    _Known(
        "lightgbm", "lightgbm", "Booster LGBMClassifier LGBMModel LGBMRanker LGBMRegressor", None
    ),
    _Known(
        "xgboost",
        "xgboost",
        "Booster XGBClassifier XGBModel XGBRanker XGBRegressor XGBRFClassifier XGBRFRegressor",
        None,
    ),
    _Known(
        "catboost", "catboost", "CatBoost CatBoostClassifier CatBoostRanker CatBoostRegressor", None
    ),
    _Known(
        "perceptron",
        "sklearn",
        "MLPClassifier",
        """activation alpha batch_size beta_1 beta_2 early_stopping epsilon hidden_layer_sizes
        learning_rate learning_rate_init max_fun max_iter momentum n_iter_no_change
        nesterovs_momentum power_t random_state shuffle solver tol validation_fraction verbose
        warm_start""",
    ),
    _Known("pipeline", "sklearn", "Pipeline", _PIPELINE_SETTINGS),
    _Known("pipeline", "imblearn", "Pipeline", _PIPELINE_SETTINGS),
    _Known(
        "search",
        "sklearn",
        "GridSearchCV HalvingGridSearchCV HalvingRandomSearchCV RandomizedSearchCV",
        """aggressive_elimination cv error_score estimator factor max_resources min_resources
        n_candidates n_iter n_jobs param_distributions param_grid pre_dispatch random_state refit
        resource return_train_score scoring verbose""",
    ),
    _Known("frozen", "sklearn", "FrozenEstimator", "estimator"),
    _Known(
        "threshold",
        "sklearn",
        "FixedThresholdClassifier TunedThresholdClassifierCV",
        """cv estimator n_jobs pos_label random_state refit response_method scoring store_cv_results
        threshold thresholds""",
    ),
    _Known(
        "union",
        "sklearn",
        "FeatureUnion",
        "n_jobs transformer_list transformer_weights verbose verbose_feature_names_out",
    ),
    _Known(
        "column transformer",
        "sklearn",
        "ColumnTransformer",
        """force_int_remainder_cols n_jobs remainder sparse_threshold transformer_weights
        transformers verbose verbose_feature_names_out""",
    ),
    _Known(
        "function transformer",
        "sklearn",
        "FunctionTransformer",
        """accept_sparse check_inverse feature_names_out func inv_kw_args inverse_func kw_args
        validate""",
    ),
    _Known(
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
    ),
    _Known(
        "columnwise",
        "sklearn",
        """GenericUnivariateSelect RFE RFECV SelectFdr SelectFpr SelectFromModel SelectFwe
        SelectKBest SelectPercentile SequentialFeatureSelector VarianceThreshold""",
        """alpha cv direction estimator importance_getter k max_features min_features_to_select mode
        n_features_to_select n_jobs norm_order param percentile prefit score_func scoring step
        threshold tol verbose""",
    ),
    # Left out: `composite_cols`, which joins columns, and the hashing encoder, which sums them.
    _Known(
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
    ),
)
_BY_NAME = {f"{known.library}.{name}": known for known in _KNOWN for name in known.classes.split()}


def role_of(part: Any) -> Role | None:
    """Return what a model or one of its steps is, or None if anything about it is unknown."""
    known = _BY_NAME.get(_class_name(type(part)))
    return None if known is None or why_unknown(part) else known.role


def why_unknown(part: Any) -> str:
    """Say what about a model or one of its steps is not on the list. Empty if nothing is."""
    kind: type = type(part)
    if _class_name(kind) not in _BY_NAME:
        parents = [parent for parent in kind.__mro__ if _class_name(parent) in _BY_NAME]
        if parents:
            return f"`{kind.__name__}` is a subclass of `{parents[0].__name__}`, and may differ"
        return f"whycheck cannot look inside `{getattr(part, '__name__', kind.__name__)}`"
    if patched := sorted(_methods(kind).intersection(vars(part))):
        return f"its `{kind.__name__}` has a `{patched[0]}` of its own"
    for name, default in unknown_settings(kind).items():
        # By their text, since a setting may be an array or NaN.
        if repr(getattr(part, name, default)) != repr(default):
            return f"its `{kind.__name__}` has the setting `{name}`, which whycheck cannot follow"
    return ""


@cache
def unknown_settings(kind: type) -> dict[str, Any]:
    """Return the defaults of a listed class's unlisted settings, such as a later release adds.

    A setting at its default leaves the class as it was before the setting came.
    """
    if (settings := _BY_NAME[_class_name(kind)].settings) is None:
        return {}
    parameters = inspect.signature(kind).parameters
    return {name: parameters[name].default for name in sorted(parameters.keys() - settings.split())}


def base_names(estimator: Any) -> list[str]:
    """List its class and that class's bases, each as `library.Class`."""
    return [_class_name(kind) for kind in type(estimator).__mro__]


def _class_name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


@cache
def _methods(kind: type) -> frozenset[str]:
    members = (member for parent in kind.__mro__ for member in vars(parent).items())
    # scikit-learn's optional methods are descriptors, which hold their function as `fn`.
    return frozenset(name for name, member in members if callable(getattr(member, "fn", member)))
