"""An audit's scores as tables."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from whycheck.explainers.registry import CONTROLS
from whycheck.metrics.metric import Metric
from whycheck.report.document import Cell, Number, Sheet
from whycheck.report.scores import percent_cell, read_scores
from whycheck.runs.run import Run
from whycheck.studies.audit import analysis, metrics
from whycheck.studies.audit.analysis import described, has_classes, is_quantity
from whycheck.studies.audit.metrics import QUESTIONS
from whycheck.studies.audit.standings import standings
from whycheck.studies.planted.labels import marked
from whycheck.studies.tidy import select

_DIRECTIONS = {True: " (higher is better)", False: " (lower is better)", None: ""}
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


class ScoreSheets:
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

    def answers(self) -> Iterator[Sheet]:
        """Yield the one short table: each question's score and the user's own, beside the cost."""
        asked = [name for name in QUESTIONS if ("flips", name) in self._measured]
        names = [*asked, *self._run.manifest.settings["metrics"]]
        body = [
            [label, *(self._cell("flips", name, label) for name in names), *self._cost(label)]
            for label in self._labels
        ]
        exact = [[name, *(None for _ in names), None, ms] for name, ms in _exact_answers(self._run)]
        caption = [
            *(
                f"`{n}` is the {QUESTIONS[n].axis}; {QUESTIONS[n].perfect} is perfect."
                for n in asked
            ),
            "± is the 95% margin. Model calls and milliseconds are for each row. A method has no "
            "score where it is the reference itself.",
        ]
        if exact:
            caption[-1] += " Below the line is what whycheck's own answers cost."
        if body:
            header = ["explainer", *names, "calls", "ms"]
            yield Sheet(
                "Distance from the exact answers", "\n".join(caption), header, [body, exact]
            )

    def details(self) -> list[Sheet]:
        """Return the tables of all the other scores."""
        run, character = self._run, metrics.CHARACTER_WITHOUT_CLASSES
        about_truth = "± is half the 95% interval; rows that all score alike give none."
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
        users = {name: Metric(None, "", title=name) for name in run.manifest.settings["metrics"]}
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
        # Rows that all agree give a t margin of 0, though others need not agree.
        reach = max(score.reach, 10.0**-digits) if margin and score.reach > 1e-9 else np.nan
        return Number(score.mean, f"z,.{digits}f", reach) if score.scored else None

    def _cost(self, label: str) -> list[Cell]:
        calls, seconds = (self._costs[name][label] for name in analysis.COSTS)
        return [Number(calls, ",.0f"), Number(1000 * seconds, ",.1f")]

    def _add_costs(self, sheet: Sheet) -> Sheet:
        pairs = analysis.agreement(self._run)
        pairs = pairs[~pairs[["explainer", "other"]].isin(CONTROLS).any(axis=1)]
        means = pairs.melt("agreement", value_name="label").groupby("label")["agreement"].mean()
        body = [
            [
                *cells,
                Number(means[label]) if label in means else None,
                *self._cost(label),
                percent_cell(self._costs["impossible_share"][label]),
            ]
            for label, cells in zip(self._labels, sheet.rows, strict=True)
        ]
        terms = {
            "agreement": "Its mean rank correlation with the other explainers.",
            "calls": "The rows that the model had to work out for it.",
            "impossible": "The percent of its queries that no attribute values encode to.",
        }
        header = [*sheet.header, "agreement", "calls", "ms", "impossible"]
        return replace(sheet, header=header, sections=[body], terms={**sheet.terms, **terms})


def _exact_answers(run: Run) -> Iterator[tuple[str, Number]]:
    """The exact answers that whycheck offers, each with its milliseconds for a row."""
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
        header = ["row", "predicted", "its top attributes", *headers]
        body: list[list[Cell]] = [
            [
                str(row),
                predicted,
                top,
                truth,
                Number(score, ".0f" if question == "changes" else ".3f"),
            ]
            for row, predicted, _, score, top, truth in worst.itertuples(index=False)
        ]
        if not has_classes(run):
            header, body = [header[0], *header[2:]], [[row[0], *row[2:]] for row in body]
        if body:
            title = f"Where {choices[question]} is most wrong about {subject}"
            yield Sheet(title, caption, header, [body], text_columns=len(header) - 1)
