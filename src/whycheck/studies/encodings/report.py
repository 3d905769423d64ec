"""The report of an encoding study: its outline, its charts, and one surrogate tree a table."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, product
from typing import Any

import pandas as pd

from whycheck._errors import counted, listed, percent, shortened
from whycheck.report import plots
from whycheck.report.document import (
    Chart,
    Document,
    Section,
    Sheet,
    Verdict,
    capitalised,
    run_document,
)
from whycheck.report.plots import Mark, Point, look_of
from whycheck.report.scores import Score, read_scores
from whycheck.runs.run import Run
from whycheck.stats._ranks import settled
from whycheck.studies.encodings import notes
from whycheck.studies.encodings.analysis import ALL, Scores, summarise, trade_off
from whycheck.studies.encodings.metrics import BASELINE, METRICS, in_words
from whycheck.studies.encodings.scores import ERROR_NAMES, score_sheets
from whycheck.studies.encodings.surrogate import largest_leaves, left_levels, read_schema
from whycheck.studies.encodings.verdict import TITLES
from whycheck.studies.tidy import select
from whycheck.tables.stored import Arrays

_DOTS = "Small dots are splits; the large mark is their mean, and the line its 95% interval."
_OPENINGS = {
    "accuracy": f"Does the encoding change how well a model predicts? {_DOTS} A dashed line is "
    "the baseline, which always names the majority class. It is left out if it lies far below.",
    "global": f"Can a decision tree, the surrogate, stand in for the model? {_DOTS}",
    "local": f"Do SHAP values describe what the model does to one row? {_DOTS}",
}
_TRADE_OFF = (
    "Lower errors are better. In each split, an encoding earns a Borda point for each other one "
    "that it beats on each of the three errors."
)
_GROUPS = (
    "The Scott-Knott test puts encodings in one group unless their means clearly differ. "
    "Group 1 is the best."
)
_ALSO_CHARTED = {"accuracy": ["accuracy"]}
_SCOPE = (
    "A dull model is easy to imitate and to explain, so read each fidelity beside the accuracy. "
    "The verdict holds for these tables and models only."
)

_DEPTH, _MOST_RULES = 3, 5
_FAR_BELOW = 3
"""In multiples of the range of the scores."""


def encodings_document(run: Run, verdict: Verdict) -> Document:
    scores, summary = Scores(run), summarise(run)
    means = read_scores(summary, ["dataset", "model", "encoding", "metric"], "splits")
    sheets, tests, design = (
        score_sheets(scores, means),
        notes.statistics(scores),
        list(notes.design(scores)),
    )

    def evidence() -> Iterator[Section]:
        yield Section("What was run", points=design)
        for question, opening in _OPENINGS.items():
            metrics = scores.decides[question], *_ALSO_CHARTED.get(question, ())
            charts = [
                _distribution(run, scores, means, *key) for key in product(scores.datasets, metrics)
            ]
            yield Section(TITLES[question], opening, list(chain(*charts)), sheets[question])
        yield Section("Trade-off", _TRADE_OFF, list(_errors(scores)), sheets["tradeoff"])
        yield Section("Groups and tests", _GROUPS, list(_groups(scores)), points=tests)
        yield _tree_section(run, scores, summary)

    return run_document(
        run,
        "Which encoding keeps the model accurate and explainable?",
        f"The encodings {listed(scores.encodings)}, under {listed(scores.models)}, on "
        f"{listed(scores.datasets)}.",
        verdict,
        brief=[
            Section(text="\n".join(design), sheets=list(chain(*sheets.values()))),
            Section("Statistics", points=tests),
        ],
        evidence=evidence,
        scope=_SCOPE,
        notes=list(notes.encodings_notes(run, scores)),
        setbacks=list(notes.encodings_setbacks(run, scores)),
        if_partial="Comparisons use only the splits that are finished.",
    )


def _distribution(
    run: Run, scores: Scores, means: Mapping[Any, Score], dataset: str, metric: str
) -> Iterator[Chart]:
    results, marks = select(run.table, dataset=dataset, metric=metric), []
    for model, encoding in product(scores.models, scores.encodings):
        score = means[dataset, model, encoding, metric]
        values = select(results, model=model, encoding=encoding)["value"].tolist()
        if score.scored:
            marks.append(Mark(f"{model}, {encoding}", look_of(encoding), *score[:3], values=values))
    drawn, baseline = (
        results["value"][results["encoding"].ne("")],
        means[dataset, BASELINE, "", metric],
    )
    span = drawn.max() - drawn.min()
    # An axis that reached down to the baseline would hide the gaps between encodings.
    is_far_below = span and drawn.min() - baseline.mean > _FAR_BELOW * span
    line = (BASELINE, baseline.mean) if baseline.scored and not is_far_below else None
    title = capitalised(in_words(metric)) + (f" on {dataset}" if len(scores.datasets) > 1 else "")
    if marks:
        yield Chart(
            title, partial(plots.interval_plot, marks, in_words(metric), line), METRICS[metric].text
        )


def _groups(scores: Scores) -> Iterator[Chart]:
    for measure, rows in notes.groupings(scores):
        marks = [
            Mark(row["name"], look_of(row["encoding"]), row["mean"], group=f"group {row['group']}")
            for row in rows.to_dict("records")
        ]
        yield Chart(f"Groups by {measure}", partial(plots.interval_plot, marks, f"mean {measure}"))


def _errors(scores: Scores) -> Iterator[Chart]:
    found = trade_off(scores)
    if found.empty:
        return
    dataset, model = found[["dataset", "model"]].iloc[0]
    rows = select(found, dataset=dataset, model=model).to_dict("records")
    where = "Averaged over all models and tables."
    if model != ALL:
        where = f"For {scores.place(dataset, model)}."
    for metric, name in ERROR_NAMES.items():
        bars = [Mark(row["encoding"], look_of(row["encoding"]), row[metric]) for row in rows]
        draw = partial(plots.bar_plot, bars, name, 4 if metric == "local_mse" else 3)
        yield Chart(f"The {name}", draw, f"{METRICS[metric].text} {where}")
    x, y, _ = ERROR_NAMES
    points = [
        Point(row["encoding"], look_of(row["encoding"]), row[x], row[y], row["unbeaten"])
        for row in rows
    ]
    yield Chart(
        "The trade-off front",
        partial(plots.scatter_plot, points, ERROR_NAMES[x], ERROR_NAMES[y]),
        "A filled mark is on the front: no other encoding beats it on all three mean errors, the "
        "SHAP MSE included. A model that is not shown to beat the baseline is never on it. The "
        "axes are zoomed in, and the gaps may be noise.",
    )


def _tree_section(run: Run, scores: Scores, summary: pd.DataFrame) -> Section:
    data = run.data()
    # Backwards, so that the first split's tree is the one that stays.
    trees = {
        (part.rows[0].dataset, part.rows[0].model, part.rows[0].encoding): part
        for part in reversed(run.parts)
        if "tree_left" in part.arrays
    }
    fits = summary.set_index(["dataset", "model", "encoding"]).index.isin(list(trees))
    known = select(summary[fits], metric=scores.accuracy, dataset=list(data))
    # A mean over only some of the splits is not comparable.
    known = known.assign(mean=settled(known["mean"].to_numpy()))
    best = known.sort_values(
        ["splits", "mean", "model", "encoding"], ascending=[False, False, True, True]
    )
    charts, sheets = [], []
    for row in best.drop_duplicates("dataset").sort_index().to_dict("records"):
        dataset, model, encoding = row["dataset"], row["model"], row["encoding"]
        part, name = trees[dataset, model, encoding], scores.place(dataset, model)
        own = {each.metric: each.value or 0 for each in part.rows}
        caption = f"It and the model differ on {percent(own['surrogate_error'])}% of test rows."
        if own["surrogate_depth"] > _DEPTH:
            caption = f"The first {_DEPTH} levels of {own['surrogate_depth']:.0f}. {caption}"
        draw = partial(plots.outline, list(_nodes(data[dataset], part.arrays)))
        charts.append(Chart(f"The tree for {name} with {encoding}", draw, caption))
        sheets.append(_largest_rules(data[dataset], part.arrays, f"{name} with {encoding}"))
    return Section(
        "The surrogate tree",
        "This is the first split's tree, for a model and encoding that no other passes in mean "
        f"{in_words(scores.accuracy)}. Its classes are the model's predictions, not the true ones. "
        "Other splits give other trees, and `rules.csv` holds them all.",
        charts,
        sheets,
    )


def _nodes(data: Arrays, tree: Arrays) -> Iterator[tuple[int, str, str]]:
    schema = read_schema(data)
    goes_left = left_levels(schema, tree)
    pending = [(0, 0, "all training rows")]
    while pending:
        node, depth, condition = pending.pop()
        predicted = shortened(str(data["classes"][tree["tree_class"][node]]), 40)
        share = "mostly" if node in goes_left else "predicts"
        rows = counted(int(tree["tree_rows"][node]), "row")
        yield depth, condition, f"{rows}, {share} {predicted}"
        if node in goes_left and depth < _DEPTH:
            asked = schema[tree["tree_attribute"][node]]
            for side, levels in (("tree_right", ~goes_left[node]), ("tree_left", goes_left[node])):
                pending.append((int(tree[side][node]), depth + 1, asked.condition(levels)))


def _largest_rules(data: Arrays, tree: Arrays, name: str) -> Sheet:
    found = largest_leaves(read_schema(data), tree)
    body = [
        [f"{leaf.training_rows:,}", str(data["classes"][leaf.predicts]), leaf.rule or "always"]
        for leaf in found[:_MOST_RULES]
    ]
    return Sheet(
        f"The largest rules for {name}",
        f"{len(body)} of its {counted(len(found), 'rule')}, with the training rows they cover.",
        ["rows", "predicts", "where"],
        [body],
        text_columns=3,
    )
