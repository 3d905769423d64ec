"""Values of composed models. Expected values come from the model's own `predict`."""

import os

import numpy as np
import pytest
from composed import CASES, COMPOSED, fitted
from families import brute_force

import whycheck as wc
from whycheck.explaining.coded_model import ModelAndRows

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = range(int(os.environ.get("WHYCHECK_SEEDS", "1")))


def outputs_of(model, classes):
    if not classes:
        return model.predict
    if hasattr(model, "predict_proba"):
        return lambda rows: model.predict_proba(rows)[:, -1]
    return lambda rows: 1.0 * (model.predict(rows) == classes - 1)


@pytest.mark.parametrize(("name", "classes"), CASES)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_composed_model_is_read_and_gets_the_values_of_brute_force(name, classes, seed):
    model, table = fitted(name, classes, seed)
    parsed = ModelAndRows.of(model, table).model
    assert parsed.unread == ""
    sums = {output for output in ("probability", "logit", "raw") if parsed.as_sum(output)}
    assert sums - (set() if classes else {"logit"}) >= COMPOSED[name][2]

    rows, background = table[:6], table[6:40]
    found = wc.explain(model, rows, background=background, target=classes - 1 if classes else None)
    expected = brute_force(outputs_of(model, classes), rows, background)[0][..., 0]
    assert found.exact
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(found.values, expected, atol=1e-5)
