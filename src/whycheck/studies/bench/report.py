"""The report of a benchmark: its outline, and what a reader should know besides the scores."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from whycheck._errors import counted, listed, percent
from whycheck.report.document import Document, Section, Verdict, run_document
from whycheck.runs.run import Run
from whycheck.studies.bench import misses, scores
from whycheck.studies.bench.analysis import FOLD, Benchmark, facts, with_setups
from whycheck.studies.bench.metrics import PAIRS_AND_SETS, SHAPLEY_ERROR
from whycheck.studies.planted.gate import LEAST_AGREEMENT
from whycheck.studies.planted.labels import star_notes
from whycheck.studies.tidy import describe_notes, select

_SCOPE = (
    "These scores are for models that get every row right, on data whose deciding attributes are "
    "known. They need not carry over to another model: `whycheck audit` tests that one."
)
_GRADED_CAPTION = (
    "Percent, averaged over data sets, ± the longer side of the 95% interval. Brackets count "
    "the folds of an explainer that lacks some, whose means are then not comparable."
)
_LEAST_RELIANCE = 0.005


def bench_document(run: Run, verdict: Verdict) -> Document:
    bench, settings = Benchmark(run), run.manifest.settings
    exact, further = list(scores.exact_matches(bench)), list(scores.pair_and_set_scores(bench))
    graded = list(scores.graded_scores(bench))
    sheets = [*exact, *further, *graded, *scores.budget_sheets(bench)]

    def evidence() -> list[Section]:
        return [
            scores.sweep_section(bench),
            Section(
                "Exact match",
                "An attribute is relevant in a row if it helps to decide that row's label. An "
                "explanation is an exact match if it ranks all of those first.",
                list(scores.overall_charts(bench)),
                exact,
            ),
            Section(
                "Pairs and sets",
                "A pair interacts in a row if the rule's own Shapley interaction index for it is "
                "not 0. A set is judged by what the rule can still do while the set's attributes "
                "are held.",
                sheets=further,
            ),
            Section("By model, encoding and players", sheets=list(scores.setup_sheets(bench))),
            Section(
                "As rules grow",
                "Exact match against the number of features that the rule uses. The heat map above "
                "gives each point's interval.",
                list(scores.growth_charts(bench)),
            ),
            scores.cost_section(bench),
            misses.losses_section(bench),
            *misses.hardest_sections(bench),
            Section(
                "Graded scores",
                "Exact match gives nothing for a near miss. These scores do, and higher is better.",
                sheets=[replace(sheet, caption=_GRADED_CAPTION) for sheet in graded],
            ),
        ]

    return run_document(
        run,
        "Which explainers find the attributes that decide the label?",
        f"{counted(len(settings['explainers']), 'explainer')} on "
        f"{counted(len(settings['datasets']), 'data set')} ({listed(settings['datasets'], 5)}), "
        f"with {counted(settings['repeats'], 'repeat')} of {settings['folds']} folds.",
        verdict,
        brief=[Section(sheets=[*sheets, *misses.hardest_patterns(bench)])],
        evidence=evidence,
        scope=_SCOPE,
        notes=[
            *_about_data(bench),
            *star_notes(bench.labels),
            *_about_training(bench),
            *_about_cells(bench, scored=True),
        ],
        setbacks=list(_about_cells(bench, scored=False)),
    )


def _about_data(bench: Benchmark) -> Iterator[str]:
    short, settings = bench.names, bench.settings
    rows, left_out = facts(bench.table, "rows"), facts(bench.table, "rows_left_out")
    sampled: dict[float, list[str]] = {}
    for part in bench.parts_with("rule"):
        name, truth = part.rows[0].dataset, part.rows[0].truth
        if short[name] != name:
            yield f"{short[name]} is `{name}`."
        elif name.startswith("planted_") and truth != "file":
            share = part.arrays["labels"].mean()
            yield f"{name} is `{part.arrays['rule']}`, which holds in {share:.0%} of the rows."
        if truth == "flips" != settings["truth"]:
            yield f"{short[name]} takes its truth from the rule's minimal flips."
        if left_out[name]:
            yield (
                f"{short[name]}: {left_out[name]:,.0f} of {rows[name]:,.0f} rows are left out, "
                "because all of their attributes are relevant or none is."
            )
        if rows[name] - left_out[name] > settings["max_rows"]:
            sampled.setdefault(rows[name], []).append(short[name])
    for total, names in sampled.items():
        yield (
            f"{listed(names)}: each repeat explains a sample of about {settings['max_rows']:,} "
            f"of the {total:,.0f} rows. Raise --max-rows for more."
        )


def _about_training(bench: Benchmark) -> Iterator[str]:
    table = bench.run.table
    folds = with_setups(table[(table["explainer"] == "") & (table["model"] != "")])
    for (dataset, setup), rows in folds.groupby(["dataset", "setup"], sort=False):
        where = bench.place(dataset, setup)
        by_fold = rows.pivot(index=["repeat", "fold"], columns="metric", values="value")
        by_fold = by_fold.reindex(columns=["own_rows_agreement", "rows_added", "passed_gate"])
        agreement, added = by_fold["own_rows_agreement"], by_fold["rows_added"]
        misled, sentences = agreement < LEAST_AGREEMENT, []
        if misled.any():
            proxies = _proxies(bench, rows.iloc[0])
            lesson = f"a proxy ({listed(proxies, 4)})" if proxies else "only part of the rule"
            sentences.append(
                f"the table's own rows taught the model {lesson} in {misled.sum()} of "
                f"{counted(len(by_fold), 'fold')}: right on every row, it agreed with the rule on "
                f"only {percent(agreement[misled].mean())}% of independently drawn rows"
            )
        if short_of_gate := int(((added > 0) & ~misled).sum()):
            sentences.append(f"its own rows did not reach 100% in {counted(short_of_gate, 'fold')}")
        if sentences:
            yield (
                f"{where}: {'; '.join(sentences)}. Up to {added.max():,.0f} rows labelled by the "
                "rule were added to training there."
            )
        # Where no row was explained, the note is the reason, which the setbacks give.
        explained = rows[rows["metric"].eq("rows_explained") & rows["value"].gt(0)]
        yield from (f"{where}: {note}." for note in explained["note"].unique() if note)


def _proxies(bench: Benchmark, fold: "pd.Series[str]") -> list[str]:
    """Name the attributes outside the rule that misled models leaned on, strongest first."""
    parts = bench.parts_with("reliance", **{k: fold[k] for k in ("dataset", "model", "encoding")})
    data = bench.data.get(fold["dataset"])
    if data is None or not parts:
        return []
    reliance = np.mean([part.arrays["reliance"] for part in parts], axis=0)
    reliance[data["inputs"]] = 0
    order = np.argsort(-reliance, kind="stable")
    return [str(data["attributes"][n]) for n in order if reliance[n] >= _LEAST_RELIANCE]


def _about_cells(bench: Benchmark, *, scored: bool) -> Iterator[str]:
    table = with_setups(bench.run.table)
    # A cell that has a cost was scored, whichever kind of explanation it gave.
    stopped = table["metric"].eq("exact_match") & table["status"].ne("ok")
    yield from _notes(bench, table[table["metric"].eq("queries") | stopped], scored=scored)
    for metric in (*PAIRS_AND_SETS, SHAPLEY_ERROR):
        notes = _notes(bench, select(table, metric=metric), scored=scored)
        yield from (f"{metric} of {note}" for note in notes)


def _notes(bench: Benchmark, cells: pd.DataFrame, *, scored: bool) -> Iterator[str]:
    def name_cells(noted: pd.DataFrame) -> str:
        labels, setups = noted["explainer"].unique(), noted["setup"].unique()
        who = "every explainer" if 1 < len(labels) == len(bench.labels) else listed(labels)
        where = listed(bench.names[name] for name in noted["dataset"].unique())
        if len(setups) < cells["setup"].nunique():
            where += f" with {listed(setups)}"
        return f"{who} on {where}"

    chosen = cells[cells["note"].ne("") & (cells["status"].eq("ok") == scored)]
    return describe_notes(chosen, name_cells, "fold", [*FOLD, "model", "encoding"])
