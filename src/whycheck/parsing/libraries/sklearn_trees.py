"""Reads scikit-learn's trees, forests and both kinds of gradient boosting."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit

from whycheck._arrays import Floats
from whycheck._errors import NotSupported
from whycheck.models.columns import as_numbers
from whycheck.parsing.known import why_unknown
from whycheck.parsing.libraries import Function, Known, LinkName
from whycheck.parsing.libraries.sklearn_native import Estimator
from whycheck.parsing.path_dependent import path_dependent_values
from whycheck.parsing.trees import ParsedTrees, Tree, as_members, set_bits

_LINKS: dict[str, LinkName] = {
    **dict.fromkeys(("squared_error", "absolute_error", "huber", "quantile"), "identity"),
    **dict.fromkeys(("poisson", "gamma"), "exponential"),
    **dict.fromkeys(("log_loss", "exponential"), "logistic"),
}
"""By the loss of either kind of boosting."""


def parse_forest(estimator: Any) -> ParsedTrees:
    """Parse a tree, a forest, or a bagging of trees, which gives each some of the columns."""
    members = getattr(estimator, "estimators_", [estimator])
    if reason := next(filter(None, map(why_unknown, members)), ""):
        raise NotSupported(reason)
    is_classifier = hasattr(estimator, "predict_proba")
    # Of two classes only the second is kept, as the first mirrors it.
    kept = slice(int(is_classifier and len(estimator.classes_) == 2), None)

    def margins(inputs: Any) -> Floats:
        own = (
            estimator.predict_proba(inputs)[:, kept] if is_classifier else estimator.predict(inputs)
        )
        return np.asarray(own)

    trees = []
    for position, member in enumerate(members):
        values = member.tree_.value[:, 0]
        if is_classifier:
            values = values / values.sum(axis=1, keepdims=True)
        tree = parse_tree(member.tree_, values[:, kept] / len(members))
        if chosen := getattr(estimator, "estimators_features_", None):
            tree = replace(tree, column=chosen[position][tree.column.clip(0)])
        trees.append(tree)
    return ParsedTrees(
        trees, partial(as_numbers, dtype=np.float32), margins, "identity", is_single=True
    )


def parse_votes(estimator: Any) -> ParsedTrees:
    """Parse a tree as giving 1 for the class that it predicts, and 0 for the others."""
    parsed, classes = parse_forest(estimator), estimator.classes_
    flags = np.eye(len(classes))[:, -parsed.outputs :]
    return replace(
        parsed,
        trees=[replace(parsed.trees[0], values=flags[estimator.tree_.value[:, 0].argmax(axis=1)])],
        margins=lambda inputs: flags[np.searchsorted(classes, estimator.predict(inputs))],
    )


def parse_boosting(estimator: Any) -> ParsedTrees:
    """Parse the trees, which start from a constant unless the boosting has an `init`."""
    # The exponential loss sums half the log-odds.
    scale = 2 if estimator.loss == "exponential" else 1
    trees = [
        parse_tree(each.tree_, each.tree_.value[:, 0] * (scale * estimator.learning_rate), group)
        for stage in estimator.estimators_
        for group, each in enumerate(stage)
    ]
    own = getattr(estimator, "decision_function", estimator.predict)
    numbers = partial(as_numbers, dtype=np.float32)
    return ParsedTrees(
        trees, numbers, lambda inputs: scale * own(inputs), _link(estimator), scale, is_single=True
    )


def _link(boosting: Any) -> LinkName | None:
    link = _LINKS.get(boosting.loss) if isinstance(boosting.loss, str) else None
    return "softmax" if link == "logistic" and boosting.n_trees_per_iteration_ > 1 else link


def parse_tree(tree: Any, values: Floats, group: int = 0) -> Tree:
    splits = tree.feature, tree.threshold, tree.missing_go_to_left
    cover = tree.weighted_n_node_samples
    return Tree(tree.children_left, tree.children_right, *splits, values, group, cover=cover)


def parse_histograms(estimator: Any) -> ParsedTrees:
    """scikit-learn has no public way to these trees, so a change there leaves a black box."""
    trees = []
    for stage in estimator._predictors:
        for group, predictor in enumerate(stage):
            nodes, bitsets = predictor.nodes, predictor.raw_left_cat_bitsets
            on_sets = np.flatnonzero(nodes["is_categorical"] & ~nodes["is_leaf"].astype(bool))
            sets = {node: set_bits(bitsets[nodes["bitset_idx"][node]]) for node in on_sets}
            tree = Tree(
                np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
                nodes["right"],
                nodes["feature_idx"],
                np.where(nodes["is_categorical"], np.nan, nodes["num_threshold"]),
                nodes["missing_go_to_left"],
                nodes["value"][:, None],
                group,
                as_members(sets),
                nodes["count"],
            )
            trees.append(tree)
    numbers, flags = partial(estimator._preprocess_X, reset=False), estimator.is_categorical_
    return ParsedTrees(
        trees,
        numbers,
        estimator._raw_predict,
        _link(estimator),
        categories=partial(_histogram_categories, estimator),
        # It moves its categorical columns to the front.
        positions=None if flags is None else np.argsort(~flags, kind="stable").tolist(),
    )


def _histogram_categories(estimator: Any, inputs: Any) -> dict[int, list[Any]]:
    if estimator._preprocessor is None:
        return {}
    recorded = estimator._preprocessor.named_transformers_["encoder"].categories_
    positions = np.flatnonzero(estimator.is_categorical_).tolist()
    return dict(zip(positions, map(list, recorded), strict=True))


class _Forest(Estimator):
    """Gives the path-dependent values that shap does, for a tree or an ensemble of them."""

    precision: type = np.float32

    def contributions(self) -> Function | None:
        return lambda rows: path_dependent_values(self.trees(), as_numbers(rows, self.precision))

    def trees(self) -> list[Tree]:
        members = getattr(self.model, "estimators_", [self.model])
        return [parse_tree(member.tree_, member.tree_.value[:, 0]) for member in members]


class _Boosting(_Forest):
    def trees(self) -> list[Tree]:
        return parse_boosting(self.model).trees

    def shap_base_error(self) -> float:
        # Under the exponential loss shap starts from the prior's log-odds, and the model from half.
        model = self.model
        is_halved = not why_unknown(model) and model.loss == "exponential" and model.init is None
        return float(logit(model.init_.class_prior_[1]) / 2) if is_halved else 0


class _Histograms(_Forest):
    precision = np.float64

    def contributions(self) -> Function | None:
        # shap cannot read native categories.
        return super().contributions() if self.model.is_categorical_ is None else None

    def trees(self) -> list[Tree]:
        return parse_histograms(self.model).trees


class _IsolationForest(_Forest):
    def raw_score(self) -> Function:
        """shap explains the mean depth, of which the forest's own score is a power of 2."""
        usual = _depth_to_isolate(np.array(self.model.max_samples_))
        return lambda inputs: -usual * np.log2(-self.model.score_samples(inputs))

    def trees(self) -> list[Tree]:
        forest, trees = self.model, super().trees()
        for n, (tree, columns) in enumerate(zip(trees, forest.estimators_features_, strict=True)):
            depths = tree.depths + _depth_to_isolate(forest.estimators_[n].tree_.n_node_samples)
            has_all = len(columns) == forest.n_features_in_
            column = tree.column if has_all else columns[tree.column.clip(0)]
            trees[n] = replace(tree, column=column, values=depths[:, None])
        return trees


def _depth_to_isolate(rows: Floats) -> Floats:
    """Return the mean depth at which a tree would isolate one of so many (Liu et al., 2008)."""
    others = np.maximum(rows - 1, 1)
    return np.where(rows > 2, 2 * (np.log(others) + np.euler_gamma - others / rows), rows - 1)


NATIVE = {
    "sklearn.BaseDecisionTree": _Forest,
    "sklearn.BaseForest": _Forest,
    "sklearn.BaseGradientBoosting": _Boosting,
    "sklearn.BaseHistGradientBoosting": _Histograms,
    "sklearn.IsolationForest": _IsolationForest,
}
TREE_SETTINGS = """ccp_alpha criterion max_depth max_features max_leaf_nodes min_impurity_decrease
    min_samples_leaf min_samples_split min_weight_fraction_leaf n_estimators random_state verbose
    warm_start"""
_FOREST_SETTINGS = f"""{TREE_SETTINGS} bootstrap class_weight max_samples monotonic_cst n_jobs
    oob_score replacement sampling_strategy splitter"""
KNOWN = (
    Known(
        "forest",
        "sklearn",
        """DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor
        ExtraTreesClassifier ExtraTreesRegressor RandomForestClassifier RandomForestRegressor""",
        _FOREST_SETTINGS,
        parse=parse_forest,
    ),
    Known(
        "forest", "imblearn", "BalancedRandomForestClassifier", _FOREST_SETTINGS, parse=parse_forest
    ),
    Known(
        "histograms",
        "sklearn",
        "HistGradientBoostingClassifier HistGradientBoostingRegressor",
        """categorical_features class_weight early_stopping interaction_cst l2_regularization
        learning_rate loss max_bins max_depth max_features max_iter max_leaf_nodes min_samples_leaf
        monotonic_cst n_iter_no_change quantile random_state scoring tol validation_fraction verbose
        warm_start""",
        parse=parse_histograms,
        encoder=lambda estimator: estimator._preprocessor,
    ),
)
