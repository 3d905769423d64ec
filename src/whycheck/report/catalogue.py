"""Everything that can be chosen by name."""

from collections.abc import Iterator

from rich.console import RenderableType

from whycheck.explainers.case import Method
from whycheck.explainers.registry import METHODS
from whycheck.metrics.ranking import METRICS
from whycheck.models.families import FAMILIES
from whycheck.report.terminal import WIDTH, plain, tables
from whycheck.rules.suites import IN_WORDS, RULES, SUITES
from whycheck.tables.embedded.catalogue import EMBEDDED
from whycheck.tables.encoders import ENCODINGS


def catalogue_blocks() -> Iterator[RenderableType]:
    suites = [
        [
            [suite if not n else "", name, IN_WORDS.get(name, RULES[name])]
            for n, name in enumerate(names)
        ]
        for suite, names in SUITES.items()
        if suite != "paper"
    ]
    suites.append([["paper", "flows", RULES["flows"]], ["", "", "and basic, linear and nonlinear"]])
    yield from tables(["suite", "data set", "rule"], suites, WIDTH, left=3)
    data = [[name, each.description] for name, each in EMBEDDED.items()]
    yield from tables(["embedded table", "content"], [data], WIDTH, left=2)
    explainers = [[name, _described(method)] for name, method in METHODS.items()]
    yield from tables(["explainer", "method and settings"], [explainers], WIDTH, left=2)
    yield plain("Change a setting as in 'lime(samples=500)'. Name your own as module:function.\n")
    yield from tables(["encoding", "columns"], [list(ENCODINGS.items())], WIDTH, left=2)
    models = [[name, description] for name, (_, description) in FAMILIES.items()]
    yield from tables(["model", "kind"], [models], WIDTH, left=2)
    metrics = [
        [name, "higher" if metric.higher_is_better else "lower", metric.compute.__doc__ or ""]
        for name, metric in METRICS.items()
    ]
    yield from tables(["metric", "better", "meaning"], [metrics], WIDTH, left=3)


def _described(method: type[Method]) -> str:
    settings = ", ".join(f"{name}={value}" for name, value in method().model_dump().items())
    return f"{method.__doc__}\nSettings: {settings}" if settings else f"{method.__doc__}"
