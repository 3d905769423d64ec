from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from whycheck._arrays import Codes, Floats, Indices
from whycheck._errors import NotSupported, shortened
from whycheck.explainers.case import Case, Explanation
from whycheck.explainers.peers.adapter import as_codes, training_inputs
from whycheck.models.estimator import EstimatorModel
from whycheck.models.own.native import UNSEEN_COLUMNS, Native
from whycheck.models.own.pipelines import last_step
from whycheck.models.own.tracing import Traced

_BACKGROUND, _TREE_BACKGROUND = 20, 100
_TOLERANCE = 1e-3


def kernel(case: Case, defaults: bool, settings: dict[str, Any]) -> Explanation:
    """shap's KernelExplainer, over whole attributes and with no cut to ten features."""
    shap, queries, each = import_module("shap"), case.queries, np.arange(len(case.rows))
    if defaults:
        training = training_inputs(case)
        summary = shap.kmeans(training, min(_BACKGROUND, len(np.unique(training, axis=0))))
        explainer = shap.KernelExplainer(lambda x: queries.at_inputs(x, "probability"), summary)
        values = explainer.shap_values(case.inputs, **{"silent": True, **settings})
        values = case.by_attribute(values[each, :, case.targets]).values
    else:
        background, names = case.background(_BACKGROUND), [a.name for a in case.attributes]
        # The one form of background that shap takes with weights.
        weighted = import_module("shap.utils._legacy").DenseData(
            background.rows.astype(np.float64), names, None, background.weights.copy()
        )
        explainer = shap.KernelExplainer(lambda x: queries.at(as_codes(case, x)), weighted)
        given = {"silent": True, "l1_reg": False, **settings}
        values = explainer.shap_values(case.rows.astype(np.float64), **given)[each, :, case.targets]
    return Explanation(values, base=np.asarray(explainer.expected_value)[case.targets])


def tree(case: Case, defaults: bool, settings: dict[str, Any]) -> Explanation:
    """shap's TreeExplainer, on probabilities against training rows, checked against the model."""
    shap = import_module("shap")
    estimator, inputs, owners = _trees(case, case.rows)
    has_categories = isinstance(inputs, pd.DataFrame) and any(inputs.dtypes == "category")
    given = {}
    # shap can only follow the trees' own paths through native categories.
    if not defaults and not has_categories and not hasattr(inputs, "toarray"):
        rng = np.random.default_rng(case.seed)
        sample = rng.permutation(case.training)[:_TREE_BACKGROUND]
        given = {"data": _trees(case, sample)[1], "model_output": "probability"}
    try:
        explainer = shap.TreeExplainer(estimator, **{**given, **settings})
        values = np.asarray(explainer.shap_values(inputs, check_additivity=False))
    except (shap.utils._exceptions.InvalidModelError, NotImplementedError) as error:
        raise NotSupported(f"shap cannot read this model: {shortened(str(error), 150)}") from None
    base = np.atleast_1d(explainer.expected_value)
    values = values.reshape(*values.shape[:2], -1)
    outputs = case.queries.native.of_codes(case.rows) if case.queries.native else None
    if outputs is None:
        outputs = case.queries.at(case.rows)
        case.queries.traffic.clear()
    are_logits = _checked_sums(base + values.sum(axis=1), outputs)
    if np.abs(values[:, owners < 0]).max(initial=0) > 1e-9:
        raise NotSupported("it credits columns that cannot be traced to an attribute")
    if values.shape[2] == 1:
        values = np.concatenate([-values, values], axis=2)
        base = np.append(-base if are_logits else 1 - base, base)
    by_column = values[np.arange(len(values)), :, case.targets]
    by_attribute = by_column @ (owners[:, None] == np.arange(len(case.attributes)))
    return Explanation(
        by_attribute, base=base[case.targets], output="logit" if are_logits else "probability"
    )


def _trees(case: Case, rows: Codes) -> tuple[Any, Any, Indices]:
    """The estimator, these rows as it takes them, and the attribute of each of its columns."""
    model, encoding = case.queries.model, case.queries.encoding
    if isinstance(model, EstimatorModel):
        return model.estimator, encoding.transform(rows), encoding.owners
    if isinstance(model, Traced):
        owners, used = np.full(len(model.constants), -1), model.places >= 0
        owners[model.places[used]] = encoding.owners[used]
        return model.estimator, model.own_inputs(encoding.transform(rows)), owners
    if isinstance(model, Native) and hasattr(model.model, "fit"):
        transformers, estimator = last_step(model.model)
        if transformers is not None:
            raise NotSupported(UNSEEN_COLUMNS)
        return estimator, model.frame(rows), model.table.owners[np.argsort(model.order)]
    raise NotSupported("the model is not made of trees")


def _checked_sums(sums: Floats, outputs: Floats) -> bool:
    """Whether the sums are the model's logits rather than its probabilities. Fails if neither."""
    expected = outputs[:, -sums.shape[1] :]
    squashed = expit(sums) if sums.shape[1] == 1 else softmax(sums, axis=1)
    direct, through_logits = (np.abs(each - expected).max() for each in (sums, squashed))
    if min(direct, through_logits) > _TOLERANCE:
        raise ValueError(
            "shap's values do not add up to the model's output: they miss its probability by up "
            f"to {min(direct, through_logits):.3g}, so shap has misread the trees"
        )
    return bool(through_logits < direct)
