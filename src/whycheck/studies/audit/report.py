"""The report of an audit: its outline, its tables and charts, and what a reader should know."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from whycheck._errors import counted, listed, percent, shortened
from whycheck.explainers.registry import CONTROLS
from whycheck.metrics.behaviour import curve_steps
from whycheck.metrics.metric import Metric
from whycheck.report.document import (
    Cell,
    Chart,
    Document,
    Number,
    Section,
    Sheet,
    Verdict,
    run_document,
    with_standing,
)
from whycheck.report.plots import Mark, bar_plot, interval_plot, line_plot
from whycheck.report.scores import percent_score, read_scores
from whycheck.rules.planted import SHAPES
from whycheck.rules.rule import Rule
from whycheck.runs.task import MODEL_PART
from whycheck.stats._pairs import find_standings
from whycheck.studies.audit import analysis, metrics
from whycheck.studies.audit.analysis import Audit
from whycheck.studies.audit.metrics import MEASURES, OF_CLASSES, QUESTIONS, RELATIVE_ERROR
from whycheck.studies.audit.standings import Standing
from whycheck.studies.audit.verdict import write_score
from whycheck.studies.contenders import IN_UNIT, Column, Race, explainer_sheet, star_notes
from whycheck.studies.tidy import describe_notes, parts_with, select

_MOST_ATTRIBUTES = 15
_SCOPE = (
    "An audit says which explainer describes this model, on these rows. It does not say that the "
    "model is right, or that an attribute causes the outcome."
)
_ABOUT_MARGINS = "± is the 95% margin. It has one sign where the score's range cuts the other side."
_DIRECTIONS = {True: " Higher is better.", False: " Lower is better.", None: ""}
_CALLS = {
    "model_calls": ("calls", "The rows that the model had to work out for it."),
    "queries": ("queries", "The rows that it asked the model about."),
}
_AGREEMENT = "Its mean rank correlation with the other explainers."
_IMPOSSIBLE = "The percent of its queries that no attribute values encode to."
_WORST_ROWS = {
    "contributed": (
        "contributions",
        "Its largest attributions, beside the largest Shapley values in its own unit.",
        ["Shapley's", "cosine"],
    ),
    "changes": (
        "changes",
        "Its top attributes, beside those in the smallest flip sets. Extra is how many more of its "
        "top attributes it takes to change the class.",
        ["the model's", "extra"],
    ),
}
"""For each question: its subject, a caption, and the headers of the truth and of the score."""


def audit_document(audit: Audit, verdict: Verdict) -> Document:
    settings, sheets = audit.settings, _ScoreSheets(audit)
    answers, race = list(sheets.answers()) if audit.asks_questions else [], sheets.race()
    unplanted = select(audit.run.table, metric="passed_gate", status="skipped")
    cautions = [*_outdated(audit), *star_notes(audit.labels), *cell_notes(audit, scored=True)]
    unscored = list(cell_notes(audit, scored=False))

    def evidence() -> Iterator[Section]:
        yield race
        yield Section(
            "The three questions" if audit.has_classes else "The ranking",
            "Lines are 95% intervals over batches of rows, each explained with its own seed and "
            "sample of the background. Places come from tests that pair the rows, so explainers "
            "whose lines overlap can still differ. “Like a control” means not shown to beat both "
            "controls: `constant` gives every row the attributes' mean importance, and `random` "
            "gives noise.",
            [_chart(audit, each) for each in audit.standings.values() if len(each.scores)],
            answers,
        )
        against = "speak against the class" if audit.has_classes else "lower the prediction"
        yield Section(
            "Deletion curves",
            "Attributes are replaced by those of background rows, the explainer's top one first. "
            "A good explainer makes the output fall fast, and rise fast as they are put back. "
            f"A curve turns back where it reaches the attributes that {against}.",
            list(_curves(audit)),
        )
        yield _importance(audit)
        yield Section(
            "The worst rows",
            "Even a recommended explainer can mislead in some rows. Rows count from 0."
            + ("" if audit.run.shows_rows else " To see their values, add `--show-rows`."),
            sheets=list(worst_row_sheets(audit)),
        )
        yield Section("All scores", sheets=sheets.details(), points=list(_dashes(audit)))
        if model := audit.run.manifest.model:
            facts = {
                "kind": model.name,
                "library": f"{model.library} {model.version}".strip(),
                "preprocessing": ", ".join(model.preprocessing),
                "settings": ", ".join(f"{name}={value}" for name, value in model.settings.items()),
            }
            yield Section("The model", facts={name: text for name, text in facts.items() if text})

    return run_document(
        audit.run,
        "Which explainer is right about this model?",
        f"An audit of {counted(len(audit.attributions.keys() - CONTROLS), 'explainer')} on the "
        f"model `{settings['model']}` and the table `{settings['dataset']}`.",
        verdict,
        brief=[Section(sheets=[*race.sheets, *(answers or sheets.details()[:1])])],
        evidence=evidence if audit.data else list,
        scope=_SCOPE,
        notes=[*_about_truth(audit), *_about_rules(audit, scored=True), *cautions],
        setbacks=[
            *(f"Planted rules were skipped: {note}." for note in unplanted["note"]),
            *_about_rules(audit, scored=False),
            *unscored,
        ],
        brief_notes=[*cautions, *unscored],
    )


def _chart(audit: Audit, standing: Standing) -> Chart:
    question = standing.question
    near = f"within {question.margin}\nof the best" if standing.placed("close") else "best"
    groups = {
        near: standing.placed("leader", "close"),
        "undecided": standing.placed("undecided"),
        "behind": standing.placed("behind"),
        "like a\ncontrol": standing.placed("like a control"),
        "ruled out": standing.placed("ruled out"),
        "controls": list(CONTROLS),
    }
    marks = [
        Mark(label, audit.looks[label], *standing.interval(label), group=group)
        for group, labels in groups.items()
        for label in labels
    ]
    measure = f"{question.axis} ({question.about.better} is better)"
    return Chart(question.asks, partial(interval_plot, marks, measure), question.about.text)


def _curves(audit: Audit) -> Iterator[Chart]:
    # Curves over different rows could not be compared.
    if (areas := audit.by_row("deletion_area").dropna(axis=1)).empty:
        return
    rows, steps = areas.index.get_level_values("row"), curve_steps(len(audit.data["attributes"]))
    measure = "mean output for the predicted class"
    caption = f"The mean over {counted(len(rows), 'row')}."
    if not audit.has_classes:
        measure = "mean prediction"
    elif audit.is_quantity:
        measure = "mean output, toward the row's side of the threshold"
        caption += " A row at or below the threshold counts as 1 minus the model's number."
    for kind, change in (("deletion", "removed"), ("insertion", "put back")):
        means = {n: audit.stacked(n, kind).loc[rows].mean().to_numpy() for n in areas.columns}
        curves, axis = pd.DataFrame(means, steps), f"attributes {change}"
        title = f"{kind.title()}: {'lower' if kind == 'deletion' else 'higher'} is better"
        yield Chart(title, partial(line_plot, curves, audit.looks, axis, measure), caption)


def _importance(audit: Audit) -> Section:
    sizes = pd.DataFrame(
        {k: v.abs().mean() for k, v in audit.attributions.items() if k not in CONTROLS}
    )
    if sizes.empty:
        return Section()
    choice = audit.recommended("contributed")
    shares = sizes / sizes.sum()
    order = sizes[choice] if choice in sizes else shares.mean(axis=1)
    shown = order.sort_values(ascending=False, kind="stable").index[:_MOST_ATTRIBUTES]
    part = f" These are the top {len(shown)} of {len(sizes)}." if len(shown) < len(sizes) else ""
    charts = []
    if choice and choice in sizes:
        bars = [Mark(name, audit.looks[choice], sizes[choice][name]) for name in shown]
        draw = partial(bar_plot, bars, "mean absolute attribution", audit.digits)
        charts.append(Chart(f"Overall importance by {choice}", draw, part))
    top = shares.loc[shown[:8]]
    sheet = explainer_sheet(
        "Overall importance by each explainer",
        f"The percent of each explainer's total that falls on the top {len(top)} attributes.",
        sizes.columns,
        [Column.of(shortened(str(name)), row, "%") for name, row in top.iterrows()],
        full_shade=np.nan_to_num(100 * top.max().max()),
    )
    text = "An attribute's importance is the mean size of its attribution over the audited rows."
    if not choice:
        text += " No explainer is recommended, so none of these is shown to be right."
    return Section("What the model leans on", text, charts, [sheet])


def _dashes(audit: Audit) -> Iterator[str]:
    """Say why an explainer that ran lacks one of its scores."""
    names = [name for name in MEASURES if audit.has_classes or name not in OF_CLASSES]
    cells = select(audit.run.table, truth="flips", metric=names)
    is_scored = cells["status"].eq("ok")
    has_run = is_scored.groupby([cells["explainer"], cells["fold"]]).transform("any")
    for (metric, note), rows in cells[has_run & ~is_scored].groupby(["metric", "note"]):
        who = listed(rows["explainer"].unique())
        yield f"{MEASURES[str(metric)].title} is not measured for {who}: {note!s}."


def _about_truth(audit: Audit) -> Iterator[str]:
    settings, of_model = audit.settings, select(audit.run.table, explainer="", truth="flips")
    facts = of_model.groupby("metric")["value"]
    totals, means = facts.sum(), facts.mean()
    if "rows" in totals:
        yield (
            f"{settings['model']} was audited on {totals.get('rows_explained', 0):,.0f} different "
            f"rows of the {totals['rows']:,.0f} in {settings['dataset']}.{_fit(audit, totals)}"
        )
    if audit.has_classes and "relevant_attributes" in means and audit.data:
        exact = "exact, over every combination of the levels in the table"
        caveat = select(of_model, metric="rows_explained", status="ok")["note"].max()
        yield (
            f"The truth is {caveat or exact}. "
            f"In the mean row, {means['relevant_attributes']:.1f} of "
            f"{len(audit.data['attributes'])} attributes were found in a minimal flip set."
        )
    if len(fewest := audit.stacked("", "fewest_held")):
        proven = int(audit.stacked("", "is_fewest_proven").to_numpy().sum())
        yield (
            f"In the mean row, holding {fewest.to_numpy().mean():.1f} attributes keeps the class "
            f"for 95% of background rows. Every smaller set was tried in {proven:,} of "
            f"{counted(len(fewest), 'row')}."
        )
    yield from _about_reference(audit)


def _about_reference(audit: Audit) -> Iterator[str]:
    for unit, error in audit.reference_errors.items():
        yield (
            f"The Shapley values{IN_UNIT.get(unit, '').lstrip(',')} are estimates, with a relative "
            f"error of about {percent(error)}%. That is a floor under any error from them."
        )


def _outdated(audit: Audit) -> Iterator[str]:
    if audit.asks_questions and audit.is_version_1 and audit.has_classes:
        yield (
            "An earlier release made this audit, and proved its truth by weaker checks of the "
            "model, so audit it again. For values toward each row's own class, add "
            "`--toward predicted` or `target='predicted'` to its calls of `explain`."
        )


def _fit(audit: Audit, facts: "pd.Series[float]") -> str:
    """Say how well the model predicts the table's target, if that is known."""
    if "r2" not in facts:
        accuracy = facts.get("accuracy")
        return "" if accuracy is None else f" Its accuracy on the table is {percent(accuracy)}%."
    text = (
        f" Its R² on the table is {facts['r2']:.3f}, and its mean absolute error "
        f"{facts['mean_absolute_error']:,.{audit.digits}f}."
    )
    if facts["r2"] < 0:
        text += (
            " That is worse than predicting the mean, so its output may be on another scale than "
            "the target, as a ranker's is, or that of a model fitted on logarithms."
        )
    return text


def _about_rules(audit: Audit, *, scored: bool) -> Iterator[str]:
    """Write the planted rules without the values that they test, which only version 1 stores."""
    for part in audit.run.parts:
        row = part.rows[0]
        if part.name != MODEL_PART or scored == bool(row.note):
            continue
        rule = str(part.arrays.get("rule", ""))
        if not (rule and audit.run.shows_rows):
            columns = Rule(rule).columns if rule else part.arrays["tested"]
            template, _ = SHAPES[row.dataset.removeprefix("planted_")]
            rule = template.format(*(f"test({column})" for column in columns))
        yield f"{row.dataset} is `{rule}`." + (f" Skipped: {row.note}." if row.note else "")


def cell_notes(audit: Audit, *, scored: bool) -> Iterator[str]:
    """Say what `explain` would warn of where cells were scored, or else why they were not."""

    def name_explainers(cells: pd.DataFrame) -> str:
        labels = cells["explainer"].unique()
        return listed(label or "The search for minimal flips" for label in labels)

    obstacles = {part.rows[0].note for part in audit.run.parts if part.name == MODEL_PART}
    cells = audit.outcomes[~audit.outcomes["note"].isin({"", *obstacles})]
    # The caveat on a search that succeeded is told with the truth.
    is_ok = cells["status"].eq("ok")
    chosen = cells[is_ok & cells["explainer"].ne("") if scored else ~is_ok]
    return describe_notes(chosen, name_explainers, "task", ["dataset", "fold"])


class _ScoreSheets:
    """Lays out the scores of the explainers that have any, from the best on the first question."""

    def __init__(self, audit: Audit) -> None:
        summary = analysis.summarise(audit)
        self._audit, scored = audit, summary[summary["rows"] > 0]
        self._scores = {
            key: {
                label: score for (label,), score in read_scores(rows, ["explainer"], "rows").items()
            }
            for key, rows in scored.groupby(["truth", "metric"])
        }
        means = select(scored, metric="contributed").set_index("explainer")["mean"]
        means = means.reindex(summary["explainer"].unique())
        # One without a score defines the first question's truth.
        means = means.sort_values(ascending=False, kind="stable", na_position="first")
        self._labels = [label for label in means.index if label in set(scored["explainer"])]
        ranked = [name for name, each in MEASURES.items() if each.higher_is_better is not None]
        pairs = select(analysis.compare_explainers(audit), metric=ranked).groupby("metric")
        self._standings = {name: find_standings(own) for name, own in pairs}
        # On the questions, a table must say what the verdict says.
        for name, standing in audit.standings.items():
            unbeaten = dict.fromkeys(standing.placed("close", "undecided"), "tied")
            self._standings[name] = unbeaten | dict.fromkeys(standing.best, "best")
        calls, seconds, impossible = (column for _, column in audit.costs.items())
        header, meaning = _CALLS[str(calls.name)]
        self._costs = [
            Column.of(header, calls, ",.0f", meaning),
            Column.of("ms", 1000 * seconds, ",.1f"),
            Column.of("impossible", impossible, "%", _IMPOSSIBLE),
        ]

    def answers(self) -> Iterator[Sheet]:
        """Yield the one short table: each question's score and the user's own, beside the cost."""
        asked = [name for name in QUESTIONS if ("flips", name) in self._scores]
        names = [*asked, *self._audit.settings["metrics"]]
        exact = [
            [name, *(None for _ in names), None, ms] for name, ms in _exact_answers(self._audit)
        ]
        lines = [
            f"`{n}` is the {QUESTIONS[n].axis}; {QUESTIONS[n].perfect} is perfect." for n in asked
        ]
        lines.append(
            f"{_ABOUT_MARGINS} Model calls and milliseconds are for each row. A method has no "
            "score where it is the reference itself."
            + (" Below the line is what whycheck's own answers cost." if exact else "")
        )
        columns = [*(Column(name, self._cells(name)) for name in names), *self._costs[:2]]
        title = "Distance from the exact answers"
        sheet = explainer_sheet(title, "\n".join(lines), self._labels, columns)
        if self._labels:
            yield replace(sheet, sections=[sheet.rows, exact], terms={})

    def race(self) -> Section:
        """Give the error against model calls, if the run has a sweep."""
        audit, calls = self._audit, self._audit.costs.iloc[:, 0]
        known = self._scores.get(("flips", RELATIVE_ERROR), {})
        scores = {label: known[label] for label in audit.racers if label in known}
        most = max((score.scored for score in scores.values()), default=0)
        # A mean over other rows could not be compared.
        errors = {label: score.interval for label, score in scores.items() if score.scored == most}
        units = {label: audit.stored(label, "output")[0] for label in errors}
        floors = {u: error for u, error in audit.reference_errors.items() if u in units.values()}
        span, standings = audit.span(RELATIVE_ERROR), self._standings.get(RELATIVE_ERROR, {})
        cells = {
            label: with_standing(percent_score(error, span=span), standings.get(label))
            for label, error in errors.items()
        }
        caption = (
            "The distance from the Shapley values in each explainer's own unit, as a percent of "
            f"their size, with its 95% interval over {counted(most, 'row')}."
        )
        caption = " ".join([caption, *_about_reference(audit)])
        columns = [Column.of("model calls", calls, ",.0f"), Column("Shapley error", cells)]
        race = Race(audit.run, errors, calls, units, is_error=True, floors=floors)
        return Section(
            "Error against budget",
            "These explainers could ask the model, but not read it. Every row that one asks about "
            "is a call, repeats and the background's own rows included. A method that aims at "
            "other values, such as LIME, need not approach 0.",
            list(race.charts("Shapley error", "Shapley error, %", caption)),
            [explainer_sheet("Error against budget", caption, errors, columns)] if errors else [],
        )

    def details(self) -> list[Sheet]:
        """Return the tables of all the other scores."""
        audit, character = self._audit, metrics.CHARACTER_WITHOUT_CLASSES
        about_truth = f"{_ABOUT_MARGINS} Rows that all score alike give none."
        about_removal = "An attribute is removed by giving it the background's values."
        if audit.has_classes:
            character = metrics.CHARACTER
            about_truth = (
                "A minimal flip set is a group of attributes whose change alters the prediction, "
                f"and of which none can be spared. {about_truth}"
            )
        if audit.is_quantity:
            about_truth += " The Shapley error is in the units of the prediction."
            about_removal += " Deletion, insertion and the gaps are in the units of the prediction."
        if audit.is_quantity and audit.has_classes:
            about_removal += (
                " A row at or below the threshold counts as 1 minus its prediction, so of deletion "
                "and insertion only the differences between explainers mean anything."
            )
        about_rules = (
            "Clones of the estimator, fitted on these rows under known rules. An attribute is "
            "relevant if the rule needs it."
        )
        about_cost = "Calls and time are for each explained row."
        users = {name: metrics.OF_A_USER._replace(title=name) for name in audit.settings["metrics"]}
        pairs = analysis.agreement(audit)
        pairs = pairs[~pairs[["explainer", "other"]].isin(CONTROLS).any(axis=1)]
        means = pairs.melt("agreement", value_name="label").groupby("label")["agreement"].mean()
        further = [Column.of("agreement", means, ".3f", _AGREEMENT), *self._costs]
        tables = [
            ("The model's own truth", about_truth, self._columns(metrics.OWN_TRUTH | users)),
            ("Planted rules", about_rules, self._columns(metrics.PLANTED, "rule")),
            ("Behaviour", about_removal, self._columns(metrics.FAITHFULNESS)),
            ("Stability and cost", about_cost, self._columns(character) + further),
        ]
        return [
            explainer_sheet(title, caption, self._labels, columns)
            for title, caption, columns in tables
            if self._labels and columns
        ]

    def _columns(self, wanted: Mapping[str, Metric], truth: str = "flips") -> list[Column]:
        """Make a column for each of those scores that was measured."""
        return [
            Column(m.title, self._cells(name, truth), m.text + _DIRECTIONS[m.higher_is_better])
            for name, m in wanted.items()
            if (truth, name) in self._scores
        ]

    def _cells(self, metric: str, truth: str = "flips") -> dict[str, Cell]:
        audit, span, cells = self._audit, self._audit.span(metric, truth), {}
        digits = audit.digits if metric in metrics.IN_OUTPUT_UNITS else 3
        digits = QUESTIONS[metric].digits if metric in QUESTIONS else digits
        has_margin = metric not in metrics.FAITHFULNESS | metrics.CHARACTER
        for label, score in self._scores.get((truth, metric), {}).items():
            cell = write_score(score.mean, score.interval.reach * has_margin, digits, span)
            if metric == "shapley_error":
                units = {"logit", "raw"}.intersection(audit.stored(label, "output"))
                cell = replace(cell, aside="".join(units))
            cells[label] = with_standing(cell, self._standings.get(metric, {}).get(label))
        return cells


def _exact_answers(audit: Audit) -> Iterator[tuple[str, Number]]:
    """Yield the exact answers that whycheck offers, each with its milliseconds for a row."""
    truths = [part.arrays for part in parts_with(audit.run, "answers")]
    titles = {str(audit.data.get("exact_output")): "exact Shapley values"}
    if any(truth["are_flips_exact"].any() for truth in truths):
        titles["changes"] = "proven flip sets"
    for answer, title in titles.items():
        timed = [truth for truth in truths if answer in truth["answers"]]
        rows = sum(len(truth["rows"]) for truth in timed)
        seconds = sum(truth["answer_seconds"][truth["answers"] == answer].item() for truth in timed)
        if rows:
            yield title, Number(1000 * seconds / rows, ",.1f")


def worst_row_sheets(audit: Audit) -> Iterator[Sheet]:
    """Yield the worst rows of the explainers recommended for contributions and for changes."""
    texts = ["row", "predicted"] if audit.has_classes else ["row"]
    for question, (subject, caption, headers) in _WORST_ROWS.items():
        if question in audit.standings and len(
            worst := analysis.worst_rows(audit, question, question)
        ):
            spec = ".0f" if question == "changes" else ".3f"
            cells = worst[[*texts, *worst.columns[-2:], question]].itertuples(index=False)
            body: list[list[Cell]] = [[*map(str, words), Number(n, spec)] for *words, n in cells]
            title = f"Where {audit.recommended(question)} is most wrong about {subject}"
            header = [*texts, "its top attributes", *headers]
            yield Sheet(title, caption, header, [body], text_columns=len(header) - 1)
