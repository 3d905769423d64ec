"""The report of an audit: its outline, its charts, and what a reader should know."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from whycheck._errors import counted, listed, percent, shortened
from whycheck.explainers.registry import CONTROLS
from whycheck.metrics.behaviour import curve_steps
from whycheck.report.document import Chart, Document, Section, Sheet, Verdict, run_document
from whycheck.report.plots import Mark, bar_plot, interval_plot, line_plot, look_of
from whycheck.report.scores import percent_cell
from whycheck.rules.planted import SHAPES
from whycheck.rules.rule import Rule
from whycheck.runs.run import Run
from whycheck.runs.task import MODEL_PART, Part
from whycheck.studies.audit import analysis
from whycheck.studies.audit.analysis import asks_questions, described, has_classes, stacked
from whycheck.studies.audit.metrics import MEASURES, OF_CLASSES
from whycheck.studies.audit.scores import ScoreSheets, worst_row_sheets
from whycheck.studies.audit.standings import Standing, standings
from whycheck.studies.audit.verdict import recommended
from whycheck.studies.planted.labels import marked, star_notes
from whycheck.studies.tidy import describe_notes, select

_MOST_ATTRIBUTES = 15
_SCOPE = (
    "An audit says which explainer describes this model, on these rows. It does not say that the "
    "model is right, or that an attribute causes the outcome."
)


def audit_document(run: Run, verdict: Verdict) -> Document:
    settings, sheets = run.manifest.settings, ScoreSheets(run)
    answers = list(sheets.answers()) if asks_questions(run) else []
    audited = analysis.attributions(run).keys() - CONTROLS
    unplanted = select(run.table, metric="passed_gate", status="skipped")
    return run_document(
        run,
        "Which explainer is right about this model?",
        f"An audit of {counted(len(audited), 'explainer')} on the model "
        f"`{settings['model']}` and the table `{settings['dataset']}`.",
        verdict,
        brief=[Section(sheets=answers or sheets.details()[:1])],
        evidence=lambda: _evidence(run, answers, sheets.details()),
        scope=_SCOPE,
        notes=list(_notes(run)),
        setbacks=[
            *(f"Planted rules were skipped: {note}." for note in unplanted["note"]),
            *_about_rules(run, scored=False),
            *_about_cells(run, scored=False),
        ],
        brief_notes=[*_outdated(run), *explainer_notes(run), *_about_cells(run, scored=False)],
    )


def _evidence(run: Run, answers: list[Sheet], details: list[Sheet]) -> list[Section]:
    against = "speak against the class" if has_classes(run) else "lower the prediction"
    return [
        Section(
            "The three questions" if has_classes(run) else "The ranking",
            "Lines are 95% intervals over batches of rows, each explained with its own seed and "
            "sample of the background. Places come from tests that pair the rows, so explainers "
            "whose lines overlap can still differ. “Like a control” means not shown to beat both "
            "controls: `constant` gives every row the attributes' mean importance, and `random` "
            "gives noise.",
            [_chart(standing) for standing in standings(run).values() if len(standing.scores)],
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
        Section("The model", facts=_model_facts(run)),
    ]


def _model_facts(run: Run) -> dict[str, str]:
    if (model := run.manifest.model) is None:
        return {}
    facts = {
        "kind": model.name,
        "library": f"{model.library} {model.version}".strip(),
        "preprocessing": ", ".join(model.preprocessing),
        "settings": ", ".join(f"{name}={value}" for name, value in model.settings.items()),
    }
    return {name: text for name, text in facts.items() if text}


def _chart(standing: Standing) -> Chart:
    question, marks = standing.question, []
    groups = {
        f"within {question.margin}\nof the best": standing.placed("leader", "close"),
        "undecided": standing.placed("undecided"),
        "behind": standing.placed("behind"),
        "like a\ncontrol": standing.placed("like a control"),
        "ruled out": standing.placed("ruled out"),
        "controls": list(CONTROLS),
    }
    for group, labels in groups.items():
        for label in labels:
            group_name = "best" if labels == standing.placed("leader") else group
            marks.append(Mark(label, look_of(label), *standing.interval(label), group=group_name))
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
    elif analysis.is_quantity(run):
        measure = "mean output, toward the row's side of the threshold"
        caption += " A row at or below the threshold counts as 1 minus the model's number."
    for kind, change in (("deletion", "removed"), ("insertion", "put back")):
        means = {label: stacked(run, label, kind).loc[rows].mean().to_numpy() for label in labels}
        yield Chart(
            f"{kind.title()}: {'lower' if kind == 'deletion' else 'higher'} is better",
            partial(line_plot, pd.DataFrame(means, steps), f"attributes {change}", measure),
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
        bars = [Mark(name, look_of(choice), sizes[choice][name]) for name in shown]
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
    """Why an explainer that ran lacks one of its scores."""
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
    yield from _about_fewest(run)
    yield from _outdated(run)
    yield from star_notes(settings["explainers"])
    yield from _about_rules(run, scored=True)
    yield from explainer_notes(run)


def _about_fewest(run: Run) -> Iterator[str]:
    if len(fewest := stacked(run, "", "fewest_held")):
        proven = int(stacked(run, "", "is_fewest_proven").to_numpy().sum())
        yield (
            f"In the mean row, holding {fewest.to_numpy().mean():.1f} attributes keeps the class "
            f"for 95% of background rows. Every smaller set was tried in {proven:,} of "
            f"{counted(len(fewest), 'row')}."
        )


def _outdated(run: Run) -> Iterator[str]:
    if asks_questions(run) and run.manifest.format_version == 1 and has_classes(run):
        yield (
            "An earlier release made this audit, and proved its truth by weaker checks of the "
            "model, so audit it again. For values toward each row's own class, add "
            "`--toward predicted` or `target='predicted'` to its calls of `explain`."
        )


def _fit(run: Run, facts: "pd.Series[float]") -> str:
    """How well the model predicts the table's target, if that is known."""
    if "accuracy" in facts and "r2" not in facts:
        return f" Its accuracy on the table is {percent(facts['accuracy'])}%."
    if "r2" not in facts:
        return ""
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


def explainer_notes(run: Run) -> Iterator[str]:
    """What `explain` would warn of, for each explainer that was scored."""
    return _about_cells(run, scored=True)


def _about_rules(run: Run, *, scored: bool) -> Iterator[str]:
    for part in run.parts:
        if part.name == MODEL_PART and scored != bool((row := part.rows[0]).note):
            ending = f". Skipped: {row.note}." if row.note else "."
            yield f"{row.dataset} is `{_rule_text(run, part)}`{ending}"


def _rule_text(run: Run, part: Part) -> str:
    """Write a planted rule without the values that it tests. Only format version 1 has those."""
    rule = str(part.arrays.get("rule", ""))
    if rule and run.shows_rows:
        return rule
    columns = Rule(rule).columns if rule else part.arrays["tested"]
    template, _ = SHAPES[part.rows[0].dataset.removeprefix("planted_")]
    return template.format(*(f"test({column})" for column in columns))


def _about_cells(run: Run, *, scored: bool) -> Iterator[str]:
    def name_explainers(cells: pd.DataFrame) -> str:
        labels = cells["explainer"].unique()
        return listed(label or "The search for minimal flips" for label in labels)

    obstacles = {part.rows[0].note for part in run.parts if part.name == MODEL_PART}
    searches = select(run.table, metric="rows_explained", status=["skipped", "failed"])
    cells = select(run.table, metric=["deletion_area", "exact_match"])
    cells = pd.concat([searches, cells[~cells["note"].isin({"", *obstacles})]])
    chosen = cells[cells["status"].eq("ok") == scored]
    return describe_notes(chosen, name_explainers, "task", ["dataset", "fold"])
