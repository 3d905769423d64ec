"""The data sets of a benchmark: from suites, rules or a file."""

from dataclasses import replace

from whycheck.rules.rule import Rule
from whycheck.rules.suites import SUITES, TRUTH_FROM_FLIPS, suite_rules
from whycheck.studies.bench.dataset import Dataset
from whycheck.studies.bench.given import from_data
from whycheck.studies.bench.ruled import on_boolean_features, on_table
from whycheck.studies.bench.settings import BenchSettings
from whycheck.tables.embedded.catalogue import EMBEDDED
from whycheck.tables.embedded.flows import GROUPS
from whycheck.tables.table import Table


def build_datasets(settings: BenchSettings) -> list[Dataset]:
    # A rule that is just a word must not pass for the suite's data set of that name.
    texts = [text.strip() for text in settings.rule]
    rules = {f"({text})" if text.isidentifier() else text: Rule(text) for text in texts}
    if settings.data is not None:
        return from_data(settings.data, rules, settings)
    named = suite_rules(settings.suite or ([] if rules else ["basic"]))
    rules = {name: Rule(text) for name, text in named.items()} | rules
    return [
        _on_embedded(name, rule, settings.truth)
        if name in EMBEDDED
        else on_boolean_features(name, rule, settings.truth, settings.features, settings.seed)
        for name, rule in rules.items()
    ]


def _on_embedded(name: str, rule: Rule, truth: str) -> Dataset:
    embedded, papers = EMBEDDED[name], name in SUITES["paper"]
    table = Table.from_frame(
        embedded.load().drop(columns=embedded.target), GROUPS if papers else {}
    )
    truth = "flips" if name in TRUTH_FROM_FLIPS else truth
    return replace(on_table(name, rule, truth, table, list(embedded.notices)), papers=papers)
