"""The encoding study's scores as tables, one for each question."""

from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import Any

import pandas as pd

from whycheck.report.document import Cell, Number, Sheet
from whycheck.report.scores import Score
from whycheck.studies.encodings.analysis import ALL, Scores, count_places, rank_models, trade_off
from whycheck.studies.encodings.metrics import ACCURACY, BASELINE, ERRORS, LOCAL, METRICS, SURROGATE
from whycheck.studies.encodings.verdict import TITLES
from whycheck.studies.tidy import select

_CAPTIONS = {
    "accuracy": "How well each model predicts test rows, beside always naming the majority class.",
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
_COLUMNS = {
    question: {name: each.title for name, each in metrics.items() if name not in _NOT_SHOWN}
    for question, metrics in {"accuracy": ACCURACY, "global": SURROGATE, "local": LOCAL}.items()
}
_BOUNDS = ("floor", "ceiling")

ERROR_NAMES = {name: METRICS[name].title for name in ERRORS}
_PAPER_TABLES = {"accuracy": 1, "global": 3, "local": 5, "tradeoff": 7}
_ORDINALS = {1: "1st", 2: "2nd", 3: "3rd"}


def score_sheets(scores: Scores, means: Mapping[Any, Score]) -> dict[str, list[Sheet]]:
    """Return each question's tables. `means` goes by table, model, encoding and metric."""
    borda, counts, sheets = rank_models(scores), count_places(scores), {}
    for question in _COLUMNS:
        sheets[question] = [_question(scores, question, means, select(borda, question=question))]
        if scores.settings["preset"] == "paper":
            sheets[question] += _places(select(counts, question=question), question)
    return sheets | {"tradeoff": list(_trade_off(scores))}


def _question(
    scores: Scores, question: str, means: Mapping[Any, Score], borda: pd.DataFrame
) -> Sheet:
    columns = _COLUMNS[question]
    firsts = borda.loc[borda["place"] == 1, ["dataset", "encoding", "model"]]
    best = set(firsts.itertuples(index=False, name=None))
    voted = bool(best) and question != "local"

    def rows(dataset: str) -> Iterator[list[Cell]]:
        baseline = [(BASELINE, "")] if question == "accuracy" else []
        for model, encoding in [*product(scores.models, scores.encodings), *baseline]:
            winners = [m for m in scores.peers(dataset, model) if (dataset, encoding, m) in best]
            outcome = "" if model not in winners else "wins" if len(winners) == 1 else "ties"
            cells = [_cell(means[dataset, model, encoding, name], name, scores) for name in columns]
            yield [model, encoding, *cells, *([outcome] if voted else [])]

    header = ["model", "encoding", *columns.values()]
    terms = {name: METRICS[key].text for key, name in columns.items() if name not in _BOUNDS}
    title, caption = _heading(scores, question)
    if voted:
        header.append("Borda")
        terms["Borda"] = "The model that the measures, voting by rank, prefer under this encoding."
        caption += " Borda compares the models."
    return Sheet(title, caption, header, _sections(scores, scores.datasets, rows), 2, terms)


def _cell(score: Score, metric: str, scores: Scores) -> Cell:
    if score.absence:
        return score.absence
    if metric in scores.tested:
        return Number(score.mean, "z.3f", score.reach, aside=score.coverage())
    return Number(
        score.mean, ".1f" if metric in ("surrogate_depth", "surrogate_leaves") else "z.3f"
    )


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


def _trade_off(scores: Scores) -> Iterator[Sheet]:
    found = trade_off(scores)

    def rows(dataset: str) -> Iterator[list[Cell]]:
        for row in found[found["dataset"] == dataset].to_dict("records"):
            errors = (Number(row[name], ".4f" if name == "local_mse" else ".3f") for name in ERRORS)
            front = "yes" if row["unbeaten"] else ""
            place = None if pd.isna(row["place"]) else Number(row["place"], ".0f")
            yield [row["model"], row["encoding"], *errors, place, front]

    if len(found):
        names = [name for name in (*scores.datasets, ALL) if (found["dataset"] == name).any()]
        header = ["model", "encoding", *ERROR_NAMES.values(), "Borda", "front"]
        terms = {name: METRICS[metric].text for metric, name in ERROR_NAMES.items()}
        terms["Borda"] = "Its place when the three errors vote by rank; 1 is best."
        yield Sheet(*_heading(scores, "tradeoff"), header, _sections(scores, names, rows), 2, terms)


def _heading(scores: Scores, question: str) -> tuple[str, str]:
    title, caption = TITLES[question], _CAPTIONS[question]
    if scores.settings["preset"] == "paper":
        title += f" (as in Table {_PAPER_TABLES[question]})"
    return title, caption


def _sections(
    scores: Scores, names: list[str], rows: Callable[[str], Iterator[list[Cell]]]
) -> list[list[list[Cell]]]:
    """A section for each table, which opens with its name if there are several."""
    sections = [list(rows(name)) for name in names]
    for name, section in zip(names, sections, strict=True):
        if len(scores.datasets) > 1 and name != ALL:
            section.insert(0, [f"{name}:", *[""] * (len(section[0]) - 1)])
    return sections
