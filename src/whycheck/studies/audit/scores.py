"""An audit's scores as tables."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from whycheck.explainers.registry import CONTROLS
from whycheck.metrics.metric import Metric
from whycheck.report.document import Cell, Number, Sheet
from whycheck.runs.run import Run
from whycheck.studies.audit.analysis import (
    agreement,
    asks_questions,
    costs,
    described,
    has_classes,
    is_quantity,
    output_digits,
    summarise,
    worst_rows,
)
from whycheck.studies.audit.metrics import (
    ANSWERS,
    CHARACTER,
    CHARACTER_WITHOUT_CLASSES,
    FAITHFULNESS,
    IN_OUTPUT_UNITS,
    OWN_TRUTH,
    PLANTED,
    QUESTIONS,
)
from whycheck.studies.audit.verdict import recommended
from whycheck.studies.planted.labels import marked


def answer_sheet(run: Run) -> Iterator[Sheet]:
    """The one short table: each question's score and the user's own, beside the cost."""
    summary, spent = summarise(run), costs(run)
    scored, order = _scored(summary), _order(run, summary)
    if not order:
        return
    asked = [name for name in ANSWERS if ("flips", name) in scored.index]
    names = [*asked, *run.manifest.settings["metrics"]]
    body: list[list[Cell]] = [
        [
            label,
            *(_cell(scored, ("flips", name, label), True, 3) for name in names),
            Number(spent["model_calls"].get(label, np.nan), ",.0f"),
            Number(1000 * spent["seconds"].get(label, np.nan), ",.1f"),
        ]
        for label in order
    ]
    exact = [[name, *(None for _ in names), None, ms] for name, ms in _exact_answers(run)]
    caption = [
        *(f"`{n}` is the {QUESTIONS[n].axis}; {QUESTIONS[n].perfect} is perfect." for n in asked),
        "± is the 95% margin. Model calls and milliseconds are for each row. A method has no score "
        "where it is the reference itself.",
    ]
    if exact:
        caption[-1] += " Below the line is what whycheck's own answers cost."
    header = ["explainer", *names, "calls", "ms"]
    yield Sheet("Distance from the exact answers", "\n".join(caption), header, [body, exact])


def _exact_answers(run: Run) -> Iterator[tuple[str, Number]]:
    """The exact answers that whycheck offers, each with its milliseconds for a row."""
    truths = [part.arrays for part in run.parts if "answers" in part.arrays]
    titles = {str(described(run).get("exact_output")): "exact Shapley values"}
    if any(each["are_flips_exact"].any() for each in truths):
        titles["changes"] = "proven flip sets"
    for answer, title in titles.items():
        timed = [each for each in truths if answer in each["answers"]]
        if rows := sum(len(each["rows"]) for each in timed):
            seconds = sum(
                each["answer_seconds"][each["answers"] == answer].item() for each in timed
            )
            yield title, Number(1000 * seconds / rows, ",.1f")


def _scored(summary: pd.DataFrame) -> pd.DataFrame:
    return summary[summary["rows"] > 0].set_index(["truth", "metric", "explainer"]).sort_index()


def _order(run: Run, summary: pd.DataFrame) -> list[str]:
    """The explainers that were scored, from the best on the first question."""
    present = set(summary.loc[summary["rows"] > 0, "explainer"])
    means = summary[summary["metric"] == "contributed"].set_index("explainer")["mean"]
    means = means.reindex([label for label in summary["explainer"].unique() if label in present])
    # One without a score defines the first question's truth.
    return list(means.sort_values(ascending=False, kind="stable", na_position="first").index)


def audit_sheets(run: Run) -> Iterator[Sheet]:
    summary, settings = summarise(run), run.manifest.settings
    scored = _scored(summary)
    order, digits = _order(run, summary), output_digits(run)

    def sheet(
        title: str, opening: str, truth: str, measures: Mapping[str, Metric], margins: bool = True
    ) -> Sheet:
        shown = {name: each for name, each in measures.items() if (truth, name) in scored.index}
        body = [
            [
                marked(label),
                *(_cell(scored, (truth, name, label), margins, digits) for name in shown),
            ]
            for label in order
        ]
        arrows = {"higher": " (higher is better)", "lower": " (lower is better)", "neither": ""}
        terms = {
            each.title + arrows[each.better]: each.in_report for each in shown.values() if each.text
        }
        return Sheet(
            title,
            opening,
            ["explainer", *(each.title for each in shown.values())],
            [body],
            terms=terms,
        )

    own = {name: Metric(None, "", title=name) for name in settings["metrics"]}
    in_units = about_areas = ""
    if is_quantity(run):
        in_units = " The Shapley error is in the units of the prediction."
        about_areas = " Deletion, insertion and the gaps are in the units of the prediction."
        if has_classes(run):
            about_areas += (
                " A row at or below the threshold counts as 1 minus its prediction, so of deletion "
                "and insertion only the differences between explainers mean anything."
            )
    about_truth = "± is half the 95% interval; rows that all score alike give none."
    if has_classes(run):
        about_truth = (
            "A minimal flip set is a group of attributes whose change alters the prediction, and "
            f"of which none can be spared. {about_truth}"
        )
    sheets = [
        sheet(
            "The model's own truth",
            about_truth + in_units,
            "flips",
            OWN_TRUTH | own,
        ),
        sheet(
            "Planted rules",
            "Clones of the estimator, fitted on these rows under known rules.",
            "rule",
            PLANTED,
        ),
        sheet(
            "Behaviour",
            "An attribute is removed by giving it the background's values." + about_areas,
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
                CHARACTER if has_classes(run) else CHARACTER_WITHOUT_CLASSES,
                margins=False,
            ),
            order,
        ),
    ]
    yield from (each for each in sheets if order and len(each.header) > 1)


def worst_row_sheets(run: Run) -> Iterator[Sheet]:
    """For the explainers that are recommended for contributions and for changes."""
    flips = "Its top attributes, beside those in the smallest flip sets."
    kinds = {
        "contributed": (
            "about contributions",
            "Its largest attributions, beside the largest Shapley values in its own unit.",
            ["Shapley's", "cosine"],
        ),
        "changes": (
            "about changes",
            f"{flips} Extra is how many more of its top attributes it takes to change the class.",
            ["the model's", "extra"],
        ),
    }
    for metric, (about, caption, headers) in kinds.items() if asks_questions(run) else ():
        choice, spec = recommended(run, metric), ".0f" if metric == "changes" else ".3f"
        if len(worst := worst_rows(run, choice, metric)):
            header = ["row", "predicted", "its top attributes", *headers]
            body: list[list[Cell]] = [
                [str(row), predicted, top, truth, Number(score, spec)]
                for row, predicted, _, score, top, truth in worst.itertuples(index=False)
            ]
            if not has_classes(run):
                header, body = [header[0], *header[2:]], [[each[0], *each[2:]] for each in body]
            title = f"Where {choice} is most wrong {about}"
            yield Sheet(title, caption, header, [body], text_columns=len(header) - 1)


def _cell(scored: pd.DataFrame, key: tuple[str, str, str], margins: bool, digits: int) -> Cell:
    if key not in scored.index:
        return None
    mean, low, high = scored[["mean", "low", "high"]].to_numpy()[scored.index.get_loc(key)].ravel()
    margin = max(mean - low, high - mean)
    if key[1] not in IN_OUTPUT_UNITS:
        digits = QUESTIONS[key[1]].digits if key[1] in QUESTIONS else 3
    # Rows that all agree give a t margin of 0, though others need not agree.
    margin = max(margin, 10.0**-digits) if margins and margin > 1e-9 else np.nan
    return Number(mean, f"z,.{digits}f", margin)


def _with_costs(run: Run, sheet: Sheet, order: list[str]) -> Sheet:
    spent, pairs = costs(run).reindex(order), agreement(run)
    pairs = pairs[~pairs[["explainer", "other"]].isin(CONTROLS).any(axis=1)]
    means = pairs.melt("agreement", value_name="label").groupby("label")["agreement"].mean()
    body = [
        [
            *cells,
            Number(means[label]) if label in means else None,
            Number(queries, ",.0f"),
            Number(1000 * seconds, ",.1f"),
            None if np.isnan(impossible) else Number.percent(impossible),
        ]
        for cells, (label, queries, seconds, impossible) in zip(
            sheet.sections[0], spent.itertuples(), strict=True
        )
    ]
    terms = {
        "agreement": "Its mean rank correlation with the other explainers.",
        "calls": "The rows that the model had to work out for it.",
        "impossible": "The percent of its queries that no attribute values encode to.",
    }
    header = [*sheet.header, "agreement", "calls", "ms", "impossible"]
    return replace(sheet, header=header, sections=[body], terms={**sheet.terms, **terms})
