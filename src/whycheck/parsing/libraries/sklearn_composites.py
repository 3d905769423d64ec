"""Reads the estimators of scikit-learn that are made of others, each as a formula of those."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial, wraps
from typing import Any

import numpy as np
from sklearn.utils import check_array

from whycheck._arrays import Indices
from whycheck._errors import NotSupported
from whycheck.models.formula import Formula
from whycheck.models.links import (
    Affine,
    Exponential,
    Foreign,
    Link,
    Logarithm,
    Logistic,
    Logit,
    Logits,
    Median,
    Piecewise,
    Shares,
    Softmax,
    Vote,
)
from whycheck.parsing.composite import add_up, after_steps, finest_method, formula_of, parse_member
from whycheck.parsing.known import look_up, role_of
from whycheck.parsing.libraries import Known
from whycheck.parsing.libraries.sklearn_linear import parse_linear
from whycheck.parsing.libraries.sklearn_trees import (
    TREE_SETTINGS,
    parse_boosting,
    parse_forest,
    parse_votes,
)
from whycheck.parsing.unwrapping import branches, quietly, unwrap

_Compose = Callable[[Any, str], Formula | None]
_ADDED_BY_TEMPERATURE = 1e-12
_RISING = (np.arcsinh, np.cbrt, np.exp2, np.sinh, np.tanh)


@dataclass(frozen=True, eq=False)
class AsArray:
    """The step by which an ensemble makes an array of its inputs, and picks a member's columns."""

    n_features_in_: int
    columns: Indices | slice
    dtype: type | None = None

    def get_support(self, indices: bool) -> Indices:
        return np.arange(self.n_features_in_)[self.columns]

    def transform(self, inputs: Any) -> Any:
        array = check_array(inputs, "csr", dtype=self.dtype, ensure_all_finite=False)
        return array[:, self.columns]


def _naming_the_whole(compose: _Compose) -> _Compose:
    """Add, to the reason why a member is not read, what it is a member of."""

    @wraps(compose)
    def named(estimator: Any, method: str) -> Formula | None:
        try:
            return compose(estimator, method)
        except NotSupported as reason:
            raise NotSupported(f"in its `{type(estimator).__name__}`, {reason}") from None

    return named


def _parse_scores(whole: Any, member: Any, method: str, before: Sequence[Any] = ()) -> Formula:
    if len(member.classes_) != len(whole.classes_):
        raise NotSupported("a member was fitted on only some of the classes")
    return parse_member(member, method, before)


def _parse_vote(whole: Any, member: Any, before: Sequence[Any] = ()) -> Formula:
    """Give 1 for the class that a member predicts, and 0 for the others."""
    steps = unwrap(member)
    find_cut = look_up(steps.estimator).cut
    if steps.threshold is not None or (find_cut and find_cut(steps.estimator, "probability")):
        raise NotSupported("a member votes by a threshold of its own")
    scores = _parse_scores(whole, member, method := finest_method(member), before)
    if role_of(steps.estimator) == "forest" and hasattr(steps.estimator, "tree_"):
        votes = formula_of(parse_votes(steps.estimator), "predict")
        return after_steps(votes, (*before, *steps.transformers))
    if scores.ends_in(Logistic, Softmax):
        return scores.before(-1).then(Vote())
    return scores.then(Affine(1, -0.5 * (method == "predict_proba")), Vote())


def _average(members: list[Formula], weights: Any = None) -> Formula:
    if len(members) == 1:
        return members[0]
    shares = np.ones(len(members)) if weights is None else np.array(weights, dtype=np.float64)
    alike = np.eye(members[0].width) / shares.sum()
    return add_up([(member, share * alike) for member, share in zip(members, shares, strict=True)])


def _parse_calibrated(whole: Any, method: str) -> Formula:
    return _average([_parse_fold(whole, fold) for fold in whole.calibrated_classifiers_])


def _parse_fold(whole: Any, fold: Any) -> Formula:
    has_margin = hasattr(fold.estimator, "decision_function")
    method = "decision_function" if has_margin else "predict_proba"
    scores, calibrators = _parse_scores(whole, fold.estimator, method), fold.calibrators
    kinds, is_binary = {type(each).__name__ for each in calibrators}, scores.width == 1
    shares = () if is_binary else (Shares(),)
    if kinds == {"_SigmoidCalibration"}:
        slopes, shifts = np.array([[each.a_, each.b_] for each in calibrators], np.float64).T
        return scores.then(Affine(-slopes, -shifts), Logistic(), *shares)
    if kinds == {"IsotonicRegression"} and all(each.increasing_ for each in calibrators):
        points = tuple((each.X_thresholds_, each.y_thresholds_) for each in calibrators)
        return scores.then(Piecewise(points), *shares)
    if kinds != {"_TemperatureScaling"}:
        raise NotSupported(f"the calibrator `{min(kinds)}` is not known")
    factor, added = float(calibrators[0].beta_), _ADDED_BY_TEMPERATURE
    if not has_margin:
        total = 1 + 2 * added * is_binary
        inverse = Logit() if is_binary else Logarithm()
        scores = scores.then(Logits(Affine(1 / total, added / total), inverse))
    elif is_binary:
        # It takes the margin for one class's logit, and its negative for the other's.
        factor *= 2
    return scores.then(Affine(factor), Logistic() if is_binary else Softmax())


def _parse_voting(whole: Any, method: str) -> Formula:
    weights, members = whole._weights_not_none, whole.estimators_
    if not hasattr(whole, "voting"):
        return _average([parse_member(member, "predict") for member in members], weights)
    if whole.voting == "soft":
        return _average([_parse_scores(whole, each, "predict_proba") for each in members], weights)
    votes = _average([_parse_vote(whole, member) for member in members], weights)
    # A tie goes to the lower class. Of whole weights it is exact, and so need not be judged.
    weights = np.ones(len(members)) if weights is None else np.array(weights)
    edge = (not (weights % 1).any()) / (4 * votes.width * weights.sum())
    shifts = -edge * np.arange(votes.width) if votes.width > 1 else -0.5 - edge
    return votes.then(Affine(1, shifts), Vote())


def _parse_bagging(whole: Any, method: str) -> Formula:
    if all(hasattr(each, "tree_") and role_of(each) == "forest" for each in whole.estimators_):
        return formula_of(parse_forest(whole), method, is_forest=True)
    array, members = AsArray(whole.n_features_in_, slice(None)), []
    for member, columns in zip(whole.estimators_, whole.estimators_features_, strict=True):
        before = array, replace(array, columns=columns)
        if method == "predict":
            members.append(parse_member(member, method, before))
        elif hasattr(member, method):
            members.append(_parse_scores(whole, member, method, before))
        else:
            members.append(_parse_vote(whole, member, before))
    return _average(members)


def _parse_adaboost(whole: Any, method: str) -> Formula:
    before, members = [AsArray(whole.n_features_in_, slice(None))], whole.estimators_
    # It may have stopped early, which leaves weights of 0.
    weights = whole.estimator_weights_[: len(members)]
    if method == "predict":
        outputs = [parse_member(member, method, before) for member in members]
        columns = zip(outputs, np.eye(len(members))[:, None], strict=True)
        return add_up(list(columns)).then(Median(weights))
    votes, rivals = [_parse_vote(whole, member, before) for member in members], whole.n_classes_ - 1
    # A vote counts 1 for its class, and the other classes share -1. Two are given as a difference.
    scale, shift = (4, -2) if rivals == 1 else (1 + 1 / rivals, -1 / rivals)
    scores = add_up([(_average(votes, weights), scale * np.eye(votes[0].width))], shift)
    if method == "decision_function":
        return scores
    return scores.then(Logistic()) if rivals == 1 else scores.then(Affine(1 / rivals), Softmax())


def _parse_stack(whole: Any, method: str) -> Formula:
    if role_of(whole.final_estimator_) != "linear":
        raise NotSupported(f"the final `{type(whole.final_estimator_).__name__}` is not linear")
    final, terms = parse_linear(whole.final_estimator_), []
    weights = final.weights.T
    for member, own_method in zip(whole.estimators_, whole.stack_method_, strict=True):
        if own_method != "predict":
            output = _parse_scores(whole, member, own_method)
        elif hasattr(whole, "classes_"):
            votes = _parse_vote(whole, member)
            output = add_up(
                [(votes, np.arange(len(whole.classes_), dtype=float)[-votes.width :, None])]
            )
        else:
            output = parse_member(member, own_method)
        terms.append((output, weights[: output.width]))
        weights = weights[output.width :]
    if whole.passthrough:
        passed = replace(final, intercepts=np.zeros(1), weights=weights.T)
        terms.append((formula_of(passed, "decision_function"), np.eye(final.outputs)))
    return add_up(terms, final.intercepts).then(*formula_of(final, method).links)


def _parse_boosting(whole: Any, method: str) -> Formula | None:
    """Add the trees to the raw score of their `init`, if that is a model."""
    if whole.init in (None, "zero"):
        return None
    alone, before = copy(whole), [AsArray(whole.n_features_in_, slice(None), np.float32)]
    alone.init_ = "zero"
    trees = parse_boosting(alone)
    alike = np.eye(trees.outputs)
    if not hasattr(whole, "classes_"):
        start, matrix = parse_member(whole.init_, "predict", before), alike
    else:
        least, is_binary = _least_of_init(), trees.outputs == 1
        ends = np.array([least, 1 - least])
        clip = Piecewise(((ends, ends),) * len(alike))
        inverse = Logit() if is_binary else Logarithm()
        start = _parse_scores(whole, whole.init_, "predict_proba", before)
        start = start.then(Logits(clip, inverse))
        matrix = alike if is_binary else alike - 1 / len(alike)
    sums = add_up([(start, matrix), (formula_of(trees, method).before(0), alike)])
    # The trees give log-odds, of which the exponential loss has half for a raw score.
    scores = add_up([(sums, alike / trees.scale)])
    if method == "decision_function":
        return scores
    return scores.then(Affine(trees.scale), *formula_of(trees, method).links)


@cache
def _least_of_init() -> float:
    """Find what an `init`'s probability of 0 is raised to, which differs between releases."""
    from sklearn.dummy import DummyClassifier
    from sklearn.ensemble import GradientBoostingClassifier

    certain = DummyClassifier(strategy="constant", constant=0)
    model = GradientBoostingClassifier(
        n_estimators=1, learning_rate=0, init=certain, random_state=0
    )
    least = model.fit([[0], [1]], [0, 1]).predict_proba([[0]])[0, 1]
    return float(np.finfo(np.float32 if least > 1e-12 else np.float64).eps)


def _parse_transformed(whole: Any, method: str) -> Formula:
    return parse_member(whole.regressor_, "predict").then(*_inverse_links(whole.transformer_))


def _inverse_links(transformer: Any) -> list[Link]:
    """Return the links that undo what a transformer does to the target."""
    role, name = role_of(transformer), type(transformer).__name__
    inverse, rises = partial(quietly, transformer.inverse_transform), False
    if role == "pipeline" and len(branches(transformer)) == len(transformer):
        return [link for _, step in transformer.steps[::-1] for link in _inverse_links(step)]
    if role == "columnwise" and name.endswith("Scaler"):
        far = 2.0**40
        shift, end = inverse(np.array([[0], [far]]))[:, 0]
        return [Affine((end - shift) / far, shift)]
    if role == "function transformer" and not transformer.inv_kw_args:
        function = transformer.inverse_func
        if function is None or function is np.exp or function is np.expm1:
            return [Exponential(), Affine(1, -(function is np.expm1))] if function else []
        name, rises = getattr(function, "__name__", name), any(function is f for f in _RISING)
    rises |= role == "columnwise" and name in ("PowerTransformer", "QuantileTransformer")
    return [Foreign(inverse, name, rises)]


def _composite(classes: str, settings: str, compose: _Compose, role: str = "ensemble") -> Known:
    """An ensemble has nothing but its members. A stack's last step, for one, is not among them."""
    named = _naming_the_whole(compose)
    # A member may take what a sparse matrix leaves out for missing.
    return Known(role, "sklearn", classes, settings, compose=named, takes_dense=False)


KNOWN = (
    Known("columnwise", "whycheck", "AsArray", None, is_columnwise=lambda step: True),
    _composite("CalibratedClassifierCV", "cv ensemble estimator method n_jobs", _parse_calibrated),
    _composite(
        "VotingClassifier VotingRegressor",
        "estimators flatten_transform n_jobs verbose voting weights",
        _parse_voting,
    ),
    _composite(
        "BaggingClassifier BaggingRegressor",
        """bootstrap bootstrap_features estimator max_features max_samples n_estimators n_jobs
        oob_score random_state verbose warm_start""",
        _parse_bagging,
    ),
    _composite(
        "AdaBoostClassifier AdaBoostRegressor",
        "algorithm estimator learning_rate loss n_estimators random_state",
        _parse_adaboost,
    ),
    _composite(
        "StackingClassifier StackingRegressor",
        "cv estimators final_estimator n_jobs passthrough stack_method verbose",
        _parse_stack,
        role="composite",
    ),
    _composite(
        "TransformedTargetRegressor",
        "check_inverse func inverse_func regressor transformer",
        _parse_transformed,
        role="composite",
    ),
    Known(
        "boosting",
        "sklearn",
        "GradientBoostingClassifier GradientBoostingRegressor",
        f"""{TREE_SETTINGS} alpha init learning_rate loss n_iter_no_change subsample tol
        validation_fraction""",
        parse=parse_boosting,
        compose=_naming_the_whole(_parse_boosting),
    ),
)
