"""What a reader should know about an encoding study, besides its scores."""

from collections.abc import Iterator

import pandas as pd

from whycheck._errors import counted, listed
from whycheck.stats._pairs import ALL
from whycheck.studies.encodings import analysis
from whycheck.studies.encodings.analysis import BOTH_FIDELITIES, Scores
from whycheck.studies.encodings.metrics import QUANTITY, VOTERS, in_words
from whycheck.studies.encodings.split import folds_to_score
from whycheck.studies.tidy import describe_notes, select

_BALANCED = {"smoten": "balanced before encoding", "smote": "balanced by plain SMOTE"}
_SCOPES = {"surrogate_fidelity": "global", "local_fidelity": "local"}


def design(scores: Scores) -> Iterator[str]:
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
    if settings["splits"] > 1:
        yield "Scores are means over splits, ± half the 95% interval, corrected for their overlap."


def statistics(scores: Scores) -> list[str]:
    return [*_about_groups(scores), *_changes(scores), *_between_models(scores)]


def groupings(scores: Scores) -> Iterator[tuple[str, pd.DataFrame]]:
    """What was grouped, and each treatment's `name`, `mean` and `group` over all tables."""
    for grouped, every in analysis.group_encodings(scores).groupby("grouped", sort=False):
        rows = every[every["dataset"] == every["dataset"].iloc[-1]]
        names, measure = rows["encoding"], in_words(str(grouped))
        if grouped == BOTH_FIDELITIES:
            names, measure = rows["metric"].map(_SCOPES) + " " + names, "global and local fidelity"
        where = rows["dataset"].iloc[0]
        where = "" if where == ALL or len(scores.datasets) == 1 else f" on {where}"
        yield measure + where, rows.assign(name=names)


def _about_groups(scores: Scores) -> Iterator[str]:
    splits = False
    for measure, rows in groupings(scores):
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


def encodings_notes(scores: Scores) -> Iterator[str]:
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


def encodings_setbacks(scores: Scores) -> Iterator[str]:
    """Say what was skipped or failed."""

    def name_fits(rows: pd.DataFrame) -> str:
        place = scores.place(rows["dataset"].iloc[0], rows["model"].iloc[0])
        return f"{place} with {listed(rows['encoding'].unique())}"

    unscored = select(scores.run.table, status=["skipped", "failed"])
    fits = unscored.drop_duplicates(["dataset", "model", "encoding", "repeat"])
    return describe_notes(fits, name_fits, "split", ["repeat"], apart=["dataset", "model"])


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
