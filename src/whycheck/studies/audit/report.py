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
from whycheck.report.plots import Looks, Mark, bar_plot, interval_plot, line_plot
from whycheck.report.scores import percent_cell, read_scores
from whycheck.rules.planted import SHAPES
from whycheck.rules.rule import Rule
from whycheck.runs.run import Run
from whycheck.runs.task import MODEL_PART
from whycheck.stats._means import Interval
from whycheck.stats._pairs import find_standings
from whycheck.studies.audit import analysis, metrics
from whycheck.studies.audit.analysis import described, has_classes, is_quantity, stacked
from whycheck.studies.audit.metrics import MEASURES, OF_CLASSES, QUESTIONS, RELATIVE_ERROR
from whycheck.studies.audit.standings import Standing, compare_explainers, standings
from whycheck.studies.audit.verdict import recommended
from whycheck.studies.planted.labels import marked, star_notes
from whycheck.studies.sweeps import IN_UNIT, Race, looks_of
from whycheck.studies.tidy import describe_notes, select

_MOST_ATTRIBUTES = 15
_SCOPE = (
    "An audit says which explainer describes this model, on these rows. It does not say that the "
    "model is right, or that an attribute causes the outcome."
)
_ABOUT_MARGINS = "± is the 95% margin. It has one sign where the score's range cuts the other side."
_DIRECTIONS = {True: " (higher is better)", False: " (lower is better)", None: ""}
_CALLS = {
    "model_calls": ("calls", "The rows that the model had to work out for it."),
    "queries": ("queries", "The rows that it asked the model about."),
}
_RACE_HEADER = ["explainer", "model calls", "Shapley error"]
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


def audit_document(run: Run, verdict: Verdict) -> Document:
    settings, sheets = run.manifest.settings, _ScoreSheets(run)
    answers = list(sheets.answers()) if analysis.asks_questions(run) else []
    race = sheets.race()
    audited = analysis.attributions(run).keys() - CONTROLS
    unplanted = select(run.table, metric="passed_gate", status="skipped")
    unscored = list(cell_notes(run, scored=False))
    return run_document(
        run,
        "Which explainer is right about this model?",
        f"An audit of {counted(len(audited), 'explainer')} on the model "
        f"`{settings['model']}` and the table `{settings['dataset']}`.",
        verdict,
        brief=[Section(sheets=[*race.sheets, *(answers or sheets.details()[:1])])],
        evidence=lambda: [race, *_evidence(run, answers, sheets.details())],
        scope=_SCOPE,
        notes=list(_notes(run)),
        setbacks=[
            *(f"Planted rules were skipped: {note}." for note in unplanted["note"]),
            *_about_rules(run, scored=False),
            *unscored,
        ],
        brief_notes=[*_outdated(run), *cell_notes(run, scored=True), *unscored],
    )


def _evidence(run: Run, answers: list[Sheet], details: list[Sheet]) -> list[Section]:
    against = "speak against the class" if has_classes(run) else "lower the prediction"
    facts = {}
    if model := run.manifest.model:
        facts = {
            "kind": model.name,
            "library": f"{model.library} {model.version}".strip(),
            "preprocessing": ", ".join(model.preprocessing),
            "settings": ", ".join(f"{name}={value}" for name, value in model.settings.items()),
        }
    return [
        Section(
            "The three questions" if has_classes(run) else "The ranking",
            "Lines are 95% intervals over batches of rows, each explained with its own seed and "
            "sample of the background. Places come from tests that pair the rows, so explainers "
            "whose lines overlap can still differ. “Like a control” means not shown to beat both "
            "controls: `constant` gives every row the attributes' mean importance, and `random` "
            "gives noise.",
            [_chart(each, looks_of(run)) for each in standings(run).values() if len(each.scores)],
            answers,
        ),
        Section(
            "Deletion curves",
            "Attributes are replaced by those of background rows, the explainer's top one first. "
            "A good explainer makes the output fall fast, and rise fast as they are put back. "
            f"A curve turns back where it reaches the attributes that {against}.",
            list(_curves(run)),
        ),
        _importance(run, recommended(run, "contributed")),
        Section(
            "The worst rows",
            "Even a recommended explainer can mislead in some rows. Rows count from 0."
            + ("" if run.shows_rows else " To see their values, add `--show-rows`."),
            sheets=list(worst_row_sheets(run)),
        ),
        Section("All scores", sheets=details, points=list(_dashes(run))),
        Section("The model", facts={name: text for name, text in facts.items() if text}),
    ]


def _chart(standing: Standing, looks: Looks) -> Chart:
    question, marks = standing.question, []
    near = f"within {question.margin}\nof the best" if standing.placed("close") else "best"
    groups = {
        near: standing.placed("leader", "close"),
        "undecided": standing.placed("undecided"),
        "behind": standing.placed("behind"),
        "like a\ncontrol": standing.placed("like a control"),
        "ruled out": standing.placed("ruled out"),
        "controls": list(CONTROLS),
    }
    for group, labels in groups.items():
        for label in labels:
            marks.append(Mark(label, looks[label], *standing.interval(label), group=group))
    measure = f"{question.axis} ({question.about.better} is better)"
    return Chart(question.asks, partial(interval_plot, marks, measure), question.about.text)


def _curves(run: Run) -> Iterator[Chart]:
    data, areas = described(run), analysis.by_row(run, "deletion_area")
    # Curves over different rows could not be compared.
    labels = [str(label) for label in areas.dropna(axis=1)]
    if not data or areas.empty or not labels:
        return
    rows, steps = areas.index.get_level_values(-1), curve_steps(len(data["attributes"]))
    measure = "mean output for the predicted class"
    caption = f"The mean over {counted(len(rows), 'row')}."
    if not has_classes(run):
        measure = "mean prediction"
    elif is_quantity(run):
        measure = "mean output, toward the row's side of the threshold"
        caption += " A row at or below the threshold counts as 1 minus the model's number."
    for kind, change in (("deletion", "removed"), ("insertion", "put back")):
        means = {label: stacked(run, label, kind).loc[rows].mean().to_numpy() for label in labels}
        curves = pd.DataFrame(means, steps)
        yield Chart(
            f"{kind.title()}: {'lower' if kind == 'deletion' else 'higher'} is better",
            partial(line_plot, curves, looks_of(run), f"attributes {change}", measure),
            caption,
        )


def _importance(run: Run, choice: str | None) -> Section:
    audited = {k: v for k, v in analysis.attributions(run).items() if k not in CONTROLS}
    sizes = pd.DataFrame({label: values.abs().mean() for label, values in audited.items()})
    if sizes.empty or not described(run):
        return Section("What the model leans on")
    shares = sizes / sizes.sum()
    order = sizes[choice] if choice in sizes else shares.mean(axis=1)
    shown = order.sort_values(ascending=False, kind="stable").index[:_MOST_ATTRIBUTES]
    part = f" These are the top {len(shown)} of {len(sizes)}." if len(shown) < len(sizes) else ""
    charts = []
    if choice and choice in sizes:
        look = looks_of(run)[choice]
        bars = [Mark(name, look, sizes[choice][name]) for name in shown]
        draw = partial(bar_plot, bars, "mean absolute attribution", analysis.output_digits(run))
        charts.append(Chart(f"Overall importance by {choice}", draw, part))
    top = shares.loc[shown[:8]].T
    sheet = Sheet(
        "Overall importance by each explainer",
        f"The percent of each explainer's total that falls on the top {top.shape[1]} attributes.",
        ["explainer", *map(shortened, top.columns)],
        [[[marked(label), *map(percent_cell, row)] for label, *row in top.itertuples()]],
        shades=(top / top.max().max()).to_numpy().tolist(),
    )
    text = "An attribute's importance is the mean size of its attribution over the audited rows."
    if not choice:
        text += " No explainer is recommended, so none of these is shown to be right."
    return Section("What the model leans on", text, charts, [sheet])


def _dashes(run: Run) -> Iterator[str]:
    """Say why an explainer that ran lacks one of its scores."""
    names = [name for name in MEASURES if has_classes(run) or name not in OF_CLASSES]
    cells = select(run.table, truth="flips", metric=names)
    is_scored = cells["status"].eq("ok")
    has_run = is_scored.groupby([cells["explainer"], cells["fold"]]).transform("any")
    for (metric, note), rows in cells[has_run & ~is_scored].groupby(["metric", "note"]):
        who = listed(rows["explainer"].unique())
        yield f"{MEASURES[str(metric)].title} is not measured for {who}: {note!s}."


def _notes(run: Run) -> Iterator[str]:
    settings, of_model = run.manifest.settings, select(run.table, explainer="", truth="flips")
    facts = of_model.groupby("metric")["value"]
    totals, means = facts.sum(), facts.mean()
    if "rows" in totals:
        yield (
            f"{settings['model']} was audited on {totals.get('rows_explained', 0):,.0f} different "
            f"rows of the {totals['rows']:,.0f} in {settings['dataset']}.{_fit(run, totals)}"
        )
    if has_classes(run) and "relevant_attributes" in means and "attributes" in described(run):
        exact = "exact, over every combination of the levels in the table"
        caveat = select(of_model, metric="rows_explained", status="ok")["note"].max()
        yield (
            f"The truth is {caveat or exact}. "
            f"In the mean row, {means['relevant_attributes']:.1f} of "
            f"{len(described(run)['attributes'])} attributes were found in a minimal flip set."
        )
    if len(fewest := stacked(run, "", "fewest_held")):
        proven = int(stacked(run, "", "is_fewest_proven").to_numpy().sum())
        yield (
            f"In the mean row, holding {fewest.to_numpy().mean():.1f} attributes keeps the class "
            f"for 95% of background rows. Every smaller set was tried in {proven:,} of "
            f"{counted(len(fewest), 'row')}."
        )
    yield from _about_reference(run)
    yield from _outdated(run)
    yield from star_notes(settings["explainers"])
    yield from _about_rules(run, scored=True)
    yield from cell_notes(run, scored=True)


def _about_reference(run: Run) -> Iterator[str]:
    for unit, error in analysis.reference_errors(run).items():
        yield (
            f"The Shapley values{IN_UNIT.get(unit, '').lstrip(',')} are estimates, with a relative "
            f"error of about {percent(error)}%. That is a floor under any error from them."
        )


def _outdated(run: Run) -> Iterator[str]:
    if analysis.asks_questions(run) and run.manifest.format_version == 1 and has_classes(run):
        yield (
            "An earlier release made this audit, and proved its truth by weaker checks of the "
            "model, so audit it again. For values toward each row's own class, add "
            "`--toward predicted` or `target='predicted'` to its calls of `explain`."
        )


def _fit(run: Run, facts: "pd.Series[float]") -> str:
    """Say how well the model predicts the table's target, if that is known."""
    if "r2" not in facts:
        accuracy = facts.get("accuracy")
        return "" if accuracy is None else f" Its accuracy on the table is {percent(accuracy)}%."
    text = (
        f" Its R² on the table is {facts['r2']:.3f}, and its mean absolute error "
        f"{facts['mean_absolute_error']:,.{analysis.output_digits(run)}f}."
    )
    if facts["r2"] < 0:
        text += (
            " That is worse than predicting the mean, so its output may be on another scale than "
            "the target, as a ranker's is, or that of a model fitted on logarithms."
        )
    return text


def _about_rules(run: Run, *, scored: bool) -> Iterator[str]:
    """Write the planted rules without the values that they test, which only version 1 stores."""
    for part in run.parts:
        row = part.rows[0]
        if part.name != MODEL_PART or scored == bool(row.note):
            continue
        rule = str(part.arrays.get("rule", ""))
        if not (rule and run.shows_rows):
            columns = Rule(rule).columns if rule else part.arrays["tested"]
            template, _ = SHAPES[row.dataset.removeprefix("planted_")]
            rule = template.format(*(f"test({column})" for column in columns))
        yield f"{row.dataset} is `{rule}`." + (f" Skipped: {row.note}." if row.note else "")


def cell_notes(run: Run, *, scored: bool) -> Iterator[str]:
    """Say what `explain` would warn of where cells were scored, or else why they were not."""

    def name_explainers(cells: pd.DataFrame) -> str:
        labels = cells["explainer"].unique()
        return listed(label or "The search for minimal flips" for label in labels)

    obstacles = {part.rows[0].note for part in run.parts if part.name == MODEL_PART}
    searches = select(run.table, metric="rows_explained", status=["skipped", "failed"])
    cells = select(run.table, metric=["deletion_area", "exact_match"])
    cells = pd.concat([searches, cells[~cells["note"].isin({"", *obstacles})]])
    chosen = cells[cells["status"].eq("ok") == scored]
    return describe_notes(chosen, name_explainers, "task", ["dataset", "fold"])


class _ScoreSheets:
    """Lays out the scores of the explainers that have any, from the best on the first question."""

    def __init__(self, run: Run) -> None:
        summary = analysis.summarise(run)
        scored = summary[summary["rows"] > 0]
        self._run, self._digits = run, analysis.output_digits(run)
        self._scores = read_scores(scored, ["truth", "metric", "explainer"], "rows")
        self._measured = {key[:2] for key in self._scores}
        means = select(scored, metric="contributed").set_index("explainer")["mean"]
        means = means.reindex(summary["explainer"].unique())
        # One without a score defines the first question's truth.
        means = means.sort_values(ascending=False, kind="stable", na_position="first")
        self._labels = [label for label in means.index if label in set(scored["explainer"])]
        self._costs = analysis.costs(run).reindex(self._labels)
        pairs = compare_explainers(run).groupby("metric")
        self._standings = {name: find_standings(own) for name, own in pairs if _is_ranked(name)}
        # On the questions, a table must say what the verdict says.
        for name, standing in standings(run).items():
            unbeaten = dict.fromkeys(standing.placed("close", "undecided"), "tied")
            self._standings[name] = unbeaten | dict.fromkeys(standing.best, "best")

    def answers(self) -> Iterator[Sheet]:
        """Yield the one short table: each question's score and the user's own, beside the cost."""
        asked = [name for name in QUESTIONS if ("flips", name) in self._measured]
        names = [*asked, *self._run.manifest.settings["metrics"]]
        body = [
            [label, *(self._cell("flips", name, label) for name in names), *self._cost(label)]
            for label in self._labels
        ]
        exact = [[name, *(None for _ in names), None, ms] for name, ms in _exact_answers(self._run)]
        lines = [
            f"`{n}` is the {QUESTIONS[n].axis}; {QUESTIONS[n].perfect} is perfect." for n in asked
        ]
        lines.append(
            f"{_ABOUT_MARGINS} Model calls and milliseconds are for each row. A method has no "
            "score where it is the reference itself."
            + (" Below the line is what whycheck's own answers cost." if exact else "")
        )
        if body:
            header = ["explainer", *names, "calls", "ms"]
            yield Sheet("Distance from the exact answers", "\n".join(lines), header, [body, exact])

    def race(self) -> Section:
        """Give the error against model calls, if the run has a sweep."""
        run, calls = self._run, self._costs.iloc[:, 0]
        scores = {n: self._scores["flips", RELATIVE_ERROR, n] for n in analysis.racers(run)}
        most = max((score.scored for score in scores.values()), default=0)
        # A mean over other rows could not be compared.
        errors = {
            n: Interval(*score[:3]) for n, score in scores.items() if 0 < score.scored == most
        }
        units = {label: analysis.stored(run, label, "output")[0] for label in errors}
        floors = {u: e for u, e in analysis.reference_errors(run).items() if u in units.values()}
        body: list[list[Cell]] = []
        for label, error in errors.items():
            cell = Number.percent(error.mean, error.reach, span=MEASURES[RELATIVE_ERROR].span)
            standing = self._standings.get(RELATIVE_ERROR, {}).get(label)
            body.append([label, Number(calls[label], ",.0f"), with_standing(cell, standing)])
        caption = " ".join(
            [
                "The distance from the Shapley values in each explainer's own unit, as a percent "
                f"of their size, with its 95% interval over {counted(most, 'row')}.",
                *_about_reference(run),
            ]
        )
        race = Race(run, errors, calls, units, is_error=True, floors=floors)
        return Section(
            "Error against budget",
            "These explainers could ask the model, but not read it. Every row that one asks about "
            "is a call, repeats and the background's own rows included. A method that aims at "
            "other values, such as LIME, need not approach 0.",
            list(race.charts("Shapley error", "Shapley error, %", caption)),
            [Sheet("Error against budget", caption, _RACE_HEADER, [body])] if body else [],
        )

    def details(self) -> list[Sheet]:
        """Return the tables of all the other scores."""
        run, character = self._run, metrics.CHARACTER_WITHOUT_CLASSES
        about_truth = f"{_ABOUT_MARGINS} Rows that all score alike give none."
        about_removal = "An attribute is removed by giving it the background's values."
        if has_classes(run):
            character = metrics.CHARACTER
            about_truth = (
                "A minimal flip set is a group of attributes whose change alters the prediction, "
                f"and of which none can be spared. {about_truth}"
            )
        if is_quantity(run):
            about_truth += " The Shapley error is in the units of the prediction."
            about_removal += " Deletion, insertion and the gaps are in the units of the prediction."
        if is_quantity(run) and has_classes(run):
            about_removal += (
                " A row at or below the threshold counts as 1 minus its prediction, so of deletion "
                "and insertion only the differences between explainers mean anything."
            )
        about_rules = "Clones of the estimator, fitted on these rows under known rules."
        about_cost = "Calls and time are for each explained row."
        names = run.manifest.settings["metrics"]
        users = {name: metrics.OF_A_USER._replace(title=name) for name in names}
        sheets = [
            self._sheet("The model's own truth", about_truth, metrics.OWN_TRUTH | users),
            self._sheet("Planted rules", about_rules, metrics.PLANTED, truth="rule"),
            self._sheet("Behaviour", about_removal, metrics.FAITHFULNESS, margin=False),
            self._add_costs(self._sheet("Stability and cost", about_cost, character, margin=False)),
        ]
        return [sheet for sheet in sheets if self._labels and len(sheet.header) > 1]

    def _sheet(
        self,
        title: str,
        caption: str,
        wanted: Mapping[str, Metric],
        *,
        truth: str = "flips",
        margin: bool = True,
    ) -> Sheet:
        shown = {name: wanted[name] for name in wanted if (truth, name) in self._measured}
        body = [
            [marked(label), *(self._cell(truth, name, label, margin=margin) for name in shown)]
            for label in self._labels
        ]
        terms = {
            metric.title + _DIRECTIONS[metric.higher_is_better]: metric.in_report
            for metric in shown.values()
            if metric.text
        }
        header = ["explainer", *(metric.title for metric in shown.values())]
        return Sheet(title, caption, header, [body], terms=terms)

    def _cell(self, truth: str, metric: str, label: str, *, margin: bool = True) -> Cell:
        score = self._scores[truth, metric, label]
        digits = self._digits if metric in metrics.IN_OUTPUT_UNITS else 3
        digits = QUESTIONS[metric].digits if metric in QUESTIONS else digits
        span = analysis.span_of(self._run, metric, min(score.mean, score.low))
        cell = analysis.write_score(score.mean, score.reach if margin else np.nan, digits, span)
        if metric == "shapley_error":
            units = analysis.stored(self._run, label, "output")
            cell = replace(cell, aside="".join({"logit", "raw"}.intersection(units)))
        standing = self._standings.get(metric, {}).get(label) if truth == "flips" else None
        return with_standing(cell, standing) if score.scored else None

    def _cost(self, label: str) -> list[Cell]:
        calls, seconds, _ = (column[label] for _, column in self._costs.items())
        return [Number(calls, ",.0f"), Number(1000 * seconds, ",.1f")]

    def _add_costs(self, sheet: Sheet) -> Sheet:
        pairs = analysis.agreement(self._run)
        pairs = pairs[~pairs[["explainer", "other"]].isin(CONTROLS).any(axis=1)]
        means = pairs.melt("agreement", value_name="label").groupby("label")["agreement"].mean()
        body = []
        for label, cells in zip(self._labels, sheet.rows, strict=True):
            agreement = Number(means[label]) if label in means else None
            impossible = percent_cell(self._costs["impossible_share"][label])
            body.append([*cells, agreement, *self._cost(label), impossible])
        calls, meaning = _CALLS[self._costs.columns[0]]
        terms = {
            "agreement": "Its mean rank correlation with the other explainers.",
            calls: meaning,
            "impossible": "The percent of its queries that no attribute values encode to.",
        }
        header = [*sheet.header, "agreement", calls, "ms", "impossible"]
        return replace(sheet, header=header, sections=[body], terms={**sheet.terms, **terms})


def _is_ranked(metric: object) -> bool:
    return MEASURES.get(str(metric), metrics.OF_A_USER).higher_is_better is not None


def _exact_answers(run: Run) -> Iterator[tuple[str, Number]]:
    """Yield the exact answers that whycheck offers, each with its milliseconds for a row."""
    truths = [part.arrays for part in run.parts if "answers" in part.arrays]
    titles = {str(described(run).get("exact_output")): "exact Shapley values"}
    if any(truth["are_flips_exact"].any() for truth in truths):
        titles["changes"] = "proven flip sets"
    for answer, title in titles.items():
        timed = [truth for truth in truths if answer in truth["answers"]]
        rows = sum(len(truth["rows"]) for truth in timed)
        seconds = sum(truth["answer_seconds"][truth["answers"] == answer].item() for truth in timed)
        if rows:
            yield title, Number(1000 * seconds / rows, ",.1f")


def worst_row_sheets(run: Run) -> Iterator[Sheet]:
    """Yield the worst rows of the explainers recommended for contributions and for changes."""
    choices = {question: standing.recommended for question, standing in standings(run).items()}
    for question, (subject, caption, headers) in _WORST_ROWS.items():
        worst = analysis.worst_rows(run, choices.get(question), question)
        texts = ["row", "predicted"] if has_classes(run) else ["row"]
        spec = ".0f" if question == "changes" else ".3f"
        cells = worst[[*texts, *worst.columns[-2:], question]].itertuples(index=False)
        body: list[list[Cell]] = [
            [*map(str, words), Number(score, spec)] for *words, score in cells
        ]
        if body:
            title = f"Where {choices[question]} is most wrong about {subject}"
            header = [*texts, "its top attributes", *headers]
            yield Sheet(title, caption, header, [body], text_columns=len(header) - 1)
