"""Opens scikit-learn's Pipelines, searches, frozen estimators and threshold classifiers."""

from dataclasses import replace
from typing import Any

from whycheck._errors import NotSupported
from whycheck.models.model import Kind
from whycheck.parsing.libraries import Known


def _acting(pipeline: Any, end: int | None = None) -> list[Any]:
    """List the steps before `end` that act on rows. imbalanced-learn's samplers only train."""
    has_samplers = type(pipeline).__module__.startswith("imblearn")
    steps = [step for _, step in pipeline.steps[:end] if not isinstance(step, str | None)]
    return [step for step in steps if not (has_samplers and hasattr(step, "fit_resample"))]


def _open_search(search: Any) -> tuple[list[Any], Any] | None:
    return ([], search.best_estimator_) if hasattr(search, "best_estimator_") else None


def _threshold_cut(wrapper: Any, kind: Kind) -> float:
    """Return the cut of one of scikit-learn's two threshold classifiers."""
    is_margin = wrapper.response_method == "decision_function" or not hasattr(
        wrapper, "predict_proba"
    )
    if is_margin != (kind == "margin"):
        raise NotSupported("its threshold is on another output than the one that is explained")
    if type(wrapper).__name__ == "FixedThresholdClassifier":
        threshold, positive = wrapper.threshold, wrapper.pos_label
    else:
        # A tuned threshold is for the positive label of its scorer, which has no public name.
        threshold, positive = wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()
    if isinstance(threshold, str):
        threshold = 0 if is_margin else 0.5
    if positive is None or positive == wrapper.classes_[1]:
        return float(threshold)
    return -float(threshold) if is_margin else 1 - float(threshold)


_PIPELINE = Known(
    "pipeline",
    "sklearn",
    "Pipeline",
    "memory steps transform_input verbose",
    opened=lambda pipeline: (_acting(pipeline, -1), pipeline.steps[-1][1]),
    branches=lambda pipeline: [(step, None) for step in _acting(pipeline)],
)
KNOWN = (
    _PIPELINE,
    replace(_PIPELINE, package="imblearn"),
    Known(
        "search",
        "sklearn",
        "GridSearchCV HalvingGridSearchCV HalvingRandomSearchCV RandomizedSearchCV",
        """aggressive_elimination cv error_score estimator factor max_resources min_resources
        n_candidates n_iter n_jobs param_distributions param_grid pre_dispatch random_state refit
        resource return_train_score scoring verbose""",
        opened=_open_search,
    ),
    Known(
        "frozen",
        "sklearn",
        "FrozenEstimator",
        "estimator",
        opened=lambda frozen: ([], frozen.estimator),
        branches=lambda frozen: [(frozen.estimator, None)],
    ),
    Known(
        "threshold",
        "sklearn",
        "FixedThresholdClassifier TunedThresholdClassifierCV",
        """cv estimator n_jobs pos_label random_state refit response_method scoring store_cv_results
        threshold thresholds""",
        # It needs no fitting if its estimator has had that.
        opened=lambda wrapper: ([], vars(wrapper).get("estimator_", wrapper.estimator)),
        cut=_threshold_cut,
    ),
)
