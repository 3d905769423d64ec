"""The report of an encoding study: its outline, its charts, and one surrogate tree a table."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import pandas as pd

from whycheck._errors import counted, listed, percent, shortened
from whycheck.report.document import Chart, Document, Section, Sheet, Verdict, run_document
from whycheck.report.plots import (
    Mark,
    Point,
    bar_plot,
    interval_plot,
    look_of,
    outline,
    scatter_plot,
)
from whycheck.runs.run import Run
from whycheck.stats._ranks import settled
from whycheck.studies.encodings.analysis import ALL, Scores, summarise, trade_off
from whycheck.studies.encodings.metrics import BASELINE, METRICS, as_title, in_words
from whycheck.studies.encodings.notes import (
    design,
    encodings_notes,
    encodings_setbacks,
    groupings,
    statistics,
)
from whycheck.studies.encodings.scores import ERROR_NAMES, score_sheets
from whycheck.studies.encodings.surrogate import leaves, left_levels, read_schema
from whycheck.studies.encodings.verdict import TITLES, place_of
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
    sheets, tests = score_sheets(scores, summary), statistics(scores)
    return run_document(
        run,
        "Which encoding keeps the model accurate and explainable?",
        f"The encodings {listed(scores.encodings)}, under {listed(scores.models)}, on "
        f"{listed(scores.datasets)}.",
        verdict,
        brief=[
            Section(text="\n".join(design(scores)), sheets=list(chain(*sheets.values()))),
            Section("Statistics", points=tests),
        ],
        evidence=lambda: _evidence(run, scores, summary, sheets, tests),
        scope=_SCOPE,
        notes=list(encodings_notes(run, scores)),
        setbacks=list(encodings_setbacks(run, scores)),
        if_partial="Comparisons use only the splits that are finished.",
    )


def _evidence(
    run: Run,
    scores: Scores,
    summary: pd.DataFrame,
    sheets: dict[str, list[Sheet]],
    tests: list[str],
) -> list[Section]:
    questions = [
        Section(
            TITLES[question],
            opening,
            [
                chart
                for dataset in scores.datasets
                for metric in (scores.decides[question], *_ALSO_CHARTED.get(question, ()))
                for chart in _distribution(run, summary, dataset, metric)
            ],
            sheets[question],
        )
        for question, opening in _OPENINGS.items()
    ]
    return [
        Section("What was run", points=list(design(scores))),
        *questions,
        Section("Trade-off", _TRADE_OFF, list(_errors(scores)), sheets["tradeoff"]),
        Section(
            "Groups and tests",
            "The Scott-Knott test puts encodings in one group unless their means clearly differ. "
            "Group 1 is the best.",
            list(_groups(scores)),
            points=tests,
        ),
        _tree_section(run, scores, summary),
    ]


def _distribution(run: Run, summary: pd.DataFrame, dataset: str, metric: str) -> Iterator[Chart]:
    settings = run.manifest.settings
    values = run.table[run.table["dataset"].eq(dataset) & run.table["metric"].eq(metric)]
    own = summary[summary["dataset"].eq(dataset) & summary["metric"].eq(metric)]
    means = {(row["model"], row["encoding"]): row for row in own.to_dict("records")}
    marks = [
        Mark(
            f"{model}, {encoding}",
            look_of(encoding),
            found["mean"],
            found["low"],
            found["high"],
            values=values["value"][
                values["model"].eq(model) & values["encoding"].eq(encoding)
            ].tolist(),
        )
        for model in settings["models"]
        for encoding in settings["encodings"]
        if (found := means.get((model, encoding))) and found["splits"]
    ]
    baseline = means.get((BASELINE, ""))
    if marks:
        drawn = values["value"][values["encoding"].ne("")]
        span = drawn.max() - drawn.min()
        # An axis that reached down to the baseline would hide the gaps between encodings.
        if baseline and span and drawn.min() - baseline["mean"] > _FAR_BELOW * span:
            baseline = None
        measure = in_words(metric)
        yield Chart(
            as_title(metric) + (f" on {dataset}" if len(settings["datasets"]) > 1 else ""),
            partial(
                interval_plot, marks, measure, (BASELINE, baseline["mean"]) if baseline else None
            ),
            METRICS[metric].text,
        )


def _groups(scores: Scores) -> Iterator[Chart]:
    for measure, rows in groupings(scores):
        marks = [
            Mark(row["name"], look_of(row["encoding"]), row["mean"], group=f"group {row['group']}")
            for row in rows.to_dict("records")
        ]
        yield Chart(f"Groups by {measure}", partial(interval_plot, marks, f"mean {measure}"))


def _errors(scores: Scores) -> Iterator[Chart]:
    found = trade_off(scores)
    if found.empty:
        return
    dataset, model = found[["dataset", "model"]].iloc[0]
    rows = found[found["dataset"].eq(dataset) & found["model"].eq(model)].to_dict("records")
    where = "Averaged over all models and tables."
    if model != ALL:
        where = f"For {place_of(scores, dataset, model)}."
    for metric, name in ERROR_NAMES.items():
        bars = [Mark(row["encoding"], look_of(row["encoding"]), row[metric]) for row in rows]
        draw = partial(bar_plot, bars, name, 4 if metric == "local_mse" else 3)
        yield Chart(f"The {name}", draw, f"{METRICS[metric].text} {where}")
    x, y, _ = ERROR_NAMES
    points = [
        Point(row["encoding"], look_of(row["encoding"]), row[x], row[y], row["unbeaten"])
        for row in rows
    ]
    yield Chart(
        "The trade-off front",
        partial(scatter_plot, points, ERROR_NAMES[x], ERROR_NAMES[y]),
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
    metric = scores.decides["accuracy"]
    known = summary[fits & summary["metric"].eq(metric) & summary["dataset"].isin(data)]
    # A mean over only some of the splits is not comparable.
    known = known.assign(mean=settled(known["mean"].to_numpy()))
    best = known.sort_values(
        ["splits", "mean", "model", "encoding"], ascending=[False, False, True, True]
    )
    charts, sheets = [], []
    for row in best.drop_duplicates("dataset").sort_index().to_dict("records"):
        dataset, model, encoding = row["dataset"], row["model"], row["encoding"]
        part, name = trees[dataset, model, encoding], place_of(scores, dataset, model)
        own = {each.metric: each.value or 0 for each in part.rows}
        caption = f"It and the model differ on {percent(own['surrogate_error'])}% of test rows."
        if own["surrogate_depth"] > _DEPTH:
            caption = f"The first {_DEPTH} levels of {own['surrogate_depth']:.0f}. {caption}"
        draw = partial(outline, list(_nodes(data[dataset], part.arrays)))
        charts.append(Chart(f"The tree for {name} with {encoding}", draw, caption))
        sheets.append(_largest_rules(data[dataset], part.arrays, f"{name} with {encoding}"))
    return Section(
        "The surrogate tree",
        "This is the first split's tree, for a model and encoding that no other passes in mean "
        f"{in_words(metric)}. Its classes are the model's predictions, not the true ones. Other "
        "splits give other trees, and `rules.csv` holds them all.",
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
        yield (
            depth,
            condition,
            f"{counted(int(tree['tree_rows'][node]), 'row')}, {share} {predicted}",
        )
        if node in goes_left and depth < _DEPTH:
            asked = schema[tree["tree_attribute"][node]]
            for side, levels in (("tree_right", ~goes_left[node]), ("tree_left", goes_left[node])):
                pending.append((int(tree[side][node]), depth + 1, asked.condition(levels)))


def _largest_rules(data: Arrays, tree: Arrays, name: str) -> Sheet:
    found = sorted(leaves(read_schema(data), tree), key=lambda leaf: -leaf.training_rows)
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
