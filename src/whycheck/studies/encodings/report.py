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
from whycheck.report.plots import Mark, Point
from whycheck.report.scores import Score, read_scores
from whycheck.stats._pairs import ALL, find_standings
from whycheck.stats._ranks import settled
from whycheck.studies.encodings import analysis
from whycheck.studies.encodings.analysis import BOTH_FIDELITIES, Scores, summarise, trade_off
from whycheck.studies.encodings.metrics import (
    ERRORS,
    LOCAL,
    METRICS,
    QUANTITY,
    SURROGATE,
    VOTERS,
    in_words,
)
from whycheck.studies.encodings.split import folds_to_score
from whycheck.studies.encodings.surrogate import leaves, predicted_at, read_schema, walk
from whycheck.studies.encodings.verdict import TITLES
from whycheck.studies.tidy import describe_notes, select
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
_BALANCED = {"smoten": "balanced before encoding", "smote": "balanced by plain SMOTE"}
_FIDELITIES = {"surrogate_fidelity": "global", "local_fidelity": "local"}


def encodings_document(scores: Scores, verdict: Verdict) -> Document:
    summary, design = summarise(scores), list(_design(scores))
    tests = [*_about_groups(scores), *_changes(scores), *_between_models(scores)]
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
        scores.run,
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
        notes=list(_notes(scores)),
        setbacks=list(_setbacks(scores)),
    )


def _spread(scores: Scores, means: _Means, dataset: str, metric: str) -> Iterator[Chart]:
    results, marks = select(scores.run.table, dataset=dataset, metric=metric), []
    for model, encoding in product(scores.models, scores.encodings):
        score = means[dataset, model, encoding, metric]
        values = select(results, model=model, encoding=encoding)["value"].tolist()
        if score.scored:
            look = scores.looks[encoding]
            marks.append(Mark(f"{model}, {encoding}", look, *score.interval, values=values))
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
    for measure, rows in _groupings(scores):
        marks = [
            Mark(
                row["name"],
                scores.looks[row["encoding"]],
                row["mean"],
                group=f"group {row['group']}",
            )
            for row in rows.to_dict("records")
        ]
        yield Chart(f"Groups by {measure}", partial(plots.interval_plot, marks, f"mean {measure}"))


def _errors(scores: Scores) -> Iterator[Chart]:
    if (table := trade_off(scores)).empty:
        return
    dataset, model = table[["dataset", "model"]].iloc[0]
    rows = select(table, dataset=dataset, model=model).to_dict("records")
    where = "Averaged over all models and tables."
    if model != ALL:
        where = f"For {scores.place(dataset, model)}."
    for metric, name in _ERROR_NAMES.items():
        bars = [Mark(row["encoding"], scores.looks[row["encoding"]], row[metric]) for row in rows]
        draw = partial(plots.bar_plot, bars, name, 4 if metric == "local_mse" else 3)
        yield Chart(f"The {name}", draw, f"{scores.kind.metrics[metric].text} {where}")
    x, y, _ = _ERROR_NAMES
    points = [
        Point(row["encoding"], scores.looks[row["encoding"]], row[x], row[y], row["unbeaten"])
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
        return Number(score.mean, "z.3f", score.interval.reach, aside=score.coverage(), span=span)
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


def _design(scores: Scores) -> Iterator[str]:
    settings = scores.settings
    for name, positive in zip(scores.datasets, settings["positive"], strict=True):
        if name in scores.facts.index:
            facts = scores.facts.astype(int).loc[name].to_dict()
            classes = "F1 and AUC are means over the classes"
            classes = "the target is a quantity" if scores.kind is QUANTITY else classes
            yield (
                f"{name}: {facts['rows']:,} of {facts['rows_read']:,} rows, "
                f"{counted(facts['attributes'], 'attribute')}; "
                f"{classes if positive is None else f'the positive class is `{positive}`'}."
            )
    tuning = (
        f"tuned by {counted(settings['particles'], 'particle')}, "
        f"{counted(settings['steps'], 'step')} and {settings['tuning_folds']} folds"
    )
    yield (
        f"{counted(settings['splits'], 'split')} of 80/20; "
        f"{_BALANCED.get(settings['balance'], 'not balanced')}; "
        f"{tuning if settings['particles'] else 'not tuned'}; {settings['players']} players."
    )
    if scores.run.missing:
        yield "Comparisons use only the splits that are finished."
    if settings["splits"] > 1:
        yield "Scores are means over splits, ± half the 95% interval, corrected for their overlap."


def _groupings(scores: Scores) -> Iterator[tuple[str, pd.DataFrame]]:
    """What was grouped, and each treatment's `name`, `mean` and `group` over all tables."""
    for grouped, every in analysis.group_encodings(scores).groupby("grouped", sort=False):
        rows = every[every["dataset"] == every["dataset"].iloc[-1]]
        names, measure = rows["encoding"], in_words(str(grouped))
        if grouped == BOTH_FIDELITIES:
            names = rows["metric"].map(_FIDELITIES) + " " + names
            measure = "global and local fidelity"
        where = rows["dataset"].iloc[0]
        where = "" if where == ALL or len(scores.datasets) == 1 else f" on {where}"
        yield measure + where, rows.assign(name=names)


def _about_groups(scores: Scores) -> Iterator[str]:
    splits = False
    for measure, rows in _groupings(scores):
        splits |= rows["grouped"].iloc[0] != BOTH_FIDELITIES and rows["group"].max() > 1
        groups = " > ".join(f"[{', '.join(each)}]" for _, each in rows.groupby("group")["name"])
        yield f"Scott-Knott groups by {measure}: {groups}."
    if splits:
        yield "Scott-Knott splits more readily than the verdict, which allows for its many tests."


def _changes(scores: Scores) -> Iterator[str]:
    winners = analysis.winners(scores).dropna()
    rivals = winners.groupby(["question", "dataset", "model"]).size()
    if len(winners) and rivals.max() > 1:
        by_model = winners.drop_duplicates(["question", "dataset", "model"])
        changes = by_model.groupby("question", sort=False)["winner_changes"].mean()
        shares = ", ".join(
            f"{share:.0%} for {in_words(scores.decides[str(question)])}"
            for question, share in changes.items()
        )
        yield (
            f"Two splits name different best encodings this often: {shares}. "
            f"By chance it would be {1 - (1 / rivals).mean():.0%}."
        )


def _between_models(scores: Scores) -> Iterator[str]:
    tests = analysis.compare_models(scores)
    is_paper, is_several = scores.settings["preset"] == "paper", len(scores.datasets) > 1
    shown = [voters[0] for voters in VOTERS.values()] if is_paper else scores.tested
    pairs = tests[tests["metric"].isin(shown)].groupby(["first", "second", "metric"], sort=False)
    for (first, second, metric), rows in pairs:
        test = rows.iloc[-1]
        ahead, behind = (first, second) if test["difference"] >= 0 else (second, first)
        corrected = "" if pd.isna(p := test["holm_p_value"]) else f"corrected t-test {_p(p)}; "
        wilcoxon = ", ".join(
            _p(p) + (f" on {'all tables' if name == ALL else name}" if is_several else "")
            for name, p in zip(rows["dataset"], rows["wilcoxon_p_value"], strict=True)
        )
        gap = abs(round(test["difference"], 3))
        outcome = f"{ahead} is {gap:.3f} above {behind}" if gap else f"{first} and {second} tie"
        yield (
            f"In {in_words(str(metric))}, {outcome} "
            f"({corrected}Wilcoxon, only descriptive, {wilcoxon})."
        )


def _notes(scores: Scores) -> Iterator[str]:
    def values(metric: str) -> pd.DataFrame:
        return select(scores.run.table, metric=metric, status="ok")

    fitted, tuned = (set(values(metric)["model"]) for metric in (scores.kind.plain, "tuning_score"))
    untuned = [model for model in scores.models if model in fitted - tuned]
    if untuned and scores.settings["particles"]:
        yield f"Not tuned, for lack of a range to search: {listed(untuned)}."
    if len(sampled := values("rows_sampled")):
        names = listed(sampled["model"].unique())
        yield (
            f"These learnt from a sample of about {sampled['value'].max():,.0f} training rows, so "
            f"they are compared only with each other: {names}. --sample gives all the same rows."
        )
    if tuned and len(scores.facts) and scores.run.manifest.format_version > 1:
        folds = scores.settings["tuning_folds"]
        training = int((scores.facts["rows"] - scores.facts["test_rows"]).max())
        if (scored := folds_to_score(training, folds)) < folds:
            yield f"With {training:,} training rows, tuning scores {scored} of its {folds} folds."
    if len(made := values("impossible_share")):
        by_encoding = made.groupby("encoding", sort=False)["value"].mean()
        shares = ", ".join(f"{share:.0%} under {name}" for name, share in by_encoding.items())
        yield f"Of the rows that plain SMOTE made, these shares cannot exist: {shares}."
    if len(scores.facts) and scores.facts["test_rows"].max() > scores.settings["max_rows"]:
        yield (
            f"KernelSHAP explains a sample of {counted(scores.settings['max_rows'], 'test row')} "
            "in each split. Raise --max-rows for more."
        )
    if flat := values("rows_flat")["value"].sum():
        yield (
            f"Local fidelity and R² leave out {flat:,.0f} of "
            f"{values('rows_explained')['value'].sum():,.0f} explanations, for which hiding "
            "attributes changes nothing."
        )
    if len(errors := values("additivity_error")):
        unit = " standard deviations of the target" if scores.kind is QUANTITY else ""
        yield (
            f"SHAP values sum to the prediction within {errors['value'].max():.0e}{unit}. They do "
            "so by construction, so that is no evidence of fidelity."
        )


def _setbacks(scores: Scores) -> Iterator[str]:
    """Say what was skipped or failed."""

    def name_fits(rows: pd.DataFrame) -> str:
        place = scores.place(rows["dataset"].iloc[0], rows["model"].iloc[0])
        return f"{place} with {listed(rows['encoding'].unique())}"

    unscored = select(scores.run.table, status=["skipped", "failed"])
    fits = unscored.drop_duplicates(["dataset", "model", "encoding", "repeat"])
    return describe_notes(fits, name_fits, "split", ["repeat"], apart=["dataset", "model"])


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
