"""The settings of a benchmark run."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from whycheck._errors import InputError, invalid_settings
from whycheck.explainers.registry import METHODS
from whycheck.metrics.ranking import Ranking
from whycheck.rules.rule import Rule


def _one_or_many(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple | np.ndarray | pd.Index) else [value]


def _names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return _one_or_many(value)


def _rule_texts(value: Any) -> Any:
    return [str(rule) if isinstance(rule, Rule) else rule for rule in _one_or_many(value)]


def _path(value: Any) -> Any:
    return Path(value).expanduser() if isinstance(value, str) else value


def _all_cores_as_none(value: Any) -> Any:
    return None if value == -1 else value


Names = Annotated[list[str], BeforeValidator(_names)]


class BenchSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    suite: Names = []
    rule: Annotated[list[str], BeforeValidator(_rule_texts)] = []
    features: int | None = None
    data: Annotated[Path | pd.DataFrame | None, BeforeValidator(_path)] = None
    groups: dict[str, Names] = {}
    explainers: Annotated[list[Any], BeforeValidator(_one_or_many)] = list(METHODS)
    repeats: int = Field(default=2, ge=1, le=1_000)
    folds: int = Field(default=5, ge=2, le=100)
    truth: Literal["rule", "flips"] = "rule"
    ranking: Ranking = "signed"
    max_rows: int = Field(default=5_000, ge=1)
    seed: int = Field(default=0, ge=0)
    out: Annotated[Path | None, BeforeValidator(_path)] = None
    jobs: Annotated[int | None, BeforeValidator(_all_cores_as_none)] = Field(default=None, ge=1)

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        """Settings that are None take their defaults."""
        try:
            settings = cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            if error.errors()[0]["loc"][0] == "data":
                raise InputError("`data` must be the path of a file, or a DataFrame.") from None
            raise invalid_settings(error, "bench", cls.model_fields) from None
        if settings.data is None:
            if settings.groups:
                raise InputError("--group names columns of a file, so it needs --data.")
            if "suite" in settings.model_fields_set and not settings.suite:
                raise InputError("--suite is empty. Name one, such as `basic`.")
        elif settings.rule or settings.suite or settings.features or settings.truth == "flips":
            raise InputError(
                "--data brings its own labels and explanations, so it cannot be combined with "
                "--suite, --rule, --features or --truth flips."
            )
        return settings
