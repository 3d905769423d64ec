"""The settings of a benchmark run."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from whycheck._errors import InputError
from whycheck._settings import GROUP, Flag, Players, Ranking, Tidied, Within, names, one_or_many
from whycheck.studies.settings import (
    Explainers,
    ExplainerStudySettings,
    Metrics,
    Names,
    Specs,
    as_path,
)

REPEATS, PAPER_REPEATS = 2, 10
ROWS, ROWS_OF_LARGE_DOMAIN = 5_000, 500


def _rule_texts(value: Any) -> Any:
    from whycheck.rules.rule import Rule

    return [str(rule) if isinstance(rule, Rule) else rule for rule in one_or_many(value)]


class BenchSettings(ExplainerStudySettings):
    """Score explainers against known truth.

    With no options, runs most built-in explainers on the `basic` suite. With --data and no --rule,
    it takes the truth from a column `explanation`, or else plants rules in the table.
    """

    study: ClassVar[str] = "bench"

    suite: Annotated[
        Names, Flag("NAME,...", "Suites or single data sets. See `whycheck list`.", parse=",".join)
    ] = []
    rule: Annotated[
        list[str],
        Tidied(_rule_texts),
        Flag("EXPR", "A rule such as '(f1 xor f2) and f3'. May be repeated."),
    ] = []
    features: Annotated[
        int | None,
        Flag("N", "Boolean features for a rule. Rows are sampled past 14.", "12, or as needed"),
    ] = None
    data: Annotated[
        Any,
        Tidied(as_path),
        Flag("FILE", "A table, a gold file, an embedded data set or openml:ID.", path="table"),
    ] = None
    groups: Annotated[dict[str, Names], GROUP] = {}
    explainers: Explainers = None
    metrics: Metrics = []
    encodings: Annotated[
        Specs | None, Flag("NAME,...", "Such as ordinal,onehot,dummy.", "onehot or signed")
    ] = None
    models: Annotated[Specs, Flag("NAME,...", "Such as 'mlp,forest(max_depth=8)'.")] = ["mlp"]
    players: Annotated[
        list[Players],
        Within(min_length=1),
        Tidied(names),
        Flag("attribute|column", "What explainers perturb, or both with a comma.", parse=",".join),
    ] = ["attribute"]
    repeats: Annotated[
        int | None,
        Within(ge=1, le=1_000),
        Flag("N", "Repeats of the cross-validation.", f"{REPEATS}; `paper`: {PAPER_REPEATS}"),
    ] = None
    folds: Annotated[int, Within(ge=2, le=100), Flag("N", "Folds a repeat.")] = 5
    truth: Annotated[
        Literal["rule", "flips"],
        Flag("", "Take the truth from the rule as written, or its minimal flips."),
    ] = "rule"
    ranking: Annotated[Ranking, Flag("", "Rank toward the predicted class, or by magnitude.")] = (
        "signed"
    )
    max_rows: Annotated[
        int | None,
        Within(ge=1),
        Flag("N", "Rows to explain a repeat.", f"{ROWS} or {ROWS_OF_LARGE_DOMAIN}"),
    ] = None
    keep: Annotated[
        Literal["all", "first"] | None,
        Flag("", "The repeats whose explanations are stored.", "all; `paper`: first"),
    ] = None

    def check(self) -> None:
        import pandas as pd

        if self.data is None:
            if self.groups:
                raise InputError("--group names columns of a file, so it needs --data.")
            if name := next(iter(self.read.changed()), ""):
                raise InputError(f"--{name.replace('_', '-')} is about a file, so it needs --data.")
            if self.is_given("suite") and not self.suite:
                raise InputError("--suite is empty. Name one, such as `basic`.")
        elif not isinstance(self.data, Path | pd.DataFrame):
            raise InputError("`data` must be the path of a file, or a DataFrame.")
        elif self.suite or self.features:
            raise InputError(
                "--data has its own columns, so it cannot be combined with --suite or --features."
            )
