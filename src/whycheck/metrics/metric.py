"""What a metric means, and the metrics that users bring."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whycheck._arrays import Floats
from whycheck._errors import InputError
from whycheck.plugins.fingerprint import fingerprint_code
from whycheck.plugins.host import seeded_globals
from whycheck.plugins.specs import each_spec, labelled, name_of, plugged, settings_of, unused_label


class Metric(NamedTuple):
    """What a reader needs to know about a score. Lists, tables and charts all take it from here."""

    higher_is_better: bool | None
    text: str
    span: tuple[float, float] = (0, 1)
    """The values that it can take."""
    title: str = ""
    """Its header in a table."""
    gloss: str = ""
    """What it says of an explainer, where a report words that otherwise than the definition."""
    as_percent: bool = False

    @property
    def better(self) -> str:
        return {True: "higher", False: "lower", None: "neither"}[self.higher_is_better]

    @property
    def width(self) -> float:
        """The most by which two scores can differ."""
        return self.span[1] - self.span[0]

    @property
    def in_report(self) -> str:
        return self.gloss or self.text


@dataclass(frozen=True, eq=False)
class ExtraMetric:
    label: str
    function: Callable[..., Any]

    def fingerprint(self) -> str:
        return fingerprint_code(self.function)

    def __call__(self, attributions: Floats, truth: NDArray[Any]) -> Floats:
        with seeded_globals(0):
            scores = np.asarray(self.function(attributions.copy(), truth.copy()), dtype=np.float64)
        if scores.shape != (len(truth),) or np.isinf(scores).any():
            raise ValueError(f"the metric `{self.label}` must give one finite number for each row")
        return scores


def resolve_metrics(specs: Iterable[Any], built_in: Collection[str]) -> list[ExtraMetric]:
    """The built-in ones are always computed, so naming one changes nothing."""
    metrics: dict[str, ExtraMetric] = {}
    for spec in each_spec(specs):
        function, label = spec, getattr(spec, "__name__", type(spec).__name__)
        if isinstance(spec, str):
            if spec in built_in:
                continue
            function, settings = plugged(name_of(spec), "metric", built_in), settings_of(spec)
            label = labelled(name_of(spec), settings)
            function = partial(function, **settings) if callable(function) else function
        if not callable(function):
            raise InputError(f"metric `{label}` must be a function f(attributions, truth).")
        label = unused_label(
            label, {*metrics, *built_in, "queries", "model_calls", "seconds", "impossible_share"}
        )
        metrics[label] = ExtraMetric(label, function)
    return list(metrics.values())
