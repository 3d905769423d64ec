"""The tables, notes and terminal summary of an audit."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from rich.console import RenderableType

from whycheck._errors import counted, listed, percent
from whycheck.metrics.meaning import Meaning
from whycheck.report.bench_notes import FLIPS_NOTE, marked
from whycheck.report.summary_text import summary_blocks
from whycheck.report.view import Sheet, View
from whycheck.runs.run import Run
from whycheck.studies.audit.metrics import CHARACTER, FAITHFULNESS, OWN_TRUTH
from whycheck.studies.audit.summary import agreement, costs, described, importance, summarise
from whycheck.studies.audit.verdict import state_verdict, truth_caveat, worst_rows
from whycheck.studies.bench.fold import MODEL_PART

_PLANTED = {
    "exact_match": Meaning(
        True,
        "The share of rows in which every attribute that the rule needs outranks all others.",
        title="exact match",
    ),
    "roc_auc": Meaning(True, "How often one that it needs outranks another.", title="ROC AUC"),
}


def audit_sheets(run: Run) -> Iterator[Sheet]:
    summary, settings = summarise(run), run.manifest.settings
    scored = summary[summary["rows"] > 0].set_index(["truth", "metric", "explainer"]).sort_index()
    means = summary[summary["metric"] == "flip_concordance"].set_index("explainer")["mean"]
    present = set(scored.index.get_level_values("explainer"))
    order = [
        each for each in means.sort_values(ascending=False, kind="stable").index if each in present
    ]

    def sheet(
        title: str, opening: str, truth: str, measures: Mapping[str, Meaning], margins: bool = True
    ) -> Sheet:
        shown = {name: each for name, each in measures.items() if (truth, name) in scored.index}
        body = [
            [marked(label), *(_cell(scored, (truth, name, label), margins) for name in shown)]
            for label in order
        ]
        arrows = {"higher": " (higher is better)", "lower": " (lower is better)", "neither": ""}
        meanings = [
            f"{each.title}{arrows[each.better]}: {each.text}"
            for each in shown.values()
            if each.text
        ]
        return Sheet(
            title,
            "\n".join([opening, *meanings]),
            ["explainer", *(each.title for each in shown.values())],
            [body],
        )

    own = {name: Meaning(None, "", title=name) for name in settings["metrics"]}
    sheets = [
        sheet(
            "The model's own truth",
            "A minimal flip set is a group of attributes whose change alters the prediction, and "
            "of which none can be spared. ± is half the 95% interval over rows.",
            "flips",
            OWN_TRUTH | own,
        ),
        sheet(
            "Planted rules",
            "Clones of the estimator, fitted on these rows under known rules.",
            "rule",
            _PLANTED,
        ),
        sheet(
            "Behaviour",
            "An attribute is removed by giving it the background's values.",
            "flips",
            FAITHFULNESS,
            margins=False,
        ),
        _with_costs(
            run,
            sheet(
                "Stability and cost",
                "Calls and time are for each explained row.",
                "flips",
                CHARACTER,
                margins=False,
            ),
            order,
        ),
    ]
    yield from (each for each in sheets if order and len(each.header) > 1)
    if len(worst := worst_rows(run)):
        yield Sheet(
            f"Where {worst['explainer'].iloc[0]} is most wrong",
            "Rows count from 0. Its top attributes, beside those in the smallest flip sets.",
            ["row", "predicted", "its top attributes", "the model's", "concordance"],
            [
                [
                    [str(row), predicted, top, truth, f"{score:.2f}"]
                    for row, predicted, _, score, top, truth in worst.itertuples(index=False)
                ]
            ],
            text_columns=4,
        )


def _cell(scored: pd.DataFrame, key: tuple[str, str, str], margins: bool) -> str:
    if key not in scored.index:
        return "-"
    mean, low, high = scored[["mean", "low", "high"]].to_numpy()[scored.index.get_loc(key)].ravel()
    margin = max(mean - low, high - mean)
    return f"{mean:.3f}" + (f" ±{margin:.3f}" if margins and not np.isnan(margin) else "")


def _with_costs(run: Run, sheet: Sheet, order: list[str]) -> Sheet:
    spent, pairs = costs(run).reindex(order), agreement(run)
    pairs = pairs[(pairs[["explainer", "other"]] != "random").all(axis=1)]
    means = pairs.melt("agreement", value_name="label").groupby("label")["agreement"].mean()
    body = [
        [
            *cells,
            f"{means[label]:.3f}" if label in means else "-",
            f"{queries:,.0f}",
            f"{1000 * seconds:,.1f}",
            "-" if np.isnan(impossible) else percent(impossible),
        ]
        for cells, (label, queries, seconds, impossible) in zip(
            sheet.sections[0], spent.itertuples(), strict=True
        )
    ]
    caption = (
        f"{sheet.caption}\nagreement: Its mean rank correlation with the other explainers.\n"
        "impossible: The percent of its calls that no attribute values encode to."
    )
    return Sheet(
        sheet.title, caption, [*sheet.header, "agreement", "calls", "ms", "impossible"], [body]
    )


def audit_notes(run: Run) -> Iterator[str]:
    table, settings = run.table, run.manifest.settings
    facts = table[(table["explainer"] == "") & (table["truth"] == "flips")].groupby("metric")[
        "value"
    ]
    totals, means = facts.sum(), facts.mean()
    if "rows" in totals:
        accuracy = (
            f" Its accuracy on the table is {percent(totals['accuracy'])}%."
            if "accuracy" in totals
            else ""
        )
        yield (
            f"{settings['model']} was audited on {totals.get('rows_explained', 0):,.0f} different "
            f"rows of the {totals['rows']:,.0f} in {settings['dataset']}.{accuracy}"
        )
    if "relevant_attributes" in means and "attributes" in described(run):
        exact = "exact, over every combination of the levels in the table"
        yield (
            f"The truth is {truth_caveat(run) or exact}. "
            f"In the mean row, {means['relevant_attributes']:.1f} of "
            f"{len(described(run)['attributes'])} attributes were found in a minimal flip set."
        )
    if any(marked(label) != label for label in settings["explainers"]):
        yield FLIPS_NOTE
    unplanted = table[(table["metric"] == "passed_gate") & (table["status"] == "skipped")]
    yield from (f"Planted rules were skipped: {note}." for note in unplanted["note"])
    obstacles = set()
    for part in (each for each in run.parts if each.name == MODEL_PART):
        row = part.rows[0]
        obstacles.add(row.note)
        yield f"{row.dataset} is `{part.arrays['rule']}`" + (
            f". Skipped: {row.note}." if row.note else "."
        )
    cells = table[
        table["metric"].isin(["deletion_area", "exact_match"])
        & ~table["note"].isin({"", *obstacles})
    ]
    cells = pd.concat(
        [table[table["metric"].eq("rows_explained") & table["status"].ne("ok")], cells]
    )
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


def _blocks(run: Run, width: int) -> Iterator[RenderableType]:
    return summary_blocks(run, audit_sheets(run), list(audit_notes(run)), state_verdict(run), width)


AUDIT_VIEW = View(
    summary=summarise,
    verdict=state_verdict,
    blocks=_blocks,
    details={
        "costs": lambda run: costs(run).reset_index(),
        "agreement": agreement,
        "importance": importance,
        "worst_rows": worst_rows,
    },
)
