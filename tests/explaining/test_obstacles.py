"""An answer that is not exact or proven names what stood in the way, and its advice is right."""

import numpy as np
import pandas as pd
import pytest
from families import lgbm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier

import whycheck as wc

pytestmark = pytest.mark.filterwarnings("ignore")
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 16))).add_prefix("x")
LABELS = 1 * (TABLE.sum(axis=1) > 0)


def cube(values):
    return values**3


def vote(other):
    return VotingClassifier([("booster", lgbm()), ("other", other)], voting="soft")


# Each has its model, the part that is in the way, and the output that would be exact.
MODELS = {
    "booster": (lgbm, "logistic function", "logit"),
    "poisson": (lambda: lgbm("Regressor", objective="poisson"), "exponential function", "raw"),
    "isotonic": (
        lambda: CalibratedClassifierCV(lgbm(), method="isotonic", ensemble=False, cv=2),
        "isotonic calibration",
        "raw",
    ),
    "own link": (
        lambda: TransformedTargetRegressor(lgbm("Regressor"), func=np.cbrt, inverse_func=cube),
        "`cube`",
        "raw",
    ),
    "soft vote": (lambda: vote(lgbm(num_leaves=4)), "combines its members", None),
    "unread member": (lambda: vote(GaussianNB()), "`GaussianNB`", None),
    "network": (lambda: MLPClassifier(4, max_iter=20, random_state=0), "network", None),
}


def words(result):
    return " ".join(repr(result).split())


@pytest.mark.parametrize("name", MODELS)
def test_an_estimate_names_its_obstacle_and_any_output_that_is_exact(name):
    make, obstacle, output = MODELS[name]
    model = make().fit(TABLE, LABELS)
    found = wc.explain(model, TABLE[:1], background=TABLE)
    assert not found.exact
    assert obstacle in words(found)
    assert (f"--output {output or ''}" in words(found)) == bool(output)
    if output:
        exact = wc.explain(model, TABLE[:1], background=TABLE, output=output)
        assert exact.exact
        assert obstacle not in words(exact)


def test_a_forests_log_odds_point_to_its_probability():
    model = RandomForestClassifier(3, max_depth=6, random_state=0).fit(TABLE, LABELS)
    found = wc.explain(model, TABLE[:1], background=TABLE, output="logit")
    assert "sum is its probability" in words(found)
    assert "--output probability" in words(found)


@pytest.mark.parametrize("name", ["unread member", "network"])
def test_an_undecided_search_names_its_obstacle(name):
    make, obstacle, _ = MODELS[name]
    explainer = wc.Explainer(make().fit(TABLE, LABELS), TABLE, prepare=False)
    why = explainer.reasons(TABLE[:1], find="sufficient", budget=10)
    assert not why.proven.all()
    assert obstacle in why.unread
    assert obstacle in words(why)
