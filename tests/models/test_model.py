"""Every kind of model keeps one contract, and a new kind needs nothing but `at_inputs`."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from helpers import explain
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whycheck as wc
from whycheck.fitting.balancing import training_set
from whycheck.fitting.families import resolve_families
from whycheck.fitting.tuning import fit_model
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.models.model import Model, Outputs
from whycheck.parsing.build import user_model
from whycheck.parsing.structure import parse_model
from whycheck.tables.encoders import Encoder
from whycheck.tables.table import Table

FRAME = pd.DataFrame(np.random.default_rng(0).integers(3, size=(90, 3)), columns=list("abc"))
LABELS = ((FRAME["a"] == 1) | (FRAME["b"] == 2)).to_numpy(int)
TABLE = Table.from_frame(FRAME, numeric=())
TRAINING = training_set(TABLE, TABLE.codes, LABELS, Encoder("onehot"), "none", 0)


def fitted(family):
    return fit_model(resolve_families([family])[0], TRAINING, 0, {})


def brought(*steps):
    source = make_pipeline(*steps).fit(FRAME, LABELS)
    return parse_model(user := user_model(source, FRAME)).over(user, TABLE.codes)


KINDS = {
    "NetworkModel": lambda: fitted("mlp"),
    "CalibratedSvm": lambda: fitted("svm"),
    "SumModel": lambda: fitted("forest(n_estimators=9)"),
    "EstimatorModel": lambda: fitted(KNeighborsClassifier()),
    "PipelineModel": lambda: brought(OneHotEncoder(), KNeighborsClassifier()),
    "UserModel": lambda: user_model(LogisticRegression().fit(FRAME, LABELS), FRAME),
}


@pytest.mark.parametrize("kind", KINDS)
def test_codes_and_their_encoded_inputs_get_the_same_outputs_and_classes(kind):
    model = KINDS[kind]()
    assert type(model).__name__ == kind
    inputs = model.encoding.transform(TABLE.codes)
    for output in ("probability", "logit"):
        found = model.predict(TABLE.codes, output)
        np.testing.assert_allclose(found, model.at_inputs(inputs, output), atol=1e-12)
        np.testing.assert_array_equal(found.argmax(axis=1), model.decide(TABLE.codes))
    np.testing.assert_allclose(model.predict(TABLE.codes).sum(axis=1), 1)
    assert (model.decide(TABLE.codes) == LABELS).mean() > max(LABELS.mean(), 1 - LABELS.mean())


@dataclass(frozen=True, eq=False, kw_only=True)
class Additive(Model):
    weights: np.ndarray

    def at_inputs(self, inputs, output="probability"):
        return np.outer(inputs @ self.weights, [-1, 1])


def test_a_new_kind_of_model_is_explained_and_declines_what_it_cannot_offer():
    weights, encoding = np.arange(9.0) ** 2, TRAINING.encoding
    model = Additive(weights=weights, encoding=encoding, outputs=Outputs((0, 1), "margin"))
    rows = TABLE.codes[:5]
    case = Case(Queries(model), TABLE.attributes, rows, np.ones(5, int), TABLE.codes, 0, "rows")
    terms = (TRAINING.inputs * weights).reshape(-1, 3, 3).sum(axis=2)
    np.testing.assert_allclose(explain("shapley", case), (terms - terms.mean(axis=0))[:5])
    with pytest.raises(wc.NotSupported, match="no gradients"):
        explain("saliency", case)
    with pytest.raises(wc.NotSupported, match="not made of trees"):
        model.trees(rows)
    with pytest.raises(wc.NotSupported, match="encoded columns"):
        replace(model, encoding=None).predict(rows)
