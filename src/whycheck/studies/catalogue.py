"""Everything that can be chosen by name, for `whycheck list` and the manual's reference."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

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


class Listing(NamedTuple):
    title: str
    header: list[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def catalogue_blocks() -> Iterator[RenderableType]:
    for _, header, rows, note in (_explainers(), *listings(), _plug_ins()):
        if rows:
            yield from tables(header, [rows], WIDTH, left=len(header))
        if note:
            yield plain(f"{note}\n")


def listings() -> Iterator[Listing]:
    """List the built-in suites, tables, encodings, models and metrics."""
    suites = [
        [suite if not n else "", name, IN_WORDS.get(name, RULES[name])]
        for suite, names in SUITES.items()
        for n, name in enumerate(["flows"] if suite == "paper" else names)
    ]
    about_paper = "The suite `paper` also holds `basic`, `linear` and `nonlinear`."
    yield Listing("Suites", ["suite", "data set", "rule"], suites, about_paper)
    embedded = [[name, each.description] for name, each in EMBEDDED.items()]
    yield Listing("Embedded tables", ["embedded table", "content"], embedded)
    yield Listing("Encodings", ["encoding", "columns"], list(ENCODINGS.items()))
    numbers = [[name, description] for name, (_, description) in NUMBERS.items()]
    yield Listing(
        "Encodings of numbers",
        ["encoding of numbers", "columns"],
        numbers,
        "A missing number becomes the median, and is marked in a column of its own. Change a "
        "setting as in bins(n_bins=5). Only the encodings study compares these.",
    )
    models = [[name, description] for name, (_, description) in FAMILIES.items()]
    models += [
        [name, f"{each.description} Only in encodings and bench; needs the extra `{name}`."]
        for name, each in BOOSTERS.items()
    ]
    about_regressors = (
        "Except in bench, a model fits a regressor if the target is a quantity, and logistic, "
        "also called linear, is then ridge regression. Change a setting as in "
        "forest(max_depth=8). Only mlp and logistic classifiers have gradients. In bench, models "
        "are hardly regularised, since its labels have no noise."
    )
    yield Listing("Models", ["model", "kind"], models, about_regressors)
    for study in STUDIES:
        rows = [[name, each.better, each.text] for name, each in study_named(study).metrics.items()]
        yield Listing(f"Metrics of {study}", [f"metric of {study}", "better", "meaning"], rows)


def _explainers() -> Listing:
    rows = []
    for name, method in METHODS.items():
        settings = ", ".join(f"{key}={value}" for key, value in method().model_dump().items())
        rows.append([name, _summary(method.__doc__) + (settings and f"\nSettings: {settings}")])
    rows += [[name, _summary(text)] for name, text in DESCRIPTIONS.items()]
    note = "Change a setting as in 'lime(samples=500)'. Name your own as module:function."
    return Listing("Explainers", ["explainer", "method and settings"], rows, note)


def _summary(docstring: str | None) -> str:
    return (docstring or "").partition("\n")[0]


def _plug_ins() -> Listing:
    kinds = ("explainers", "encodings", "models", "metrics")
    rows = [[name, kind, home] for kind in kinds for name, home in entry_points_of(kind).items()]
    return Listing("Plug-ins", ["plug-in", "among", "from"], rows)
