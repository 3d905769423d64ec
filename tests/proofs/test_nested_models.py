"""Random wrappers around random models, against enumeration through `predict`."""

import os
import re

import numpy as np
import pytest
from families import cat, lgbm
from helpers import whole_background_values
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from proof_helpers import assert_dependence_is_right, assert_reasons_are_right
from rare_rules import LEVELS, RARE, corner_leaf, rare_table
from scipy.special import logit
from sklearn import ensemble, linear_model, svm, tree
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import whycheck as wc

pytestmark = pytest.mark.filterwarnings("ignore")
PLAIN = [
    lambda: tree.DecisionTreeClassifier(min_samples_leaf=9),
    lambda: ensemble.RandomForestClassifier(4, max_depth=4),
    lambda: ensemble.GradientBoostingClassifier(n_estimators=6, learning_rate=0.5),
    lambda: ensemble.HistGradientBoostingClassifier(max_iter=5, learning_rate=0.5),
    linear_model.LogisticRegression,
    lambda: linear_model.SGDClassifier(loss="modified_huber", alpha=1),
    svm.LinearSVC,
    lambda: MLPClassifier((4,), learning_rate_init=0.1, max_iter=30),
    lambda: lgbm(learning_rate=0.5),
    lambda: make_pipeline(StandardScaler(), lgbm(num_leaves=4)),
    lambda: cat(cat_features=None, loss_function="MultiClass"),
]
HIDDEN = [*RARE.values(), corner_leaf]


def wrapped(model, rng):
    """The model inside one more wrapper, which leaves its columns as they are."""
    label = rng.choice(["bad", "good"])
    has_both = hasattr(model, "predict_proba") and hasattr(model, "decision_function")
    method = rng.choice(["auto", "auto", "decision_function"]) if has_both else "auto"
    return [
        lambda: make_pipeline(SimpleImputer().set_output(transform="pandas"), model),
        lambda: make_sampling_pipeline(RandomOverSampler(), "passthrough", model),
        # A search cannot take a frozen estimator by itself.
        lambda: GridSearchCV(make_pipeline(model), {}, cv=2),
        lambda: FixedThresholdClassifier(
            model, threshold=rng.choice([0.2, 0.35, 0.75]), pos_label=label, response_method=method
        ),
        lambda: TunedThresholdClassifierCV(
            model, scoring=make_scorer(f1_score, pos_label=label), response_method=method, cv=2
        ),
    ][rng.integers(5)]()


def nested_model(seed, table, labels):
    rng = np.random.default_rng(seed)
    np.random.seed(seed)  # noqa: NPY002
    kind = seed % (len(PLAIN) + len(HIDDEN))
    if kind < len(PLAIN):
        model = PLAIN[kind]().fit(table, labels)
    else:
        model = HIDDEN[kind - len(PLAIN)](table, labels)
    for depth in range(rng.integers(1, 4)):
        # Fitting again would undo a patch, and the corner's leaf.
        if rng.random() < 0.4 or (depth == 0 and kind >= len(PLAIN)):
            model = FrozenEstimator(model)
        try:
            model = wrapped(model, rng).fit(table, labels)
        except ValueError as error:
            # scikit-learn tunes no threshold for such a model.
            if "constant predictions" not in str(error):
                raise
    return FrozenEstimator(model) if rng.random() < 0.3 else model


def printed_changes(why):
    text = " ".join(str(why).split())
    for sentence in re.findall(r"(?:smallest change|Or)[^:]*?[: ] ?(.*?)\. The prediction", text):
        moves = re.findall(r"(\w) from \S+ to (?:between ([\d.]+) and )?([\d.]*\d)", sentence)
        yield [{name: float(ends[side] or ends[1]) for name, *ends in moves} for side in (0, 1)]


@pytest.mark.parametrize("seed", range(40 * int(os.environ.get("WHYCHECK_SEEDS", "1"))))
def test_no_proof_and_no_exact_value_is_wrong(seed):
    table, labels = rare_table(seed)
    model = nested_model(seed, table, labels)
    # The first row is one change from the corner.
    rows, limits = table.iloc[[LEVELS - 1, LEVELS + seed % LEVELS]], {"fixed": ["c"][: seed % 3]}

    explainer = wc.Explainer(model, table, prepare=False)
    why = explainer.reasons(rows, room=False, **limits)
    assert_reasons_are_right(why, model.predict, rows, table, **limits)
    assert_dependence_is_right(explainer, model.predict, table, "b")

    row = rows[:1]
    alone = explainer.reasons(row, **limits)
    changes = list(printed_changes(alone))
    assert len(changes) == alone.changes["option"].nunique()
    for change in (end for ends in changes for end in ends):
        assert model.predict(row.assign(**change)) != model.predict(row)

    if not hasattr(model, "predict_proba"):
        outputs = {None: model.decision_function}
    else:
        outputs = {
            "probability": lambda frame: model.predict_proba(frame)[:, 1],
            "logit": lambda frame: logit(model.predict_proba(frame)[:, 1].clip(1e-6, 1 - 1e-6)),
        }
    for output, function in outputs.items():
        explanation = wc.explain(model, rows, background=table, output=output)
        assert explanation.exact
        expected = whole_background_values(function, rows, table)
        np.testing.assert_allclose(explanation.values, expected, atol=1e-7)
