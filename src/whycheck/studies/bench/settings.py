"""The settings of a benchmark run."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from whycheck._errors import InputError
from whycheck.explainers.registry import METHODS
from whycheck.metrics.ranking import Ranking
from whycheck.rules.rule import Rule
from whycheck.studies.settings import Names, Source, Specs, StudySettings, one_or_many


def _rule_texts(value: Any) -> Any:
    return [str(rule) if isinstance(rule, Rule) else rule for rule in one_or_many(value)]


class BenchSettings(StudySettings):
    study: ClassVar[str] = "bench"

    suite: Names = []
    rule: Annotated[list[str], BeforeValidator(_rule_texts)] = []
    features: int | None = None
    data: Source | None = None
    groups: dict[str, Names] = {}
    explainers: Specs = list(METHODS)
    repeats: int = Field(default=2, ge=1, le=1_000)
    folds: int = Field(default=5, ge=2, le=100)
    truth: Literal["rule", "flips"] = "rule"
    ranking: Ranking = "signed"
    max_rows: int = Field(default=5_000, ge=1)

    def check(self) -> None:
        if self.data is None:
            if self.groups:
                raise InputError("--group names columns of a file, so it needs --data.")
            if "suite" in self.model_fields_set and not self.suite:
                raise InputError("--suite is empty. Name one, such as `basic`.")
        elif self.rule or self.suite or self.features or self.truth == "flips":
            raise InputError(
                "--data brings its own labels and explanations, so it cannot be combined with "
                "--suite, --rule, --features or --truth flips."
            )
