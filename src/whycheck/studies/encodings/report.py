"""The report of an encoding study: each question's tables and charts, and a surrogate tree."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, product
from typing import Any

import pandas as pd

from whycheck._errors import counted, listed, percent, shortened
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
    with_standing,
)
from whycheck.report.plots import Mark, Point, assign_looks
from whycheck.report.scores import Score, read_scores
from whycheck.runs.run import Run
from whycheck.stats._pairs import ALL, find_standings
from whycheck.stats._ranks import settled
from whycheck.studies.encodings import analysis, notes
from whycheck.studies.encodings.analysis import Scores, summarise, trade_off
from whycheck.studies.encodings.metrics import (
    ERRORS,
    LOCAL,
    METRICS,
    SURROGATE,
    in_words,
)
from whycheck.studies.encodings.surrogate import leaves, predicted_at, read_schema, walk
from whycheck.studies.encodings.verdict import TITLES
from whycheck.studies.tidy import select
from whycheck.tables.stored import Arrays

_DOTS = "Small dots are splits; the large mark is their mean, and the line its 95% interval."
_OPENINGS = {
    "accuracy": f"Does the encoding change how well a model predicts? {_DOTS} A dashed line is "
    "the baseline: always {guess}. It is left out if it lies far below.",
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
_SCOPE = (
    "A dull model is easy to imitate and to explain, so read each fidelity beside the accuracy. "
    "The verdict holds for these tables and models only."
)

_Means = Mapping[Any, Score]
"""By table, model, encoding and metric."""
_DEPTH, _MOST_RULES = 3, 5
_FAR_BELOW = 3
"""In multiples of the range of the scores."""

_CAPTIONS = {
    "accuracy": "How well each model predicts test rows, beside always {guess}.",
    "global": "How well a decision tree imitates the model on test rows (1 is perfectly), and how "
    "large that tree is. Its rules are in the table `rules`.",
    "local": "How well KernelSHAP predicts the model when random attributes are hidden, as a rank "
    "correlation and as R². The floor is shuffled attributions; the ceiling, the best "
    "additive fit.",
    "tradeoff": "The errors of the model, its tree and its SHAP values. Borda ranks are counted "
    "split by split; an encoding is on the front if no other beats it on all three means. A model "
    "that is not shown to beat the baseline has neither.",
}

_NOT_SHOWN = (*ERRORS, "additivity_error")

_BOUNDS = ("floor", "ceiling")
_ERROR_NAMES = {name: METRICS[name].title for name in ERRORS}
_PAPER_TABLES = {"accuracy": 1, "global": 3, "local": 5, "tradeoff": 7}
_ORDINALS = {1: "1st", 2: "2nd", 3: "3rd"}


def encodings_document(run: Run, verdict: Verdict) -> Document:
    scores = Scores(run)
    summary, tests, design = summarise(scores), notes.statistics(scores), list(notes.design(scores))
    means = read_scores(summary, ["dataset", "model", "encoding", "metric"], "splits")
    borda, counts, sheets = analysis.rank_models(scores), analysis.count_places(scores), {}
    pairs = analysis.compare_pairs(scores)
    for question in _OPENINGS:
        own = (select(table, question=question) for table in (borda, pairs))
        sheets[question] = [_question(scores, question, means, *own)]
        if scores.settings["preset"] == "paper":
            sheets[question] += _places(select(counts, question=question), question)
    sheets["tradeoff"] = _trade_off(scores)

    def evidence() -> Iterator[Section]:
        yield Section("What was run", points=design)
        for question, opening in _OPENINGS.items():
            plain = [scores.kind.plain] if question == "accuracy" else []
            metrics = dict.fromkeys([scores.decides[question], *plain])
            charts = (_spread(scores, means, *key) for key in product(scores.datasets, metrics))
            text = opening.format(guess=scores.kind.guess)
            yield Section(TITLES[question], text, list(chain(*charts)), sheets[question])
        yield Section("Trade-off", _TRADE_OFF, list(_errors(scores)), sheets["tradeoff"])
        yield Section("Groups and tests", _GROUPS, list(_groups(scores)), points=tests)
        yield _tree_section(scores, summary)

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
        notes=list(notes.encodings_notes(scores)),
        setbacks=list(notes.encodings_setbacks(scores)),
        if_partial="Comparisons use only the splits that are finished.",
    )


def _spread(scores: Scores, means: _Means, dataset: str, metric: str) -> Iterator[Chart]:
    results, marks = select(scores.run.table, dataset=dataset, metric=metric), []
    looks = assign_looks(scores.encodings)
    for model, encoding in product(scores.models, scores.encodings):
        score = means[dataset, model, encoding, metric]
        values = select(results, model=model, encoding=encoding)["value"].tolist()
        if score.scored:
            marks.append(Mark(f"{model}, {encoding}", looks[encoding], *score[:3], values=values))
    drawn = results["value"][results["encoding"].ne("")]
    baseline = means[dataset, scores.kind.baseline, "", metric]
    span = drawn.max() - drawn.min()
    # An axis that reached down to the baseline would hide the gaps between encodings.
    is_far_below = span and drawn.min() - baseline.mean > _FAR_BELOW * span
    line = (scores.kind.baseline, baseline.mean) if baseline.scored and not is_far_below else None
    title = capitalised(in_words(metric)) + (f" on {dataset}" if len(scores.datasets) > 1 else "")
    if marks:
        draw = partial(plots.interval_plot, marks, in_words(metric), line)
        yield Chart(title, draw, scores.kind.metrics[metric].text)


def _groups(scores: Scores) -> Iterator[Chart]:
    looks = assign_looks(scores.encodings)
    for measure, rows in notes.groupings(scores):
        marks = [
            Mark(row["name"], looks[row["encoding"]], row["mean"], group=f"group {row['group']}")
            for row in rows.to_dict("records")
        ]
        yield Chart(f"Groups by {measure}", partial(plots.interval_plot, marks, f"mean {measure}"))


def _errors(scores: Scores) -> Iterator[Chart]:
    table, looks = trade_off(scores), assign_looks(scores.encodings)
    if table.empty:
        return
    dataset, model = table[["dataset", "model"]].iloc[0]
    rows = select(table, dataset=dataset, model=model).to_dict("records")
    where = "Averaged over all models and tables."
    if model != ALL:
        where = f"For {scores.place(dataset, model)}."
    for metric, name in _ERROR_NAMES.items():
        bars = [Mark(row["encoding"], looks[row["encoding"]], row[metric]) for row in rows]
        draw = partial(plots.bar_plot, bars, name, 4 if metric == "local_mse" else 3)
        yield Chart(f"The {name}", draw, f"{scores.kind.metrics[metric].text} {where}")
    x, y, _ = _ERROR_NAMES
    points = [
        Point(row["encoding"], looks[row["encoding"]], row[x], row[y], row["unbeaten"])
        for row in rows
    ]
    yield Chart(
        "The trade-off front",
        partial(plots.scatter_plot, points, _ERROR_NAMES[x], _ERROR_NAMES[y]),
        "A filled mark is on the front: no other encoding beats it on all three mean errors, the "
        "SHAP MSE included. A model that is not shown to beat the baseline is never on it. The "
        "axes are zoomed in, and the gaps may be noise.",
    )


def _tree_section(scores: Scores, summary: pd.DataFrame) -> Section:
    # Backwards, so that the first split's tree is the one that stays.
    trees = {fit[:3]: (fit[3], tree) for fit, tree in reversed(scores.fits("tree_left"))}
    fits = summary.set_index(["dataset", "model", "encoding"]).index.isin(list(trees))
    known = select(summary[fits], metric=scores.accuracy, dataset=list(scores.data))
    # A mean over only some of the splits is not comparable.
    best = known.assign(mean=settled(known["mean"].to_numpy())).sort_values(
        ["splits", "mean", "model", "encoding"], ascending=[False, False, True, True]
    )
    charts, sheets = [], []
    for row in best.drop_duplicates("dataset").sort_index().to_dict("records"):
        dataset, model, encoding = row["dataset"], row["model"], row["encoding"]
        split, tree = trees[dataset, model, encoding]
        results = select(scores.run.table, dataset=dataset, model=model, encoding=encoding)
        facts = select(results, repeat=split).set_index("metric")["value"]
        error = percent(facts["surrogate_error"])
        caption = f"It and the model differ on {error}% of test rows."
        if "tree_value" in tree:
            caption = f"On test rows, it misses {error}% of the model's variance."
        if facts["surrogate_depth"] > _DEPTH:
            caption = f"The first {_DEPTH} levels of {facts['surrogate_depth']:.0f}. {caption}"
        data, name = scores.data[dataset], f"{scores.place(dataset, model)} with {encoding}"
        draw = partial(plots.outline, list(_top_nodes(data, tree)))
        charts.append(Chart(f"The tree for {name}", draw, caption))
        sheets.append(_largest_rules(data, tree, name))
    return Section(
        "The surrogate tree",
        "This is the first split's tree, for a model and encoding that no other passes in mean "
        f"{in_words(scores.accuracy)}. It learns the model's predictions, not the truth. "
        "Other splits give other trees, and `rules.csv` holds them all.",
        charts,
        sheets,
    )


def _top_nodes(data: Arrays, tree: Arrays) -> Iterator[tuple[int, str, str]]:
    schema = read_schema(data)
    for node, path in walk(schema, tree):
        if len(path) <= _DEPTH:
            condition = schema[path[-1][0]].condition(path[-1][1]) if path else "all training rows"
            predicted = shortened(_prediction(data, predicted_at(tree, node)), 40)
            inner = "mostly" if "tree_class" in tree else "on average"
            share = inner if tree["tree_attribute"][node] >= 0 else "predicts"
            rows = counted(int(tree["tree_rows"][node]), "row")
            yield len(path), condition, f"{rows}, {share} {predicted}"


def _prediction(data: Arrays, predicted: Any) -> str:
    name = analysis.name_prediction(data, predicted)
    return name if isinstance(name, str) else format(name, _spec_for(data["labels"].std()))


def _spec_for(size: float) -> str:
    """Return the format that shows three digits of a number of that size."""
    return f"z,.{max(0, 2 - math.floor(math.log10(size or 1)))}f"


def _largest_rules(data: Arrays, tree: Arrays, name: str) -> Sheet:
    rules = leaves(read_schema(data), tree)
    body = [
        [f"{leaf.training_rows:,}", _prediction(data, leaf.predicts), leaf.rule or "always"]
        for leaf in rules[:_MOST_RULES]
    ]
    return Sheet(
        f"The largest rules for {name}",
        f"{len(body)} of its {counted(len(rules), 'rule')}, with the training rows they cover.",
        ["rows", "predicts", "where"],
        [body],
        text_columns=3,
    )


def _question(
    scores: Scores, question: str, means: _Means, borda: pd.DataFrame, pairs: pd.DataFrame
) -> Sheet:
    asked = {"accuracy": scores.kind.accuracy, "global": SURROGATE, "local": LOCAL}[question]
    columns = {name: each.title for name, each in asked.items() if name not in _NOT_SHOWN}
    firsts = borda.loc[borda["place"] == 1, ["dataset", "encoding", "model"]]
    best = set(firsts.itertuples(index=False, name=None))
    voted = bool(best) and question != "local"

    def rows(dataset: str) -> Iterator[list[Cell]]:
        baseline = [(scores.kind.baseline, "")] if question == "accuracy" else []
        for model, encoding in [*product(scores.models, scores.encodings), *baseline]:
            winners = [m for m in scores.peers(dataset, model) if (dataset, encoding, m) in best]
            outcome = "" if model not in winners else "wins" if len(winners) == 1 else "ties"
            cells = {n: _cell(means[dataset, model, encoding, n], n, scores) for n in columns}
            if encoding and encoding not in scores.guessing[dataset, model]:
                standings = find_standings(select(pairs, dataset=dataset, model=model))
                tested = scores.decides[question]
                cells[tested] = with_standing(cells[tested], standings.get(encoding))
            yield [model, encoding, *cells.values(), *([outcome] if voted else [])]

    header = ["model", "encoding", *columns.values()]
    metrics = scores.kind.metrics
    terms = {name: metrics[key].text for key, name in columns.items() if name not in _BOUNDS}
    by_table = {dataset: list(rows(dataset)) for dataset in scores.datasets}
    if not voted:
        return _sheet(scores, question, header, by_table, terms)
    terms["Borda"] = "The model that the measures, voting by rank, prefer under this encoding."
    sheet = _sheet(scores, question, [*header, "Borda"], by_table, terms)
    return replace(sheet, caption=f"{sheet.caption} Borda compares the models.")


def _cell(score: Score, metric: str, scores: Scores) -> Cell:
    if score.absence:
        return score.absence
    if metric in scores.tested:
        span = METRICS[metric].span
        return Number(score.mean, "z.3f", score.reach, aside=score.coverage(), span=span)
    if metric == "mean_absolute_error":
        return Number(score.mean, _spec_for(score.mean))
    is_count = metric in ("surrogate_depth", "surrogate_leaves")
    return Number(score.mean, ".1f" if is_count else "z.3f")


def _places(counts: pd.DataFrame, question: str) -> Iterator[Sheet]:
    if len(counts):
        header = [_ORDINALS.get(place, f"place {place}") for place in counts["place"].unique()]
        body: list[list[Cell]] = [
            [str(encoding), *(Number(count, ".0f") for count in rows["count"])]
            for encoding, rows in counts.groupby("encoding", sort=False)
        ]
        yield Sheet(
            f"Places (as in Table {_PAPER_TABLES[question] + 1})",
            "How often each encoding takes each place, over the paper's measures above.",
            ["encoding", *header],
            [body],
        )


def _trade_off(scores: Scores) -> list[Sheet]:
    by_table: dict[str, list[list[Cell]]] = {name: [] for name in (*scores.datasets, ALL)}
    for row in trade_off(scores).to_dict("records"):
        errors = (Number(row[name], ".4f" if name == "local_mse" else ".3f") for name in ERRORS)
        place = None if pd.isna(row["place"]) else Number(row["place"], ".0f")
        front = "yes" if row["unbeaten"] else ""
        by_table[row["dataset"]].append([row["model"], row["encoding"], *errors, place, front])
    by_table = {name: rows for name, rows in by_table.items() if rows}
    header = ["model", "encoding", *_ERROR_NAMES.values(), "Borda", "front"]
    terms = {name: scores.kind.metrics[metric].text for metric, name in _ERROR_NAMES.items()}
    terms["Borda"] = "Its place when the three errors vote by rank; 1 is best."
    return [_sheet(scores, "tradeoff", header, by_table, terms)] if by_table else []


def _sheet(
    scores: Scores,
    question: str,
    header: list[str],
    by_table: dict[str, list[list[Cell]]],
    terms: dict[str, str],
) -> Sheet:
    """Make a question's sheet, in which each table's rows follow its name if there are several."""
    title = TITLES[question]
    if scores.settings["preset"] == "paper":
        title += f" (as in Table {_PAPER_TABLES[question]})"
    for name, rows in by_table.items():
        if len(scores.datasets) > 1 and name != ALL:
            rows.insert(0, [f"{name}:", *[""] * (len(header) - 1)])
    caption = _CAPTIONS[question].format(guess=scores.kind.guess)
    return Sheet(title, caption, header, list(by_table.values()), 2, terms)
