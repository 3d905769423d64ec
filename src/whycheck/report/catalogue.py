"""Everything that can be chosen by name."""

from collections.abc import Iterator

from rich.console import RenderableType

from whycheck.explainers.case import Method
from whycheck.explainers.registry import METHODS
from whycheck.metrics.ranking import METRICS
from whycheck.models.training import HIDDEN
from whycheck.report.terminal import WIDTH, plain, tables
from whycheck.rules.suites import RULES, SUITES


def catalogue_blocks() -> Iterator[RenderableType]:
    suites = [
        [[suite if not n else "", name, RULES[name]] for n, name in enumerate(names)]
        for suite, names in SUITES.items()
    ]
    yield from tables(["suite", "data set", "rule"], suites, WIDTH, left=3)
    explainers = [[name, _described(method)] for name, method in METHODS.items()]
    yield from tables(["explainer", "method and settings"], [explainers], WIDTH, left=2)
    yield plain("Change a setting as in 'lime(samples=500)'. Name your own as module:function.\n")
    metrics = [
        [name, "higher" if metric.higher_is_better else "lower", metric.compute.__doc__ or ""]
        for name, metric in METRICS.items()
    ]
    yield from tables(["metric", "better", "meaning"], [metrics], WIDTH, left=3)
    yield plain(f"Model: mlp, with {len(HIDDEN)} hidden ReLU layers of {HIDDEN[0]} units.")
    yield plain("Encoding: signed, in which 0/1 columns become -1/1 and numbers lie in [0, 1].")


def _described(method: type[Method]) -> str:
    settings = ", ".join(f"{name}={value}" for name, value in method().model_dump().items())
    return f"{method.__doc__}\nSettings: {settings}" if settings else f"{method.__doc__}"
