"""The report of an audit: its outline, its charts, and what a reader should know."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from whycheck._errors import counted, listed, percent, shortened
from whycheck.explainers.registry import CONTROLS
from whycheck.metrics.behaviour import curve_steps
from whycheck.report.document import Chart, Document, Number, Section, Sheet, Verdict, run_document
from whycheck.report.plots import Mark, bar_plot, interval_plot, line_plot, look_of
from whycheck.rules.planted import SHAPES
from whycheck.rules.rule import Rule
from whycheck.runs.run import Run
from whycheck.runs.task import MODEL_PART, Part
from whycheck.studies.audit.analysis import (
    asks_questions,
    attributions,
    by_row,
    described,
    has_classes,
    is_quantity,
    output_digits,
    stacked,
    truth_caveat,
)
from whycheck.studies.audit.metrics import MEASURES, OF_CLASSES
from whycheck.studies.audit.scores import answer_sheet, audit_sheets, worst_row_sheets
from whycheck.studies.audit.standings import Standing, standings
from whycheck.studies.audit.verdict import recommended
from whycheck.studies.planted.labels import marked, star_notes

_MOST_ATTRIBUTES = 15
_SCOPE = (
    "An audit says which explainer describes this model, on these rows. It does not say that the "
    "model is right, or that an attribute causes the outcome."
)


def audit_document(run: Run, verdict: Verdict) -> Document:
    settings, table = run.manifest.settings, run.table
    answers = list(answer_sheet(run) if asks_questions(run) else islice(audit_sheets(run), 1))
    audited = attributions(run).keys() - CONTROLS
    unplanted = table[(table["metric"] == "passed_gate") & (table["status"] == "skipped")]
    return run_document(
        run,
        "Which explainer is right about this model?",
        f"An audit of {counted(len(audited), 'explainer')} on the model "
        f"`{settings['model']}` and the table `{settings['dataset']}`.",
        verdict,
        brief=[Section(sheets=answers)],
        evidence=lambda: _evidence(run, answers),
        scope=_SCOPE,
        notes=list(_notes(run)),
        setbacks=[
            *(f"Planted rules were skipped: {note}." for note in unplanted["note"]),
            *_about_rules(run, scored=False),
            *_about_cells(run, scored=False),
        ],
        brief_notes=[*_outdated(run), *explainer_notes(run), *_about_cells(run, scored=False)],
    )


def _evidence(run: Run, answers: list[Sheet]) -> list[Section]:
    against = "speak against the class" if has_classes(run) else "lower the prediction"
    return [
        _ranking(run, answers if asks_questions(run) else []),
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
        Section("All scores", sheets=list(audit_sheets(run)), points=list(_dashes(run))),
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


def _ranking(run: Run, answers: list[Sheet]) -> Section:
    return Section(
        "The three questions" if has_classes(run) else "The ranking",
        "Lines are 95% intervals over batches of rows, each explained with its own seed and "
        "sample of the background. Places come from tests that pair the rows, so explainers whose "
        "lines overlap can still differ. “Like a control” means not shown to beat both controls: "
        "`constant` gives every row the attributes' mean importance, and `random` gives noise.",
        [_chart(each) for each in standings(run).values() if each is not None],
        answers,
    )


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
    data, areas = described(run), by_row(run, "deletion_area")
    # Curves over different rows could not be compared.
    labels = [str(label) for label in areas.dropna(axis=1)]
    if not data or areas.empty or not labels:
        return
    rows, steps = areas.index.get_level_values(-1), curve_steps(len(data["attributes"]))
    measure, caption = (
        "mean output for the predicted class",
        f"The mean over {counted(len(rows), 'row')}.",
    )
    if not has_classes(run):
        measure = "mean prediction"
    elif is_quantity(run):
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
    found = attributions(run)
    sizes = pd.DataFrame({k: v.abs().mean() for k, v in found.items() if k not in CONTROLS})
    if sizes.empty or not described(run):
        return Section("What the model leans on")
    shares = sizes / sizes.sum()
    order = sizes[choice] if choice in sizes else shares.mean(axis=1)
    shown = order.sort_values(ascending=False, kind="stable").index[:_MOST_ATTRIBUTES]
    part = f" These are the top {len(shown)} of {len(sizes)}." if len(shown) < len(sizes) else ""
    charts = []
    if choice and choice in sizes:
        bars = [Mark(name, look_of(choice), sizes[choice][name]) for name in shown]
        draw = partial(bar_plot, bars, "mean absolute attribution", output_digits(run))
        charts.append(Chart(f"Overall importance by {choice}", draw, part))
    top = shares.loc[shown[:8]].T
    body = [
        [marked(label), *(None if np.isnan(share) else Number.percent(share) for share in row)]
        for label, row in zip(top.index, top.to_numpy(), strict=True)
    ]
    sheet = Sheet(
        "Overall importance by each explainer",
        f"The percent of each explainer's total that falls on the top {top.shape[1]} attributes.",
        ["explainer", *map(shortened, top.columns)],
        [body],
        shades=(top / top.max().max()).to_numpy().tolist(),
    )
    return Section(
        "What the model leans on",
        "An attribute's importance is the mean size of its attribution over the audited rows."
        + (
            "" if choice else " No explainer is recommended, so none of these is shown to be right."
        ),
        charts,
        [sheet],
    )


def _dashes(run: Run) -> Iterator[str]:
    """Why an explainer that ran lacks one of its scores."""
    own = run.table[run.table["truth"].eq("flips") & run.table["metric"].isin(MEASURES)]
    own = own if has_classes(run) else own[~own["metric"].isin(OF_CLASSES)]
    ran = own["status"].eq("ok").groupby([own["explainer"], own["fold"]]).transform("any")
    for (metric, note), rows in own[ran & own["status"].ne("ok")].groupby(["metric", "note"]):
        who = listed(rows["explainer"].unique())
        yield f"{MEASURES[str(metric)].title} is not measured for {who}: {note!s}."


def _notes(run: Run) -> Iterator[str]:
    table, settings = run.table, run.manifest.settings
    facts = table[(table["explainer"] == "") & (table["truth"] == "flips")].groupby("metric")[
        "value"
    ]
    totals, means = facts.sum(), facts.mean()
    if "rows" in totals:
        yield (
            f"{settings['model']} was audited on {totals.get('rows_explained', 0):,.0f} different "
            f"rows of the {totals['rows']:,.0f} in {settings['dataset']}.{_fit(run, totals)}"
        )
    if has_classes(run) and "relevant_attributes" in means and "attributes" in described(run):
        exact = "exact, over every combination of the levels in the table"
        yield (
            f"The truth is {truth_caveat(run) or exact}. "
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
    if "r2" not in facts:
        has_accuracy = "accuracy" in facts
        return (
            f" Its accuracy on the table is {percent(facts['accuracy'])}%." if has_accuracy else ""
        )
    text = (
        f" Its R² on the table is {facts['r2']:.3f}, and its mean absolute error "
        f"{facts['mean_absolute_error']:,.{output_digits(run)}f}."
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
    table = run.table
    obstacles = {part.rows[0].note for part in run.parts if part.name == MODEL_PART}
    cells = table[
        table["metric"].isin(["deletion_area", "exact_match"])
        & ~table["note"].isin({"", *obstacles})
    ]
    cells = pd.concat(
        [table[table["metric"].eq("rows_explained") & table["status"].ne("ok")], cells]
    )
    cells = cells[cells["status"].eq("ok") == scored]
    for (status, note), noted in cells.groupby(["status", "note"], sort=False):
        who = listed(
            label or "The search for minimal flips" for label in noted["explainer"].unique()
        )
        tasks = len(noted.drop_duplicates(["dataset", "fold"]))
        outcome = {
            "ok": "",
            "skipped": " skipped",
            "failed": f" failed in {counted(tasks, 'task')}",
        }
        yield f"{who}{outcome[str(status)]}: {str(note).rstrip('.')}."
