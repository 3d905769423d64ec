"""Everything that can be chosen by name."""

from collections.abc import Iterator

from rich.console import RenderableType

from whycheck.explainers.peers import DESCRIPTIONS
from whycheck.explainers.registry import METHODS
from whycheck.fitting.families import BOOSTERS, FAMILIES
from whycheck.plugins.specs import entry_points_of
from whycheck.report.terminal import WIDTH, plain, tables
from whycheck.rules.suites import IN_WORDS, RULES, SUITES
from whycheck.studies import STUDIES
from whycheck.studies.study import study_named
from whycheck.tables.embedded import EMBEDDED
from whycheck.tables.encoders import ENCODINGS
from whycheck.tables.number_encoders import NUMBERS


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
    explainers, peers = [], [(name, str(text)) for name, text in DESCRIPTIONS.items()]
    for name, method in METHODS.items():
        settings = ", ".join(f"{key}={value}" for key, value in method().model_dump().items())
        explainers.append((name, f"{method.__doc__}" + (settings and f"\nSettings: {settings}")))
    yield from tables(["explainer", "method and settings"], [explainers, peers], WIDTH, left=2)
    yield plain("Change a setting as in 'lime(samples=500)'. Name your own as module:function.\n")
    yield from tables(["encoding", "columns"], [list(ENCODINGS.items())], WIDTH, left=2)
    numbers = [[name, description] for name, (_, description) in NUMBERS.items()]
    yield from tables(["encoding of numbers", "columns"], [numbers], WIDTH, left=2)
    models = [[name, description] for name, (_, description) in FAMILIES.items()]
    boosters = [
        [name, f"{each.description} Only in encodings and bench; needs the extra `{name}`."]
        for name, each in BOOSTERS.items()
    ]
    yield from tables(["model", "kind"], [models, boosters], WIDTH, left=2)
    yield plain(
        "Except in bench, a model fits a regressor if the target is a quantity, and logistic, "
        "also called linear, is then ridge regression.\n"
    )
    for study in STUDIES:
        rows = [[name, each.better, each.text] for name, each in study_named(study).metrics.items()]
        yield from tables([f"metric of {study}", "better", "meaning"], [rows], WIDTH, left=3)
    kinds = ("explainers", "encodings", "models", "metrics")
    plugged = [[name, kind, home] for kind in kinds for name, home in entry_points_of(kind).items()]
    if plugged:
        yield from tables(["plug-in", "among", "from"], [plugged], WIDTH, left=3)
