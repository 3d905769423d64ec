"""The report of a benchmark: its scores as tables and charts, and what a reader should know."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from whycheck._errors import counted, listed, percent
from whycheck.metrics.ranking import METRICS as RANKING
from whycheck.report import plots
from whycheck.report.document import (
    Cell,
    Chart,
    Document,
    Number,
    Section,
    Sheet,
    Verdict,
    capitalised,
    run_document,
)
from whycheck.report.scores import Score, percent_score
from whycheck.rules.rule import Rule
from whycheck.rules.suites import RULES, SUITES
from whycheck.stats._pairs import compare_pairs, find_standings
from whycheck.studies.bench import analysis, misses
from whycheck.studies.bench.analysis import FOLD, Benchmark, facts, paired_scores, with_setup
from whycheck.studies.bench.metrics import MAIN_SCORES, METRICS, PAIRS_AND_SETS, SHAPLEY_ERROR
from whycheck.studies.contenders import Column, Race, explainer_sheet, is_the_truth, star_notes
from whycheck.studies.planted import LEAST_AGREEMENT
from whycheck.studies.tidy import describe_notes, parts_with, select

_SCOPE = (
    "These scores are for models that get every row right, on data whose deciding attributes are "
    "known. They need not carry over to another model: `whycheck audit` tests that one."
)
_GRADED_CAPTION = (
    "Percent, averaged over data sets, ± the longer side of the 95% interval. Brackets count "
    "the folds of an explainer that lacks some, whose means are then not comparable."
)
_GRADED = [name for name in RANKING if name != "exact_match"]
_REFERENCES = {
    "chance": ("chance", "The exact match of a random ranking."),
    "rule_shapley": (
        "Shapley of the rule",
        "The exact match of the rule's own Shapley values, with no model.",
    ),
    "linear_svm_accuracy": (
        "linear SVM accuracy",
        "100 shows that a weighted sum of the features can state the rule.",
    ),
}
_AGREEMENTS = {
    "own_rows_agreement": "agreement, own rows",
    "rule_agreement": "agreement, as scored",
}
_GATE = "models at 100%"
_IMPOSSIBLE = "The share of the rows it sends to the model that no attribute values encode to."
_SECONDS = "The median time for a fold. The first explainer to need shared work pays for it."
_MEASURE = "exact match, % of rows"
_AXES = {
    SHAPLEY_ERROR: "Shapley error, %",
    "exact_match": _MEASURE,
    "pair_auc": "pair AUC, %",
    "sufficient": "sufficient, % of rows",
    "minimal": "minimal, % of rows",
}
"""The scores that a sweep's curves show, and the name of each one's axis."""
_LEAST_RELIANCE = 0.005

_Panel = dict[str, pd.DataFrame]
"""Under each header, the rows of the results that bear on it."""


def bench_document(bench: Benchmark, verdict: Verdict) -> Document:
    settings = bench.settings
    exact, further = list(_exact_matches(bench)), list(_pair_and_set_scores(bench))
    graded, budgets = list(_graded_scores(bench)), list(_budget_sheets(bench))

    def evidence() -> Iterator[Section]:
        yield Section(
            "Scores against budget",
            "The Shapley error is the distance from the model's exact Shapley values for all "
            "training rows. A method that aims at other values, such as LIME, need not approach 0. "
            "Model calls count every row that is asked about, repeats included, but only once "
            "where the explained rows share it, as they share LIME's samples.",
            list(_sweep_charts(bench)) if budgets else [],
            budgets,
        )
        yield Section(
            "Exact match",
            "An attribute is relevant in a row if it helps to decide that row's label. An "
            "explanation is an exact match if it ranks all of those first.",
            list(_overall_charts(bench)),
            exact,
        )
        yield Section(
            "Pairs and sets",
            "A pair interacts in a row if the rule's own Shapley interaction index for it is not "
            "0. A set is judged by what the rule can still do while the set's attributes are held.",
            sheets=further,
        )
        yield Section("By model, encoding and players", sheets=list(_setup_sheets(bench)))
        yield Section(
            "As rules grow",
            "Exact match against the number of features that the rule uses. The heat map above "
            "gives each point's interval.",
            list(_growth_charts(bench)),
        )
        yield Section(
            "Quality against cost",
            "Exact match, averaged over data sets, beside the model calls behind it: the rows that "
            "an explainer asks the model about, repeats included. The cheapest comes first.",
            list(_cost_charts(bench)),
        )
        yield misses.losses_section(bench)
        yield from misses.hardest_sections(bench)
        yield Section(
            "Graded scores",
            "Exact match gives nothing for a near miss. These scores do, and higher is better.",
            sheets=[replace(sheet, caption=_GRADED_CAPTION) for sheet in graded],
        )

    notes = [*_about_data(bench), *star_notes(bench.labels), *_about_training(bench)]
    return run_document(
        bench.run,
        "Which explainers find the attributes that decide the label?",
        f"{counted(len(bench.labels), 'explainer')} on "
        f"{counted(len(settings['datasets']), 'data set')} ({listed(settings['datasets'], 5)}), "
        f"with {counted(settings['repeats'], 'repeat')} of {settings['folds']} folds.",
        verdict,
        brief=[
            Section(sheets=[*exact, *further, *graded, *budgets, *misses.hardest_patterns(bench)])
        ],
        evidence=evidence,
        scope=_SCOPE,
        notes=[*notes, *_about_cells(bench, scored=True)],
        setbacks=list(_about_cells(bench, scored=False)),
    )


def _score_cells(results: pd.DataFrame, metric: str, planned: int = 0) -> dict[str, Cell]:
    """Write each explainer's mean over the data sets of one setup, and mark the best.

    Brackets count the folds of an explainer that has fewer than were `planned`.
    """
    results, cells = select(results, metric=metric), dict[str, Cell]()
    standings = find_standings(compare_pairs(analysis.measure_leads(results)))
    for label in results["explainer"].unique():
        score = Score.of(select(results, explainer=label), analysis.pooled)
        cell = percent_score(score.interval, score.coverage(planned), METRICS[metric].span)
        if score.high < 1e-9:
            cell = Number.percent(0, aside=cell.aside)  # An exact method's error has no margin.
        cells[label] = score.absence or replace(cell, standing=standings.get(label, ""))
    return cells


def _metric_column(results: pd.DataFrame, metric: str) -> Column:
    most = select(results, metric=metric, status="ok")["explainer"].value_counts().max()
    about = METRICS[metric]
    return Column(about.title, _score_cells(results, metric, most), about.in_report)


def _panels(bench: Benchmark) -> Iterator[tuple[str, _Panel]]:
    """Put data sets side by side; or, where setups are compared, those in a panel for each."""
    if bench.cells["setup"].eq("").all():
        yield "", {short: select(bench.table, dataset=name) for name, short in bench.names.items()}
        return
    for name, short in bench.names.items():
        panel, shared = {}, select(bench.table, dataset=name, explainer="")
        for setup, cells in select(bench.cells, dataset=name).groupby("setup", sort=False):
            model, encoding = cells[["model", "encoding"]].iloc[0]
            of_setup = select(shared, model=["", model], encoding=["", encoding])
            panel[str(setup)] = pd.concat([cells, of_setup])
        if panel:
            yield f" on {short}", panel


def _heat_map(metric: str, where: str, caption: str, labels: list[str], panel: _Panel) -> Sheet:
    not_run = dict.fromkeys(labels, "not run")
    columns = [Column(name, not_run | _score_cells(rows, metric)) for name, rows in panel.items()]
    title = capitalised(METRICS[metric].title) + where
    return explainer_sheet(title, caption, labels, columns, full_shade=100)


def _exact_matches(bench: Benchmark) -> Iterator[Sheet]:
    """Yield the heat maps of exact match, with the references and the training below them."""
    for where, panel in _panels(bench) if bench.attributing else ():
        means = {name: _mean_facts(panel, name) for name in (*_REFERENCES, *_AGREEMENTS)}
        shown = [name for name in means if any(means[name]) or name in ("chance", "rule_shapley")]
        references = [[_REFERENCES[name][0], *means[name]] for name in _REFERENCES if name in shown]
        training: list[Sequence[Cell]] = [
            [_GATE, *(f"{each.sum():.0f} of {len(each)}" for each in _facts(panel, "passed_gate"))],
            *([header, *means[name]] for name, header in _AGREEMENTS.items() if name in shown),
            ["rows explained", *(Number(n.sum(), ",.0f") for n in _facts(panel, "rows_explained"))],
        ]
        caption = (
            "Percent of test rows in which every relevant attribute outranks all others"
            f"{' by absolute value' if bench.is_absolute else ''}, "
            "± the longer side of the 95% interval over models. It has one sign where the "
            "other side ends at 0 or 100."
        )
        if "rule_agreement" in shown:
            caption += (
                " Agreement is the percent of independently drawn rows on which the model follows "
                "the rule: trained on the table's own rows, and as it was scored."
            )
        terms = dict(_REFERENCES[name] for name in _REFERENCES if name in shown)
        terms[_GATE] = "A model is explained only if it gets every row right."
        sheet = _heat_map("exact_match", where, caption, bench.attributing, panel)
        yield replace(sheet, sections=[sheet.rows, references, training], terms=terms)


def _facts(panel: _Panel, metric: str) -> list["pd.Series[float]"]:
    """Return for each column the values of a fact that is about no explainer."""
    return [select(rows, metric=metric, explainer="")["value"] for rows in panel.values()]


def _mean_facts(panel: _Panel, metric: str) -> list[Cell]:
    return [Number.percent(each.mean()) if each.count() else None for each in _facts(panel, metric)]


def _pair_and_set_scores(bench: Benchmark) -> Iterator[Sheet]:
    """Yield a heat map for each of those scores that some explainer has."""
    for name, metric in PAIRS_AND_SETS.items():
        labels = list(select(bench.run.table, metric=name)["explainer"].unique())
        caption = f"{metric.text} In percent, ± the longer side of the 95% interval over models."
        for where, panel in _panels(bench) if labels else ():
            yield _heat_map(name, where, caption, labels, panel)


def _graded_scores(bench: Benchmark) -> Iterator[Sheet]:
    for setup, results in bench.cells.groupby("setup", sort=False):
        scored = select(results, status="ok")
        means, medians = (
            scored.pivot_table("value", "explainer", "metric", how, dropna=False)
            for how in ("mean", "median")
        )
        if "exact_match" not in means:
            continue
        # A run from before a metric was added has none of it.
        columns = [_metric_column(results, name) for name in _GRADED if name in means]
        columns += [
            Column.of(name, means[name], ".3g") for name in bench.settings.get("metrics", [])
        ]
        impossible = means.reindex(columns=["impossible_share"])["impossible_share"]
        yield explainer_sheet(
            with_setup("Graded scores", setup),
            "Percent, averaged over data sets; `whycheck list` defines them. Impossible: the rows "
            "sent to the model that no attribute values encode to. Seconds: the median for a fold.",
            [label for label in bench.labels if label in means["exact_match"].dropna()],
            [
                *columns,
                Column.of("impossible", impossible, "%", _IMPOSSIBLE),
                Column.of("seconds", medians["seconds"], ".3f", _SECONDS),
            ],
        )


def _budget_sheets(bench: Benchmark) -> Iterator[Sheet]:
    for setup, results, calls in _setups(bench) if bench.settings.get(SHAPLEY_ERROR) else ():
        present = {*select(results, status="ok")["metric"], SHAPLEY_ERROR}
        scores = [_metric_column(results, name) for name in MAIN_SCORES if name in present]
        yield explainer_sheet(
            with_setup("Scores against budget", setup),
            "Model calls for each explained row, and scores in percent, averaged over data sets, ± "
            "the longer side of the 95% interval. A lower Shapley error is better.",
            bench.labels,
            [Column.of("model calls", calls, ",.0f"), *scores],
        )


def _setup_sheets(bench: Benchmark) -> Iterator[Sheet]:
    by_setup = bench.matches.groupby("setup", sort=False)
    paired = {str(setup): paired_scores(cells) for setup, cells in by_setup}
    paired = {setup: scores for setup, scores in paired.items() if len(scores)}
    scored = [set(scores.index.get_level_values("dataset")) for scores in paired.values()]
    if len(paired) < 2 or len(shared := sorted(set.intersection(*scored))) < 2:
        return
    columns = [
        Column(
            setup,
            {label: percent_score(analysis.mean_of(scores[label].loc[shared])) for label in scores},
        )
        for setup, scores in paired.items()
    ]
    caption = (
        f"Exact match, averaged over the {len(shared)} data sets that every column has a score on. "
        "A dash marks an explainer that lacks a score on some fold."
    )
    yield explainer_sheet(
        "By model, encoding and players", caption, bench.attributing, columns, 100
    )


def _setups(bench: Benchmark) -> Iterator[tuple[str, pd.DataFrame, "pd.Series[float]"]]:
    """Yield each setup, its explainers' results, and their model calls for a row."""
    for setup, results in bench.cells.groupby("setup", sort=False):
        if len(calls := analysis.calls_per_row(results)):
            yield str(setup), results, calls


def _mark_matches(bench: Benchmark, matches: pd.DataFrame) -> tuple[list[plots.Mark], str]:
    """Mark the mean exact match of each explainer that has every score, and name the others."""
    scores = paired_scores(matches)
    marks = [
        plots.Mark(label, bench.looks[label], *100 * np.array(analysis.mean_of(scores[label])))
        for label in _charted(scores)
    ]
    absent = [label for label in matches["explainer"].unique() if label not in scores]
    return marks, f" Left out, for lack of some scores: {listed(absent)}." if absent else ""


def _charted(scores: pd.DataFrame) -> list[str]:
    """Name the columns' explainers, but for one that is the truth. With no rows, name none."""
    return [label for label in map(str, scores) if len(scores) and not is_the_truth(label)]


def _overall_charts(bench: Benchmark) -> Iterator[Chart]:
    if bench.matches["setup"].nunique() == 1:
        marks, left_out = _mark_matches(bench, bench.matches)
        draw = partial(plots.interval_plot, sorted(marks, key=lambda mark: -mark.mean), _MEASURE)
        if len(marks) > 1:
            caption = f"Means, with 95% intervals that a mark may hide.{left_out}"
            yield Chart("Exact match over all data sets", draw, caption)


def _cost_charts(bench: Benchmark) -> Iterator[Chart]:
    for setup, results, calls in _setups(bench):
        marks, left_out = _mark_matches(bench, select(results, metric="exact_match"))
        marks.sort(key=lambda mark: calls[mark.name])
        costs = [calls[mark.name] for mark in marks]
        draw = partial(plots.cost_plot, marks, costs, "exact match, %", "calls a row")
        if len(marks) > 1:
            title = with_setup("Exact match against queries", setup)
            yield Chart(title, draw, f"Means, with 95% intervals.{left_out}")


def _growth_charts(bench: Benchmark) -> Iterator[Chart]:
    chance, axes = facts(bench.table, "chance"), ("features in the rule", _MEASURE)
    for suite in ("linear", "nonlinear"):
        cells = select(bench.matches, dataset=list(SUITES[suite]), status="ok")
        for setup, rows in cells[cells["truth"].ne("file")].groupby("setup", sort=False):
            means = rows.groupby(["dataset", "explainer"])["value"].mean().unstack()
            if len(means) < 2 or not _charted(means):
                continue
            by_size = means.rename(index=lambda name: len(Rule(RULES[name]).columns)).sort_index()
            curves, floors = 100 * by_size[_charted(means)], chance.reindex(means.index)
            yield Chart(
                with_setup(f"{suite.title()} rules", setup),
                partial(plots.line_plot, curves, bench.looks, *axes, percents=True),
                "" if floors.hasnans else f"Chance is at most {percent(floors.max())}%.",
            )


def _sweep_charts(bench: Benchmark) -> Iterator[Chart]:
    parts = parts_with(bench.run, "error_output")
    units = {part.rows[0].explainer: str(part.arrays["error_output"]) for part in parts}
    caption = "Means over data sets, with 95% intervals over the fitted models."
    for (setup, results, calls), metric in product(_setups(bench), _AXES):
        scored, is_error = select(results, metric=metric, status="ok"), metric == SHAPLEY_ERROR
        # An explainer that lacks a data set is left out, since that would move its mean.
        means = {
            str(label): analysis.pooled(rows)
            for label, rows in scored.groupby("explainer", sort=False)
            if rows["dataset"].nunique() == scored["dataset"].nunique()
        }
        race = Race(bench.run, means, calls, units if is_error else {}, is_error)
        charts = race.charts(capitalised(METRICS[metric].title), _AXES[metric], caption)
        for chart in charts if len(scored) else ():
            yield replace(chart, title=with_setup(chart.title, setup))


def _about_data(bench: Benchmark) -> Iterator[str]:
    short, settings = bench.names, bench.settings
    rows, left_out = facts(bench.table, "rows"), facts(bench.table, "rows_left_out")
    sampled: dict[float, list[str]] = {}
    for part in parts_with(bench.run, "rule"):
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
    folds = analysis.with_setups(table[(table["explainer"] == "") & (table["model"] != "")])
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
    parts = parts_with(bench.run, "reliance", **fold[["dataset", "model", "encoding"]])
    data = bench.data.get(fold["dataset"])
    if data is None or not parts:
        return []
    reliance = np.mean([part.arrays["reliance"] for part in parts], axis=0)
    reliance[data["inputs"]] = 0
    order = np.argsort(-reliance, kind="stable")
    return [str(data["attributes"][n]) for n in order if reliance[n] >= _LEAST_RELIANCE]


def _about_cells(bench: Benchmark, *, scored: bool) -> Iterator[str]:
    table = analysis.with_setups(bench.run.table)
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
