from importlib import import_module
from typing import Any

import numpy as np

from whycheck._arrays import Floats
from whycheck.explainers.case import Case, Explanation
from whycheck.explainers.peers.adapter import as_codes, training_inputs


def tabular(case: Case, defaults: bool, settings: dict[str, Any]) -> Explanation:
    """lime's LimeTabularExplainer, told which attributes are categories, and keeping them all."""
    make, queries = import_module("lime.lime_tabular").LimeTabularExplainer, case.queries
    if defaults:
        explainer, rows = make(training_inputs(case)), case.inputs
    else:
        # A number goes by its rank, which has the same quartiles.
        categories = [n for n, attribute in enumerate(case.attributes) if not attribute.numeric]
        explainer = make(case.training.astype(np.float64), categorical_features=categories)
        rows = case.rows.astype(np.float64)
        settings = {"num_features": rows.shape[1], **settings}

    def predict(samples: Floats) -> Floats:
        if defaults:
            return queries.at_inputs(samples, "probability")
        return queries.at(as_codes(case, samples))

    values = np.zeros(rows.shape)
    for position, target in enumerate(case.targets.tolist()):
        found = explainer.explain_instance(rows[position], predict, labels=[target], **settings)
        for column, weight in found.local_exp[target]:
            values[position, column] = weight
    return case.by_attribute(values) if defaults else Explanation(values)
